/* The ranks of a fabric as they come and go.
 *
 * A fabric heals if it is opened without MPI, and with `evict_s`. It then evicts a rank that is silent for
 * that long, and a rank that opens while the job runs joins it as a guest. A rank that is evicted, or in a
 * minority, gets MFAB_ERR_EVICTED from every call: close the fabric, and open it again. A rank that fails
 * stops only itself, unless it calls mfab_fabric_abort.
 *
 * A rank must come back with the same options and wire version. One that was absent at the start gets a p2p
 * or shm link only to those whose host is written as its own in the list of peers. If a rank is killed in the
 * middle of a broadcast, its records that are still unread when it returns count as missed. Records from an
 * nccl or zmq link that have yet to find room in the inbox are missed too, but without a count. An evicted
 * rank keeps its address until it closes. */
#ifndef MAILFAB_MEMBERS_H
#define MAILFAB_MEMBERS_H

#include <mailfab/fabric.h>
#include <mailfab/member.h>

MFAB_BEGIN_DECLS

/* Whether ranks can be evicted and come back, as described above. */
MFAB_API bool mfab_fabric_heals(const mfab_fabric_t *fabric);

/* Where `rank` stands, as far as this rank knows. It works in any fabric, and after a failure too. */
MFAB_API mfab_status_t mfab_fabric_get_member(const mfab_fabric_t *fabric, int rank,
                                              mfab_member_info_t *info);
/* Takes the oldest change since the open, or gives MFAB_EMPTY. The fabric keeps the last 4,096. It works in
 * any fabric, and after a failure too. */
MFAB_API mfab_status_t mfab_fabric_next_change(mfab_fabric_t *fabric, mfab_member_change_t *change);

/* Call this just before an act outside the fabric that only a member may do, such as a write to a shared
 * file. It gives MFAB_OK only at a moment when the others cannot have evicted this rank. A rank that was
 * stopped or cut off waits here until it knows, and may get MFAB_ERR_EVICTED. In a fabric that does not heal,
 * it gives MFAB_OK. */
MFAB_API mfab_status_t mfab_fabric_confirm_membership(mfab_fabric_t *fabric);

/* Lets guests into the collective calls. A guest waits in it. The admitted ranks make it as a collective
 * call, which admits the guests that any of them knows to be waiting, if there are some. Where no admitted
 * rank is left, the lowest guest's call admits itself and those that wait. */
MFAB_API mfab_status_t mfab_fabric_admit(mfab_fabric_t *fabric);

/* Starts to leave in order, in a fabric that heals: the peers refuse further sends to this rank. It makes
 * progress, and gives MFAB_QUEUED until all that they had sent is in this rank's mailboxes, so pop meanwhile.
 * The close that follows is not collective. Nor is a guest's. */
MFAB_API mfab_status_t mfab_fabric_try_withdraw(mfab_fabric_t *fabric);

/* As mfab_fabric_abort, but where the fabric heals it stops only this rank, which the others see die. */
MFAB_API mfab_status_t mfab_fabric_resign(mfab_fabric_t *fabric, mfab_status_t status);

MFAB_END_DECLS
#endif
