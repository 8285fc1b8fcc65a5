#include "consensus/vote/newcomer.h"

#include "consensus/decide/transfer.h"
#include "local/error.h"

#include <stdlib.h>

typedef struct sponsor {
  uint32_t lost_in;
  mfab_transfer_head_t head;
  mfab_voter_t *voter; /* made of its state; NULL if it has sent none since it was last lost */
} sponsor_t;

struct mfab_newcomer {
  const mfab_terms_t *terms;
  uint32_t rank;
  mfab_send_t send;
  void *context;
  sponsor_t sponsors[]; /* by rank */
};

mfab_status_t mfab_newcomer_create(const mfab_terms_t *terms, uint32_t rank, mfab_send_t send, void *context,
                                   mfab_newcomer_t **newcomer) {
  mfab_newcomer_t *made = *newcomer = calloc(1, sizeof *made + terms->ranks * sizeof *made->sponsors);
  if (!made)
    return mfab_fail_memory("the consensus");
  *made = (mfab_newcomer_t){terms, rank, send, context};
  return MFAB_OK;
}

void mfab_newcomer_destroy(mfab_newcomer_t *newcomer) {
  for (uint32_t rank = 0; newcomer && rank < newcomer->terms->ranks; rank++)
    mfab_voter_destroy(newcomer->sponsors[rank].voter);
  free(newcomer);
}

void mfab_newcomer_lose(mfab_newcomer_t *newcomer, uint32_t rank, uint32_t epoch) {
  mfab_voter_destroy(newcomer->sponsors[rank].voter);
  newcomer->sponsors[rank] = (sponsor_t){.lost_in = epoch};
}

mfab_status_t mfab_newcomer_hear(mfab_newcomer_t *newcomer, uint32_t peer, const void *state, size_t bytes) {
  sponsor_t *sponsor = &newcomer->sponsors[peer];
  mfab_voter_destroy(sponsor->voter);
  sponsor->voter = NULL;
  mfab_status_t status = mfab_voter_restore(newcomer->terms, newcomer->rank, newcomer->send,
                                            newcomer->context, peer, state, bytes, &sponsor->voter);
  if (status == MFAB_OK)
    sponsor->head = *(const mfab_transfer_head_t *)state;
  return status;
}

static bool is_confirmed(const mfab_newcomer_t *newcomer, const sponsor_t *first) {
  const mfab_seats_t *seats = &mfab_voter_decider(first->voter)->seats;
  for (uint32_t rank = 0; rank < seats->ranks; rank++) {
    const sponsor_t *other = &newcomer->sponsors[rank];
    bool agrees = other->voter && other->head.step == first->head.step &&
                  other->head.epoch == first->head.epoch && other->head.digest == first->head.digest;
    if (seats->each[rank].voted && other->lost_in <= first->head.epoch && !agrees)
      return false;
  }
  return true;
}

mfab_status_t mfab_newcomer_try_sit(mfab_newcomer_t *newcomer, uint32_t epoch, mfab_voter_t **voter) {
  uint32_t ranks = newcomer->terms->ranks;
  sponsor_t *first = newcomer->sponsors;
  while (first < newcomer->sponsors + ranks && !first->voter)
    first++;
  if (first == newcomer->sponsors + ranks || !is_confirmed(newcomer, first))
    return MFAB_EMPTY;
  *voter = first->voter;
  first->voter = NULL;
  for (uint32_t rank = 0; rank < ranks; rank++)
    if (newcomer->sponsors[rank].lost_in > first->head.epoch)
      mfab_voter_lose(*voter, rank, newcomer->sponsors[rank].lost_in);
  return mfab_voter_regroup(*voter, epoch);
}
