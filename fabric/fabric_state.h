/* The inside of a fabric, for the files of this folder. */
#ifndef MFAB_FABRIC_STATE_H
#define MFAB_FABRIC_STATE_H

#include "local/device/backend.h"
#include "transport/group/group.h"
#include "transport/records/channel.h"

#include <mailfab/rounds.h>
#include <mailfab/telemetry.h>

#include <pthread.h>

typedef struct mfab_attention {
  pthread_mutex_t lock;
  char mode[MFAB_ATTENTION_MODE_BYTES];
  uint32_t tile_width;
  uint32_t tile_height;
} mfab_attention_t;

struct mfab_fabric {
  mfab_fabric_options_t options; /* with the defaults filled in */
  mfab_group_t *group;
  mfab_device_t *device;
  struct mfab_topology *topology;
  mfab_mesh_t *mesh;
  mfab_pbm_t *outbox;
  mfab_pbm_t *inbox;
  mfab_ftm_t *focus;
  mfab_channel_t *records;
  struct mfab_regions *regions;
  struct mfab_sender *sender;
  struct mfab_receiver *receiver;
  mfab_pool_t **pools;
  size_t pool_count;
  uint64_t opened_ns;
  mfab_attention_t attention;
  mfab_rounds_t *rounds; /* set and cleared by the rounds */
  bool progressing;      /* an owner's callback must not start progress again */
  bool closed;           /* and none may send while the fabric is taken apart */
};

/* `comm` is as for mfab_group_open. Tests pass `tamper` to inject faults into the device before its use. */
mfab_status_t mfab_fabric_open_on(const void *comm, const mfab_fabric_options_t *options,
                                  void (*tamper)(mfab_device_t *device), mfab_fabric_t **fabric);

/* The checks that start a public call: the handle, the fabric's health, and with `rank`, that one. */
mfab_status_t mfab_fabric_check(const mfab_fabric_t *fabric, const int *rank, const char *function);
/* The same, and then enters the device's scope. */
mfab_status_t mfab_fabric_enter(mfab_fabric_t *fabric, const int *rank, const char *function,
                                mfab_scope_t *scope);

/* Makes progress until `look` stores -1. Until then it stores the rank to wait for, or less for any. */
typedef mfab_status_t (*mfab_wait_test_t)(mfab_fabric_t *fabric, void *subject, int *straggler);
mfab_status_t mfab_fabric_wait(mfab_fabric_t *fabric, mfab_wait_test_t look, void *subject,
                               const char *step_name);

/* Each fills its part of a mailbox's telemetry; the counts come first. */
mfab_status_t mfab_telemetry_count(const mfab_fabric_t *fabric, mfab_pbm_t *pbm,
                                   mfab_mailbox_telemetry_t *mailbox);
void mfab_telemetry_rate(mfab_mailbox_telemetry_t *mailbox, uint64_t since_ns);
void mfab_telemetry_time(mfab_mailbox_telemetry_t *mailbox, const mfab_histogram_t *latency_ns);

mfab_status_t mfab_rounds_describe(mfab_rounds_t *rounds, mfab_telemetry_t *telemetry);
/* mfab_progress calls this last, within the device's scope. */
mfab_status_t mfab_rounds_progress(mfab_rounds_t *rounds);
/* A rank has died, and the mesh has forgotten it. */
void mfab_rounds_forget(mfab_rounds_t *rounds, int rank);
/* Frees the rounds without a word to the peers. mfab_fabric_close calls it after every tile has returned. */
mfab_status_t mfab_rounds_free(mfab_rounds_t *rounds);

#endif
