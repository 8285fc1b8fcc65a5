#include "fabric/rounds/handover.h"

#include "local/device/backend.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "local/focus/item.h"
#include "transport/tensors/sender.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OUT = 4 * MFAB_FTM_MAX_CAPACITY }; /* more than the fabric keeps in flight */

/* The record of a tile that is out. The ticket's index replaces the user's owner_tag meanwhile. */
typedef struct ticket {
  mfab_assignment_t assignment;
  mfab_owner_t owner;
  uint64_t owner_tag;
  mfab_block_t block; /* held while the tile waits here for room */
  mfab_forward_t forward;
  uint32_t next_free;
} ticket_t;

struct mfab_handover {
  mfab_fabric_t *fabric;
  mfab_voter_t *voter; /* NULL once the handover lives on only for the tiles that are out */
  const mfab_terms_t *terms;
  uint32_t ttl;
  uint32_t per_round; /* the most tiles of one decision that are this home's */
  mfab_stream_t stream;
  mfab_event_t ready;

  ticket_t *tickets;
  uint32_t ticket_count;
  uint32_t out;
  uint32_t ever_used;
  uint32_t first_free; /* among those ever used */
  uint64_t ended;

  mfab_item_t *waiting; /* in runs for one worker */
  uint32_t waiting_count;
  uint32_t *next_place; /* by worker */
};

static void free_handover(mfab_handover_t *handover) {
  free(handover->tickets);
  free(handover->waiting);
  free(handover->next_place);
  free(handover);
}

mfab_status_t mfab_handover_create(mfab_fabric_t *fabric, mfab_voter_t *voter, uint32_t tiles, uint32_t ttl,
                                   mfab_stream_t stream, mfab_handover_t **handover) {
  const mfab_terms_t *terms = &mfab_voter_decider(voter)->config->terms;
  uint32_t per_round = tiles < terms->focus ? tiles : terms->focus;
  uint32_t most_waiting = terms->live ? per_round : per_round * MFAB_INSIGHT_LAG;
  /* Placement keeps every worker within its slots. Tickets are touched only as they are needed. */
  uint64_t most_out = terms->live ? (uint64_t)terms->ranks * terms->slots : 0;
  mfab_handover_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the handover of tiles");

  *made =
      (mfab_handover_t){.fabric = fabric,
                        .voter = voter,
                        .terms = terms,
                        .ttl = terms->live ? ttl : 0,
                        .per_round = per_round,
                        .stream = stream,
                        .ticket_count = most_waiting + (uint32_t)(most_out < MOST_OUT ? most_out : MOST_OUT)};
  made->tickets = calloc(made->ticket_count + 1, sizeof *made->tickets);
  made->waiting = calloc(made->ticket_count + 1, sizeof *made->waiting);
  made->next_place = calloc(terms->ranks, sizeof *made->next_place);
  mfab_status_t status = made->tickets && made->waiting && made->next_place
                             ? mfab_event_create(fabric->device, &made->ready)
                             : mfab_fail_memory("the handover of tiles");
  if (status == MFAB_OK)
    *handover = made;
  else
    free_handover(made);
  return status;
}

static uint32_t issue_ticket(mfab_handover_t *handover) {
  if (handover->out++ == handover->ever_used)
    return handover->ever_used++;
  uint32_t index = handover->first_free;
  handover->first_free = handover->tickets[index].next_free;
  return index;
}

static void end_tile(mfab_handover_t *handover, const mfab_item_t *item, mfab_outcome_t outcome,
                     float insight) {
  mfab_forward_end(&handover->tickets[item->owner_tag].forward);
  ticket_t ticket = handover->tickets[item->owner_tag];
  handover->tickets[item->owner_tag].next_free = handover->first_free;
  handover->first_free = (uint32_t)item->owner_tag;
  handover->out--;
  handover->ended++;
  if (handover->voter) {
    uint64_t age = mfab_decider_rounds(mfab_voter_decider(handover->voter)) - 1 - ticket.assignment.round;
    mfab_ledger_ended(mfab_voter_ledger(handover->voter), &ticket.assignment, outcome, insight, age);
  }
  mfab_block_let_go(ticket.block);
  if (ticket.owner.release) {
    mfab_item_t theirs = *item;
    theirs.owner_tag = ticket.owner_tag;
    ticket.owner.release(ticket.owner.context, &theirs, outcome, insight);
  }
}

