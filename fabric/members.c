/* What a program asks of the members, and the admission of guests to the collective calls. */
#include "fabric/fabric_state.h"
#include "transport/links/relink.h"

#include <mailfab/members.h>

#include <stdlib.h>
#include <string.h>

bool mfab_fabric_heals(const mfab_fabric_t *fabric) {
  return fabric && mfab_group_heals(fabric->group);
}

mfab_status_t mfab_fabric_get_member(const mfab_fabric_t *fabric, int rank, mfab_member_info_t *info) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  if (rank < 0 || rank >= mfab_fabric_ranks(fabric))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d", __func__, rank);
  mfab_fabric_lock(fabric);
  mfab_member_info_t found = mfab_group_describe(fabric->group, rank);
  return mfab_fabric_unlock(fabric, mfab_sized_write(info, &found, sizeof found));
}

mfab_status_t mfab_fabric_next_change(mfab_fabric_t *fabric, mfab_member_change_t *change) {
  mfab_member_change_t found = {0};
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_status_t status =
      mfab_sized_write(change, &found, sizeof found); /* a bad struct must lose no change */
  if (status < 0)
    return status;
  mfab_fabric_lock(fabric);
  status = mfab_group_next_change(fabric->group, &found) ? mfab_sized_write(change, &found, sizeof found)
                                                         : MFAB_EMPTY;
  return mfab_fabric_unlock(fabric, status);
}

mfab_status_t mfab_fabric_resign(mfab_fabric_t *fabric, mfab_status_t status) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_fabric_lock(fabric);
  return mfab_fabric_unlock(fabric, mfab_group_abort(fabric->group, status));
}

static mfab_status_t look_at_leases(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_group_is_in_doubt(fabric->group) ? MFAB_ANY_RANK : MFAB_NO_RANK;
  return MFAB_OK;
}

/* The last look at the clock comes last, since a rank is most often put off its core in a system call. */
mfab_status_t mfab_fabric_confirm_membership(mfab_fabric_t *fabric) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  if (!mfab_group_heals(fabric->group))
    return MFAB_OK;
  for (;;) {
    mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
    if (status < 0)
      return status;
    if (!mfab_group_is_in_doubt(fabric->group))
      return mfab_fabric_unlock(fabric, MFAB_OK);
    status = mfab_fabric_wait(fabric, look_at_leases, NULL, "to confirm this rank's membership");
    if (mfab_fabric_unlock(fabric, status) < 0)
      return status;
  }
}

static mfab_member_state_t state_of(const mfab_fabric_t *fabric, int rank) {
  return mfab_group_describe(fabric->group, rank).state;
}

/* Lists of ranks name each by its generation, or have 0, so that no later life is taken for one that was
 * meant. */
static mfab_status_t enrol_all(mfab_fabric_t *fabric, const uint32_t *list) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < fabric->mesh->size; rank++)
    if (list[rank] == mfab_group_generation(fabric->group, rank))
      status = mfab_group_enrol(fabric->group, rank);
  return status;
}

static mfab_status_t tell_and_enrol(mfab_fabric_t *fabric, const uint32_t *list) {
  mfab_group_t *group = fabric->group;
  int size = fabric->mesh->size;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < size; rank++)
    if (rank != fabric->mesh->rank && !mfab_group_is_member(group, rank) &&
        list[rank] == mfab_group_generation(group, rank))
      status = mfab_group_send(group, rank, MFAB_MESSAGE_ADMISSION, list, (size_t)size * sizeof *list);
  return status < 0 ? status : enrol_all(fabric, list);
}

/* The first list of members that comes counts. A guest passes it on, since its sender may have died. */
mfab_status_t mfab_fabric_hear_admission(void *context, int rank, const void *body, size_t bytes) {
  mfab_fabric_t *fabric = context;
  if (bytes != (size_t)fabric->mesh->size * sizeof(uint32_t))
    return mfab_fail_malformed(rank, "its list of members has the wrong length");
  return mfab_group_is_member(fabric->group, fabric->mesh->rank) ? MFAB_OK : tell_and_enrol(fabric, body);
}

/* The members' choice of a list, in one call of mfab_fabric_admit. */
typedef struct election {
  mfab_fabric_t *fabric;
  uint32_t *list;
  int nominator;     /* the highest rank whose list has come, which is the one above; or -1 */
  int awaited_below; /* a rank */
  bool has_spoken[MFAB_MAX_RANKS];
} election_t;

static mfab_status_t hear_nomination(void *context, int rank, const void *body, size_t bytes) {
  election_t *election = context;
  if (bytes != (size_t)election->fabric->mesh->size * sizeof *election->list)
    return mfab_fail_malformed(rank, "its list of members has the wrong length");
  election->has_spoken[rank] = true;
  if (rank > election->nominator) {
    election->nominator = rank;
    memcpy(election->list, body, bytes);
  }
  return MFAB_OK;
}

