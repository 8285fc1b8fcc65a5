/* What carries a group's bytes between processes: MPI or ZeroMQ. Each kind of load keeps its order. */
#ifndef MFAB_TRANSPORT_CARRIER_H
#define MFAB_TRANSPORT_CARRIER_H

#include "transport/group/group.h"

#include <mpi.h>

/* A message is received whenever it comes. A parcel waits until its receiver gives it a place. */
typedef enum mfab_load { MFAB_LOAD_MESSAGE = 1, MFAB_LOAD_PARCEL = 2 } mfab_load_t;

typedef struct mfab_transfer {
  bool pending; /* the carrier may still touch the memory */
  void *place;  /* of a parcel that is being received */
  size_t bytes; /* the room there, and in the end what came */
  MPI_Request request;
} mfab_transfer_t;

/* A call gives MFAB_EMPTY when it finds that its peer has died. */
typedef struct mfab_carrier {
  size_t most_parcel_bytes;
  bool cuts_messages; /* see MFAB_EAGER_BYTES */

  mfab_status_t (*send)(mfab_group_t *group, int peer, mfab_load_t load, const void *from, size_t bytes,
                        mfab_transfer_t *transfer);
  /* Starts to receive the peer's next parcel, at the place that `transfer` gives. */
  mfab_status_t (*receive)(mfab_group_t *group, int peer, mfab_transfer_t *transfer);
  /* For a pending transfer. Of a peer's parcels, test the oldest first. */
  mfab_status_t (*test)(mfab_group_t *group, int peer, mfab_transfer_t *transfer);
  /* Gives up a pending transfer. It stays pending if the carrier cannot let go of its memory. */
  mfab_status_t (*abandon)(mfab_group_t *group, int peer, mfab_transfer_t *transfer);

  /* Marks the dead as unreachable. MFAB_EMPTY if it has no news. */
  mfab_status_t (*find_deaths)(mfab_group_t *group);
  /* Adds the messages that have begun to come to `arriving`. */
  mfab_status_t (*poll)(mfab_group_t *group);
  /* May be NULL. The rank is no longer a member. */
  mfab_status_t (*expel)(mfab_group_t *group, int rank);
  /* May be NULL. The group has failed and told its peers, and the process may end without a close. */
  void (*flush)(mfab_group_t *group);
  mfab_status_t (*close)(mfab_group_t *group);

  /* The rest are for a group that heals. `tend` takes the place of `find_deaths`, and changes the view. */
  mfab_status_t (*tend)(mfab_group_t *group);
  bool (*is_in_doubt)(const mfab_group_t *group, uint64_t now_ns);
  void (*welcome)(mfab_group_t *group, int rank);
  mfab_status_t (*take_leave)(mfab_group_t *group);
  bool (*share_a_host)(const mfab_group_t *group, int rank, int other);
} mfab_carrier_t;

/* For a carrier: as mfab_group_abort, but no peer is told. */
mfab_status_t mfab_group_stop(mfab_group_t *group, mfab_status_t status);

/* Each sets the group's rank, size and members, and its carrier unless it is alone. After an error there is
 * no carrier to close. `comm` is as for mfab_group_open. */
mfab_status_t mfab_mpi_join(mfab_group_t *group, const void *comm);
mfab_status_t mfab_zmq_join(mfab_group_t *group, const mfab_group_options_t *options);

#endif