static bool takes_tiles(const void *voter, int rank) {
  return mfab_voter_is_seated(voter, (uint32_t)rank) &&
         mfab_seats_employ(&mfab_voter_decider(voter)->seats, (uint32_t)rank);
}

/* A tile whose worker has died waits for another, if it is still fresh. */
static bool wait_again(mfab_handover_t *handover, const mfab_item_t *item) {
  ticket_t *ticket = &handover->tickets[item->owner_tag];
  mfab_extent_t extent = {0};
  if (!handover->voter || handover->fabric->closed)
    return false;
  uint64_t age = mfab_decider_rounds(mfab_voter_decider(handover->voter)) - 1 - ticket->assignment.round;
  if ((handover->ttl && age >= handover->ttl) ||
      mfab_item_check(handover->fabric->device, item, &extent, &ticket->block) != MFAB_OK)
    return false;
  mfab_block_hold(ticket->block);
  handover->waiting[handover->waiting_count] = *item;
  handover->waiting[handover->waiting_count++].ttl = handover->ttl ? handover->ttl - (uint32_t)age : 0;
  return true;
}

/* The owner's callback of every tile that has a ticket. It uses nothing that needs the fabric locked. */
static void tile_returned(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  mfab_handover_t *handover = context;
  if (outcome == MFAB_OUTCOME_LOST && wait_again(handover, item))
    return;
  end_tile(handover, item, outcome, insight);
  if (!handover->voter && !handover->out)
    free_handover(handover);
}

static void end_waiting(mfab_handover_t *handover, mfab_outcome_t outcome) {
  for (uint32_t i = 0; i < handover->waiting_count; i++)
    mfab_callbacks_queue(handover->fabric, &(mfab_ending_t){.owner = {tile_returned, handover},
                                                            .item = handover->waiting[i],
                                                            .outcome = outcome,
                                                            .insight = MFAB_NO_INSIGHT});
  handover->waiting_count = 0;
}

mfab_status_t mfab_handover_destroy(mfab_handover_t *handover) {
  if (!handover)
    return MFAB_OK;
  end_waiting(handover, MFAB_OUTCOME_CLOSED);
  mfab_status_t status = mfab_event_destroy(handover->fabric->device, handover->ready);
  handover->voter = NULL;
  if (!handover->out)
    free_handover(handover);
  return status;
}

static ticket_t *ticket_of(const mfab_handover_t *handover, uint32_t waiting_index) {
  return &handover->tickets[handover->waiting[waiting_index].owner_tag];
}

/* Sends the waiting items from `first` to `end`, which are for one worker, as far as there is room. */
static mfab_status_t send_run(mfab_handover_t *handover, uint32_t first, uint32_t end, bool held,
                              uint32_t *sent, mfab_stream_t stream) {
  mfab_owner_t owner = {tile_returned, handover};
  mfab_status_t status =
      mfab_sender_try_send(handover->fabric->sender, ticket_of(handover, first)->assignment.worker,
                           &handover->waiting[first], end - first, owner, sent, stream);
  for (uint32_t i = first; held && i < first + *sent; i++) {
    mfab_block_let_go(ticket_of(handover, i)->block);
    ticket_of(handover, i)->block = (mfab_block_t){0};
  }
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t send_waiting(mfab_handover_t *handover, bool held, mfab_stream_t stream) {
  mfab_status_t status = MFAB_OK;
  uint32_t kept = 0;
  const mfab_group_t *group = handover->fabric->group;
  for (uint32_t i = 0; mfab_group_epoch(group) > 0 && i < handover->waiting_count; i++)
    if (!mfab_voter_is_seated(handover->voter, ticket_of(handover, i)->assignment.worker))
      mfab_ledger_reassign(mfab_voter_ledger(handover->voter), &ticket_of(handover, i)->assignment,
                           takes_tiles, handover->voter);
  for (uint32_t first = 0, end = 0; first < handover->waiting_count; first = end) {
    uint32_t worker = ticket_of(handover, first)->assignment.worker;
    while (end < handover->waiting_count && ticket_of(handover, end)->assignment.worker == worker)
      end++;
    uint32_t sent = 0;
    if (status == MFAB_OK)
      status = send_run(handover, first, end, held, &sent, stream);
    if (kept != first + sent)
      memmove(&handover->waiting[kept], &handover->waiting[first + sent],
              (end - first - sent) * sizeof *handover->waiting);
    kept += end - first - sent;
  }
  handover->waiting_count = kept;
  return status;
}

mfab_status_t mfab_handover_progress(mfab_handover_t *handover) {
  return handover->waiting_count ? send_waiting(handover, true, handover->stream) : MFAB_OK;
}

mfab_status_t mfab_handover_check(const mfab_handover_t *handover, const mfab_item_t *items, uint32_t count) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status == MFAB_OK && i < count; i++) {
    mfab_block_t block = {0};
    status = mfab_item_check_all(handover->fabric->device, &items[i], &block);
  }
  return status;
}

