#include "fabric/parting.h"
#include "fabric/fabric_state.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"

#include <mailfab/members.h>

#include <stdlib.h>

/* MFAB_MESSAGE_PARTING has one of these. A peer that heard of the leave from another rank would drop what is
 * still on its way, so the last word is answered. */
typedef enum word { STOPPED, LAST, HEARD_LAST } word_t;

typedef struct peer {
  bool was_told; /* that this rank has stopped sending to it */
  bool has_stopped;
  bool owes_answer;
} peer_t;

struct mfab_parting {
  mfab_fabric_t *fabric;
  peer_t peers[];
};

static mfab_status_t say(const mfab_parting_t *parting, int rank, word_t word) {
  return mfab_group_send(parting->fabric->group, rank, MFAB_MESSAGE_PARTING, &(uint32_t){word},
                         sizeof(uint32_t));
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_parting_t *parting = context;
  const uint32_t *word = body;
  if (bytes != sizeof *word || *word > HEARD_LAST)
    return mfab_fail_malformed(rank, "its word on a leave is out of range");
  parting->peers[rank].has_stopped |= *word == STOPPED;
  parting->peers[rank].owes_answer &= *word != HEARD_LAST;
  return *word == LAST ? say(parting, rank, HEARD_LAST) : MFAB_OK;
}

mfab_status_t mfab_parting_open(mfab_fabric_t *fabric, mfab_parting_t **parting) {
  mfab_parting_t *made = *parting = calloc(1, sizeof *made + (size_t)fabric->mesh->size * sizeof(peer_t));
  if (!made)
    return mfab_fail_memory("a fabric");
  made->fabric = fabric;
  mfab_group_listen(fabric->group, MFAB_MESSAGE_PARTING, hear, made);
  return MFAB_OK;
}

void mfab_parting_close(mfab_parting_t *parting) {
  if (parting)
    mfab_group_listen(parting->fabric->group, MFAB_MESSAGE_PARTING, NULL, NULL);
  free(parting);
}

void mfab_parting_forget(mfab_parting_t *parting, int rank) {
  parting->peers[rank] = (peer_t){0};
}

mfab_status_t mfab_parting_progress(mfab_parting_t *parting) {
  const mfab_fabric_t *fabric = parting->fabric;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && mfab_group_has_leavers(fabric->group) && rank < fabric->mesh->size;
       rank++) {
    if (!mfab_group_is_leaving(fabric->group, rank) || !mfab_group_is_present(fabric->group, rank) ||
        parting->peers[rank].was_told || mfab_sender_has_queued(fabric->sender, rank) ||
        mfab_channel_has_directs_for(fabric->records, rank))
      continue;
    parting->peers[rank].was_told = true;
    status = say(parting, rank, STOPPED);
  }
  return status;
}

static mfab_status_t look_at_senders(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const mfab_parting_t *parting = subject;
  *straggler = mfab_receiver_has_waiting(fabric->receiver) ? fabric->mesh->rank : MFAB_NO_RANK;
  for (int rank = 0; rank < fabric->mesh->size; rank++)
    if (mfab_group_is_present(fabric->group, rank) && !parting->peers[rank].has_stopped)
      *straggler = rank;
  return MFAB_OK;
}

static mfab_status_t withdraw(mfab_fabric_t *fabric) {
  if (mfab_group_is_leaving(fabric->group, fabric->mesh->rank))
    return MFAB_OK;
  mfab_status_t status = mfab_group_declare(fabric->group, MFAB_MEMBER_GUEST, true);
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_try_withdraw(mfab_fabric_t *fabric) {
  int straggler = MFAB_NO_RANK;
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  if (status < 0)
    return status;
  if (!fabric->parting)
    status = mfab_fail(MFAB_ERR_STATE,
                       "a rank leaves alone only from a fabric that heals; set evict_s, without MPI");
  if (status >= 0)
    status = withdraw(fabric);
  if (status >= 0)
    status = mfab_fabric_step(fabric, MFAB_STEP_ALL);
  if (status >= 0)
    status = look_at_senders(fabric, fabric->parting, &straggler);
  return mfab_fabric_unlock(fabric, status >= 0 && straggler != MFAB_NO_RANK ? MFAB_QUEUED : status);
}

static mfab_status_t look_at_answers(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const mfab_parting_t *parting = subject;
  *straggler = MFAB_NO_RANK;
  for (int rank = 0; rank < fabric->mesh->size; rank++)
    *straggler = parting->peers[rank].owes_answer ? rank : *straggler;
  return MFAB_OK;
}

mfab_status_t mfab_parting_finish(mfab_parting_t *parting) {
  mfab_fabric_t *fabric = parting->fabric;
  mfab_status_t status = withdraw(fabric);
  if (status >= 0)
    status = mfab_fabric_wait(fabric, look_at_senders, parting, "to stop sending to this rank");
  if (status >= 0) /* it returns what came last */
    status = mfab_fabric_step(fabric, MFAB_STEP_ALL);
  for (int rank = 0; status >= 0 && rank < fabric->mesh->size; rank++) {
    parting->peers[rank].owes_answer = mfab_group_is_present(fabric->group, rank);
    if (parting->peers[rank].owes_answer)
      status = say(parting, rank, LAST);
  }
  return status < 0 ? status : mfab_fabric_wait(fabric, look_at_answers, parting, "to hear this rank leave");
}