static mfab_status_t look_at_nominators(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const election_t *election = subject;
  *straggler = MFAB_NO_RANK;
  for (int rank = election->awaited_below - 1; rank >= 0; rank--)
    if (mfab_group_is_member(fabric->group, rank) && !election->has_spoken[rank])
      *straggler = rank;
  return MFAB_OK;
}

/* A rank that dies may have told only some of a guest. So each member in turn, once every lower one has
 * spoken or is lost, sends all the last list that it has heard. From the first survivor's turn on there is
 * one list, however many die. */
static mfab_status_t elect(election_t *election) {
  static const char step[] = "to agree on the guests";
  mfab_fabric_t *fabric = election->fabric;
  int size = fabric->mesh->size;
  election->awaited_below = fabric->mesh->rank;
  mfab_status_t status = mfab_fabric_wait(fabric, look_at_nominators, election, step);
  for (int rank = 0; status >= 0 && rank < size; rank++)
    if (mfab_group_is_member(fabric->group, rank))
      status = mfab_group_send(fabric->group, rank, MFAB_MESSAGE_NOMINATION, election->list,
                               (size_t)size * sizeof *election->list);
  election->awaited_below = size;
  return status < 0 ? status : mfab_fabric_wait(fabric, look_at_nominators, election, step);
}

/* No peer nominates before it has this rank's part of the gather, so the listener is in time. */
static mfab_status_t admit_listed(mfab_fabric_t *fabric, uint32_t *list, uint32_t *all) {
  mfab_group_t *group = fabric->group;
  size_t size = (size_t)fabric->mesh->size;
  election_t election = {.fabric = fabric, .list = list, .nominator = -1};
  for (int rank = 0; rank < fabric->mesh->size; rank++)
    if (mfab_group_is_member(group, rank) || state_of(fabric, rank) == MFAB_MEMBER_WAITING)
      list[rank] = mfab_group_generation(group, rank);
  mfab_group_listen(group, MFAB_MESSAGE_NOMINATION, hear_nomination, &election);
  mfab_status_t status = mfab_group_allgather(group, list, size * sizeof *list, all, "to admit guests");
  for (size_t i = 0; status >= 0 && election.nominator < 0 && i < size * size; i++)
    list[i % size] = (uint32_t)mfab_max(list[i % size], all[i]);
  if (status >= 0)
    status = elect(&election);
  mfab_group_listen(group, MFAB_MESSAGE_NOMINATION, NULL, NULL);
  return status < 0 ? status : tell_and_enrol(fabric, list);
}

static mfab_status_t admit_guests(mfab_fabric_t *fabric) {
  size_t size = (size_t)fabric->mesh->size;
  uint32_t *lists = calloc((size + 1) * size, sizeof *lists);
  mfab_status_t status =
      lists ? admit_listed(fabric, lists, lists + size) : mfab_fail_memory("a list of members");
  free(lists);
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

/* The wait ends too once this is the lowest guest, and no rank is left to admit it. */
static mfab_status_t look_for_host(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = MFAB_NO_RANK;
  for (int rank = fabric->mesh->size - 1;
       !mfab_group_is_member(fabric->group, fabric->mesh->rank) && rank >= 0; rank--) {
    mfab_member_state_t state = state_of(fabric, rank);
    bool is_there = state != MFAB_MEMBER_ABSENT || mfab_group_is_entering(fabric->group, rank);
    if (state == MFAB_MEMBER_ADMITTED || (is_there && rank < fabric->mesh->rank))
      *straggler = rank;
  }
  return MFAB_OK;
}

static mfab_status_t await_admission(mfab_fabric_t *fabric) {
  mfab_group_t *group = fabric->group;
  mfab_status_t status = mfab_group_declare(group, MFAB_MEMBER_WAITING, false);
  if (status >= 0)
    status = mfab_fabric_wait(fabric, look_for_host, NULL, "to admit this rank");
  if (status < 0 || mfab_group_is_member(group, fabric->mesh->rank))
    return status;
  status = mfab_group_enrol(group, fabric->mesh->rank);
  return status < 0 ? status : admit_guests(fabric);
}

mfab_status_t mfab_fabric_admit(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_fabric_begin_collective(fabric, __func__);
  if (status < 0)
    return status;
  status = mfab_group_health(fabric->group);
  if (status < 0 || !mfab_group_heals(fabric->group))
    return mfab_fabric_unlock(fabric, status);
  status = mfab_group_is_member(fabric->group, fabric->mesh->rank) ? admit_guests(fabric)
                                                                   : await_admission(fabric);
  return mfab_fabric_unlock(fabric, status < 0 ? status : mfab_mesh_compare_links(fabric->mesh));
}
