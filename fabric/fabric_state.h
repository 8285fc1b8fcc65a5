/* The inside of a fabric, for the files of this folder. */
#ifndef MFAB_FABRIC_STATE_H
#define MFAB_FABRIC_STATE_H

#include "transport/channel.h"
#include "transport/group.h"

#include <mailfab/rounds.h>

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
  struct mfab_courier *courier;
  struct mfab_reception *reception;
  mfab_pool_t **pools;
  size_t pool_count;
  mfab_rounds_t *rounds; /* set and cleared by the rounds */
  bool progressing;      /* an owner's callback must not start progress again */
  bool closed;           /* and none may send while the fabric is taken apart */
};

/* `comm` is as for mfab_group_open. Tests pass `tamper` to inject faults into the device before its use. */
mfab_status_t mfab_fabric_open_on(const void *comm, const mfab_fabric_options_t *options,
                                  void (*tamper)(mfab_device_t *device), mfab_fabric_t **fabric);

/* The checks that start a public call: the handle, the fabric's health, and with `rank`, that one. */
mfab_status_t mfab_fabric_check(const mfab_fabric_t *fabric, const int *rank, const char *function);

/* mfab_progress calls this last, within the device's scope. */
mfab_status_t mfab_rounds_progress(mfab_rounds_t *rounds);
/* A rank has died, and the mesh has forgotten it. */
void mfab_rounds_forget(mfab_rounds_t *rounds, int rank);
/* Frees the rounds without a word to the peers. mfab_fabric_close calls it after every tile has returned. */
mfab_status_t mfab_rounds_free(mfab_rounds_t *rounds);

#endif