/* The caller may give up its frames once the handover returns, so the waiting items from `first` take their
 * own holds, and the stream that will send them waits for the caller's. */
static mfab_status_t keep_waiting(mfab_handover_t *handover, uint32_t first, mfab_stream_t stream) {
  mfab_device_t *device = handover->fabric->device;
  for (uint32_t i = first; i < handover->waiting_count; i++) {
    mfab_extent_t extent = {0};
    mfab_block_t block = {0};
    mfab_status_t status = mfab_item_check(device, &handover->waiting[i], &extent, &block);
    if (status != MFAB_OK)
      return status;
    mfab_block_hold(block);
    ticket_of(handover, i)->block = block;
  }
  mfab_status_t status = device->ops.event_record(handover->ready, stream);
  return status == MFAB_OK ? device->ops.stream_wait(handover->stream, handover->ready) : status;
}

/* Makes room after the waiting items for this home's tiles, in a run for each worker. */
static void plan_runs(mfab_handover_t *handover, const mfab_decision_t *decision, int home) {
  memset(handover->next_place, 0, handover->terms->ranks * sizeof *handover->next_place);
  for (uint32_t i = 0; i < decision->count; i++)
    if (decision->choices[i].home == home && decision->choices[i].rank >= 0)
      handover->next_place[decision->choices[i].rank]++;
  for (uint32_t rank = 0; rank < handover->terms->ranks; rank++) {
    uint32_t tiles = handover->next_place[rank];
    handover->next_place[rank] = handover->waiting_count;
    handover->waiting_count += tiles;
  }
}

static void line_up(mfab_handover_t *handover, const mfab_item_t *items, mfab_owner_t owner) {
  const mfab_decision_t *decision = &mfab_voter_decider(handover->voter)->decision;
  int home = mfab_fabric_rank(handover->fabric);
  plan_runs(handover, decision, home);
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    if (choice->home != home)
      continue;
    mfab_item_t item = *items++;
    item.round = decision->round;
    item.label = choice->label;
    item.tile = choice->tile;
    item.producer = choice->producer;
    item.score = choice->score;
    item.ttl = handover->ttl;
    if (choice->rank < 0) {
      if (owner.release)
        mfab_callbacks_queue(handover->fabric,
                             &(mfab_ending_t){owner, item, MFAB_OUTCOME_DEMOTED, MFAB_NO_INSIGHT, {0}});
      continue;
    }
    uint32_t index = issue_ticket(handover);
    handover->tickets[index] = (ticket_t){
        .assignment = mfab_voter_assignment(handover->voter, i), .owner = owner, .owner_tag = item.owner_tag};
    mfab_forward_begin(handover->fabric->device, &item.tensor, &handover->tickets[index].forward);
    mfab_ledger_sent(mfab_voter_ledger(handover->voter), &handover->tickets[index].assignment);
    item.owner_tag = index;
    handover->waiting[handover->next_place[choice->rank]++] = item;
  }
}

mfab_status_t mfab_handover_send(mfab_handover_t *handover, const mfab_item_t *items,
                                 const mfab_owner_t *owner, mfab_stream_t stream) {
  if (handover->out + handover->per_round > handover->ticket_count)
    return mfab_fail(MFAB_ERR_LIMIT, "%u tiles are out, more than the focus capacity allows", handover->out);
  /* Every tile that is out may come to wait here, and be ended unsent. */
  mfab_status_t status = mfab_callbacks_reserve(handover->fabric, handover->out + handover->per_round);
  if (status != MFAB_OK)
    return status;
  uint32_t earlier = handover->waiting_count;
  line_up(handover, items, owner ? *owner : (mfab_owner_t){0});
  if (earlier)
    return keep_waiting(handover, earlier, stream);
  status = send_waiting(handover, false, stream);
  if (status != MFAB_OK || !handover->waiting_count)
    return status;
  if (!handover->terms->live)
    return keep_waiting(handover, 0, stream);
  end_waiting(handover, MFAB_OUTCOME_DEMOTED);
  return MFAB_OK;
}

uint64_t mfab_handover_ended(const mfab_handover_t *handover) {
  return handover->ended;
}
