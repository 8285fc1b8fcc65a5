#include "fabric/rounds/rounds_state.h"

#include "local/error.h"

#include <stdlib.h>

enum { COSTLIEST_LINK = 255, NOBODY = -1 };
/* A rank that gets its own seat later has not heard the earlier knocks. */
enum { KNOCK_GAP_NS = 20000000 };

typedef enum seat_message_kind { KNOCK, REFUSAL, STATE } seat_message_kind_t;

/* In a STATE, the state takes the place of the terms. */
typedef struct seat_message {
  uint64_t kind;
  int64_t terms[MFAB_SHARED_TERMS];
} seat_message_t;

static uint8_t current_cost(const mfab_fabric_t *fabric, uint32_t from, uint32_t to) {
  mfab_link_info_t link = {.size = sizeof link};
  return mfab_fabric_get_link_info(fabric, (int)from, (int)to, &link) == MFAB_OK ? (uint8_t)link.cost
                                                                                 : COSTLIEST_LINK;
}

uint32_t mfab_seating_link_cost(const void *context, uint32_t from, uint32_t to) {
  const mfab_rounds_t *rounds = context;
  const uint8_t *costs = rounds->seating.costs;
  return costs ? costs[from * (uint32_t)mfab_fabric_ranks(rounds->fabric) + to]
               : current_cost(rounds->fabric, from, to);
}

static void note_costs(mfab_rounds_t *rounds, uint32_t rank) {
  uint32_t ranks = (uint32_t)mfab_fabric_ranks(rounds->fabric);
  for (uint32_t other = 0; other < ranks; other++) {
    rounds->seating.costs[rank * ranks + other] = current_cost(rounds->fabric, rank, other);
    rounds->seating.costs[other * ranks + rank] = current_cost(rounds->fabric, other, rank);
  }
}

static seat_message_t with_own_terms(const mfab_seating_t *seating, seat_message_kind_t kind) {
  seat_message_t message = {.kind = kind};
  for (size_t i = 0; i < MFAB_SHARED_TERMS; i++)
    message.terms[i] = seating->terms[i].value;
  return message;
}

static mfab_status_t hear_knock(mfab_rounds_t *rounds, int peer, const seat_message_t *knock) {
  seat_message_t refusal = with_own_terms(&rounds->seating, REFUSAL);
  if (memcmp(knock->terms, refusal.terms, sizeof refusal.terms) != 0)
    return mfab_group_send(rounds->fabric->group, peer, MFAB_MESSAGE_SEAT, &refusal, sizeof refusal);
  mfab_status_t status = mfab_ballot_link_follow_membership(&rounds->ballot_link);
  mfab_voter_hear_knock(rounds->voter, (uint32_t)peer);
  return status;
}

static mfab_status_t receive(void *context, int peer, const void *body, size_t bytes) {
  mfab_rounds_t *rounds = context;
  mfab_seating_t *seating = &rounds->seating;
  const seat_message_t *message = body;
  if (bytes < sizeof message->kind || message->kind > STATE ||
      (message->kind != STATE && bytes != sizeof *message))
    return mfab_fail_malformed(peer, "word on a seat");
  if (message->kind == KNOCK)
    return rounds->voter ? hear_knock(rounds, peer, message) : MFAB_OK;
  if (!seating->newcomer)
    return MFAB_OK;
  if (message->kind == STATE)
    return mfab_newcomer_hear(seating->newcomer, (uint32_t)peer, message->terms,
                              bytes - sizeof message->kind);
  seating->refuser = peer;
  memcpy(seating->refused, message->terms, sizeof seating->refused);
  return MFAB_OK;
}

mfab_status_t mfab_seating_open(mfab_rounds_t *rounds) {
  uint32_t ranks = (uint32_t)mfab_fabric_ranks(rounds->fabric);
  if (!mfab_group_heals(rounds->fabric->group))
    return MFAB_OK;
  rounds->seating.refuser = NOBODY;
  rounds->seating.costs = malloc((size_t)ranks * ranks);
  if (!rounds->seating.costs)
    return mfab_fail_memory("the rounds");
  for (uint32_t rank = 0; rank < ranks; rank++)
    note_costs(rounds, rank);
  mfab_group_listen(rounds->fabric->group, MFAB_MESSAGE_SEAT, receive, rounds);
  return mfab_relay_open(rounds, &rounds->relay);
}

void mfab_seating_close(mfab_rounds_t *rounds) {
  mfab_group_listen(rounds->fabric->group, MFAB_MESSAGE_SEAT, NULL, NULL);
  mfab_newcomer_destroy(rounds->seating.newcomer);
  free(rounds->seating.costs);
}

