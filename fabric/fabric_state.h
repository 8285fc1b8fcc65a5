/* The inside of a fabric, for the files of this folder. */
#ifndef MFAB_FABRIC_STATE_H
#define MFAB_FABRIC_STATE_H

#include "fabric/callbacks.h"
#include "fabric/progress_thread.h"
#include "fabric/watches.h"
#include "local/device/backend.h"
#include "transport/group/group.h"
#include "transport/records/channel.h"

#include <mailfab/rounds.h>
#include <mailfab/telemetry.h>

#include <pthread.h>

typedef struct mfab_tiles mfab_tiles_t;
struct mfab_region;

typedef struct mfab_attention {
  pthread_mutex_t lock;
  char mode[MFAB_ATTENTION_MODE_BYTES];
  uint32_t tile_width;
  uint32_t tile_height;
} mfab_attention_t;

struct mfab_fabric {
  /* Guards the fabric, its layers and its rounds, but not the mailboxes. An interrupt runs with it held, and
   * may ask for figures, so it is recursive. The library itself never takes it twice. */
  pthread_mutex_t lock;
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
  struct mfab_staging_pool *staging;
  struct mfab_sender *sender;
  struct mfab_receiver *receiver;
  struct mfab_envelopes *envelopes;
  struct mfab_linking *linking; /* these two are null unless the fabric heals */
  struct mfab_parting *parting;
  mfab_inbox_watch_t inbox_watch;
  mfab_pool_t **pools;
  size_t pool_count;
  uint64_t opened_ns;
  mfab_attention_t attention;
  mfab_rounds_t *rounds;       /* set and cleared by the rounds */
  mfab_tiles_t *tiles;         /* null until mfab_fabric_open_tiles */
  struct mfab_router *routers; /* a list */
  uint64_t last_router_id;
  mfab_callbacks_t callbacks;
  mfab_progress_thread_t thread;
  uint8_t *progress_kinds; /* by rank */
  uint64_t stepped_ns;     /* when the program last stepped. The thread reads it without the lock */
  bool closed;             /* no callback may send while the fabric is taken apart */
};

/* `comm` is as for mfab_group_open. Tests pass `tamper` to inject faults into the device before its use. */
mfab_status_t mfab_fabric_open_on(const void *comm, const mfab_fabric_options_t *options,
                                  void (*tamper)(mfab_device_t *device), mfab_fabric_t **fabric);

mfab_status_t mfab_fabric_hear_admission(void *context, int rank, const void *body, size_t bytes);

void mfab_fabric_lock(const mfab_fabric_t *fabric);
/* Passes `status` on. */
mfab_status_t mfab_fabric_unlock(const mfab_fabric_t *fabric, mfab_status_t status);

/* Starts a public call: checks the handle, the fabric's health and `rank`, if there is one. Leaves the fabric
 * locked unless it fails. */
mfab_status_t mfab_fabric_begin(mfab_fabric_t *fabric, const int *rank, const char *function);
/* The same for a call that a callback may not make, and that goes ahead on a fabric that has failed. */
mfab_status_t mfab_fabric_begin_collective(mfab_fabric_t *fabric, const char *function);
/* That, and then into the device's scope. Failing there stops the peers, which would wait for this rank. */
mfab_status_t mfab_fabric_enter_collective(mfab_fabric_t *fabric, const char *function, mfab_scope_t *scope);
/* mfab_fabric_begin for a send, which a rank that is leaving does not take, and then into the device's scope.
 * `leave` undoes both, and passes `status` on. */
mfab_status_t mfab_fabric_enter(mfab_fabric_t *fabric, const int *rank, const char *function,
                                mfab_scope_t *scope);
mfab_status_t mfab_fabric_leave(mfab_fabric_t *fabric, const mfab_scope_t *scope, mfab_status_t status);

/* The rest need the fabric locked. */

/* Moves messages, records and tensors, and runs none of the user's code. Call within the device's scope. */
mfab_status_t mfab_fabric_move_links(mfab_fabric_t *fabric);

typedef enum mfab_step {
  MFAB_STEP_ALL,
  MFAB_STEP_TO_DECIDE, /* starts no look at the signal outbox, which would hold the shortlist up */
} mfab_step_t;

/* Moves the links, tells the owners, and moves the rounds. Within a callback it only moves the links. */
mfab_status_t mfab_fabric_step(mfab_fabric_t *fabric, mfab_step_t purpose);

enum { MFAB_NO_RANK = -1, MFAB_ANY_RANK = -2 };

/* Steps until `look` stores MFAB_NO_RANK. Until then it stores the rank to wait for, or MFAB_ANY_RANK. */
typedef mfab_status_t (*mfab_wait_test_t)(mfab_fabric_t *fabric, void *subject, int *straggler);
mfab_status_t mfab_fabric_wait(mfab_fabric_t *fabric, mfab_wait_test_t look, void *subject,
                               const char *step_name);
/* The waits of mfab_fabric_flush. */
mfab_status_t mfab_fabric_drain(mfab_fabric_t *fabric, mfab_stream_t stream);

/* A mailbox's telemetry is filled in three parts, of which the counts come first. */
mfab_status_t mfab_telemetry_count(const mfab_fabric_t *fabric, mfab_pbm_t *pbm,
                                   mfab_mailbox_telemetry_t *mailbox);
void mfab_telemetry_rate(mfab_mailbox_telemetry_t *mailbox, uint64_t since_ns);
void mfab_telemetry_time(mfab_mailbox_telemetry_t *mailbox, const mfab_histogram_t *latency_ns);

mfab_status_t mfab_rounds_describe(mfab_rounds_t *rounds, mfab_telemetry_t *telemetry);
/* The rounds' parts of mfab_fabric_move_links and of mfab_fabric_step, within the device's scope. */
mfab_status_t mfab_rounds_move_links(mfab_rounds_t *rounds);
mfab_status_t mfab_rounds_step(mfab_rounds_t *rounds, mfab_step_t purpose);
/* A rank has died, and the mesh has forgotten it. */
mfab_status_t mfab_rounds_forget(mfab_rounds_t *rounds, int rank);
/* Frees the rounds without a word to the peers. mfab_fabric_close calls it after every tile has returned. */
mfab_status_t mfab_rounds_free(mfab_rounds_t *rounds);

/* The tiles' parts of mfab_fabric_move_links and of a death, within the device's scope. */
mfab_status_t mfab_tiles_send(mfab_tiles_t *tiles);
mfab_status_t mfab_tiles_receive(mfab_tiles_t *tiles);
mfab_status_t mfab_tiles_forget(mfab_tiles_t *tiles, int rank);
/* Waits for the kernels' loans from the region with this id, or from all regions for 0. */
mfab_status_t mfab_tiles_await_loans(mfab_tiles_t *tiles, uint64_t region_id);
/* Refuses further loans from the region, and waits for those that are out. */
mfab_status_t mfab_tiles_detach(mfab_tiles_t *tiles, const struct mfab_region *region);
/* Waits for this rank's leases. From then on, loans to this rank end as MFAB_OUTCOME_CLOSED. */
mfab_status_t mfab_tiles_stop_borrowing(mfab_tiles_t *tiles);
/* Call it once the peers have let go of this rank's memory. */
mfab_status_t mfab_tiles_free(mfab_tiles_t *tiles);

/* The routers' parts of a death and of the close. The first two run within the device's scope. */
mfab_status_t mfab_routers_forget(mfab_fabric_t *fabric, int rank);
mfab_status_t mfab_routers_disconnect(mfab_fabric_t *fabric);
mfab_status_t mfab_routers_free(mfab_fabric_t *fabric);

#endif