static mfab_status_t knock(mfab_rounds_t *rounds) {
  mfab_group_t *group = rounds->fabric->group;
  seat_message_t message = with_own_terms(&rounds->seating, KNOCK);
  mfab_status_t status = MFAB_OK;
  bool has_host = false;
  rounds->seating.knocked_ns = mfab_clock_ns();
  for (int rank = 0; status >= 0 && rank < mfab_group_size(group); rank++) {
    if (mfab_group_describe(group, rank).state != MFAB_MEMBER_ADMITTED)
      continue;
    has_host = true;
    status = mfab_group_send(group, rank, MFAB_MESSAGE_SEAT, &message, sizeof message);
  }
  return has_host ? status : mfab_fail(MFAB_ERR_EVICTED, "the ranks that had the rounds have all gone");
}

static mfab_status_t try_sit(mfab_fabric_t *fabric, void *subject, int *straggler) {
  mfab_rounds_t *rounds = subject;
  mfab_seating_t *seating = &rounds->seating;
  if (seating->refuser != NOBODY)
    return mfab_group_compare(fabric->group, seating->terms, MFAB_SHARED_TERMS, seating->refuser,
                              seating->refused);
  mfab_status_t status =
      mfab_newcomer_try_sit(seating->newcomer, mfab_group_epoch(fabric->group), &rounds->voter);
  if (status == MFAB_OK)
    *straggler = MFAB_NO_RANK;
  return status == MFAB_EMPTY && mfab_clock_ns() - seating->knocked_ns > KNOCK_GAP_NS ? knock(rounds)
                                                                                      : status;
}

static mfab_status_t enrol(mfab_rounds_t *rounds, int rank) {
  mfab_group_t *group = rounds->fabric->group;
  mfab_status_t status = mfab_group_enrol(group, rank);
  if (rank != mfab_group_rank(group) && mfab_group_is_member(group, rank))
    mfab_relay_link(rounds->relay, rank);
  return status;
}

mfab_status_t mfab_seating_await(mfab_rounds_t *rounds, const mfab_terms_t *terms) {
  mfab_group_t *group = rounds->fabric->group;
  mfab_seating_t *seating = &rounds->seating;
  mfab_status_t status = mfab_newcomer_create(terms, (uint32_t)mfab_group_rank(group), mfab_ballot_link_send,
                                              &rounds->ballot_link, &seating->newcomer);
  if (status == MFAB_OK)
    status = mfab_fabric_wait(rounds->fabric, try_sit, rounds, "to seat this rank in its rounds");
  mfab_newcomer_destroy(seating->newcomer);
  seating->newcomer = NULL;
  for (uint32_t rank = 0; status == MFAB_OK && rank < terms->ranks; rank++) {
    note_costs(rounds, rank);
    if (mfab_voter_is_seated(rounds->voter, rank))
      status = enrol(rounds, (int)rank);
  }
  return status;
}

mfab_status_t mfab_seating_follow(mfab_rounds_t *rounds) {
  mfab_group_t *group = rounds->fabric->group;
  int newcomer = mfab_voter_newcomer(rounds->voter);
  if (newcomer == NOBODY)
    return MFAB_OK;
  note_costs(rounds, (uint32_t)newcomer);
  void *state = NULL;
  size_t bytes = 0;
  uint64_t *body = NULL;
  mfab_status_t status = enrol(rounds, newcomer);
  if (status == MFAB_OK)
    status = mfab_voter_describe(rounds->voter, &state, &bytes);
  if (status == MFAB_OK)
    status = mfab_group_draft(group, sizeof *body + bytes, (void **)&body);
  if (status == MFAB_OK) {
    *body = STATE;
    memcpy(body + 1, state, bytes);
    status = mfab_group_post(group, newcomer, MFAB_MESSAGE_SEAT, sizeof *body + bytes);
  }
  free(state);
  return status;
}

mfab_status_t mfab_rounds_try_leave(mfab_rounds_t *rounds) {
  if (!rounds)
    return mfab_fail_null(__func__, "the rounds' handle");
  mfab_status_t status = mfab_fabric_begin(rounds->fabric, NULL, __func__);
  if (status != MFAB_OK)
    return status;
  mfab_voter_leave(rounds->voter);
  return mfab_fabric_unlock(rounds->fabric, mfab_voter_may_go(rounds->voter) ? MFAB_OK : MFAB_EMPTY);
}
