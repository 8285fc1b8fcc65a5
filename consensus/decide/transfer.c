#include "consensus/decide/transfer.h"

#include "local/error.h"

#include <stdlib.h>

#define MOST_CREDIT ((int64_t)1 << 48)

/* One list of the fields serves for the size, the writing and the reading. */
typedef struct cursor {
  char *to;
  const char *from;
  size_t at;
} cursor_t;

static void pass(cursor_t *cursor, void *field, size_t bytes) {
  if (cursor->to)
    memcpy(cursor->to + cursor->at, field, bytes);
  if (cursor->from)
    memcpy(field, cursor->from + cursor->at, bytes);
  cursor->at += bytes;
}

/* The head, the holdings and the rooms come before these. */
static void pass_decider(cursor_t *cursor, mfab_decider_t *decider) {
  uint32_t ranks = decider->config->terms.ranks;
  uint32_t producers = decider->config->producers;
  mfab_selector_t *selector = &decider->selector;
  pass(cursor, &selector->rules, sizeof selector->rules);
  pass(cursor, &selector->observers, sizeof selector->observers);
  pass(cursor, selector->producers, producers * sizeof *selector->producers);
  pass(cursor, &selector->producer_version, sizeof selector->producer_version);
  pass(cursor, &selector->next_explorer, sizeof selector->next_explorer);
  for (uint32_t rank = 0; rank < ranks; rank++)
    pass(cursor, &decider->placer.workers[rank].credit, sizeof(int64_t));
  pass(cursor, &decider->placer.first_home, sizeof decider->placer.first_home);
  pass(cursor, decider->ranks, ranks * sizeof *decider->ranks);
  pass(cursor, &decider->seats.newcomer, sizeof decider->seats.newcomer);
  pass(cursor, decider->seats.each, ranks * sizeof *decider->seats.each);
  pass(cursor, decider->seats.order, ranks * sizeof *decider->seats.order);
  pass(cursor, &decider->totals, sizeof decider->totals);
  pass(cursor, decider->analysed_by, ranks * sizeof *decider->analysed_by);
  pass(cursor, decider->chosen_of, producers * sizeof *decider->chosen_of);
  pass(cursor, decider->marks, producers * sizeof *decider->marks);
  pass(cursor, decider->seen + 1, decider->decision.count * sizeof *decider->seen);
}

static size_t config_end(const mfab_transfer_head_t *head) {
  return sizeof *head + (size_t)head->producers * sizeof(mfab_holding_t) +
         (size_t)head->ranks * sizeof(uint32_t);
}

static size_t size_of(const mfab_transfer_head_t *head, const mfab_decider_t *decider) {
  cursor_t cursor = {.at = config_end(head)};
  pass_decider(&cursor, (mfab_decider_t *)decider);
  return cursor.at;
}

static uint64_t checksum_of(const unsigned char *body, size_t bytes) {
  uint64_t sum = 0;
  for (size_t at = 0; at < bytes; at++)
    if (at < offsetof(mfab_transfer_head_t, checksum) || at >= sizeof(mfab_transfer_head_t))
      sum = mfab_scramble(sum + body[at] + 1);
  return sum;
}

void mfab_transfer_seal(void *body, size_t bytes) {
  ((mfab_transfer_head_t *)body)->checksum = checksum_of(body, bytes);
}

mfab_status_t mfab_transfer_write(const mfab_decider_t *decider, uint64_t step, uint32_t epoch, void **body,
                                  size_t *bytes) {
  const mfab_config_t *config = decider->config;
  mfab_transfer_head_t head = {.step = step,
                               .digest = decider->digest,
                               .epoch = epoch,
                               .producers = config->producers,
                               .version = config->version,
                               .config_round = config->round,
                               .choices = decider->decision.count,
                               .ranks = config->terms.ranks};
  *bytes = size_of(&head, decider);
  *body = malloc(*bytes);
  if (!*body)
    return mfab_fail_memory("the state of the rounds");
  cursor_t cursor = {.to = *body};
  pass(&cursor, &head, sizeof head);
  pass(&cursor, config->holdings, config->producers * sizeof *config->holdings);
  pass(&cursor, config->room, head.ranks * sizeof *config->room);
  pass_decider(&cursor, (mfab_decider_t *)decider);
  mfab_transfer_seal(*body, *bytes);
  return MFAB_OK;
}

static bool ranks_are_sound(const mfab_decider_t *decider) {
  uint32_t ranks = decider->seats.ranks;
  bool is_listed[MFAB_MAX_RANKS] = {false};
  for (uint32_t rank = 0; rank < ranks; rank++) {
    const mfab_rank_trust_t *trust = &decider->ranks[rank];
    int64_t credit = decider->placer.workers[rank].credit;
    uint32_t next = decider->seats.order[rank];
    if (next >= ranks || is_listed[next] || trust->seated > MFAB_PANEL_SEATS ||
        trust->trust > MFAB_TRUST_ONE || trust->standing > MFAB_TRUST_ONE || credit > MOST_CREDIT ||
        credit < -MOST_CREDIT)
      return false;
    is_listed[next] = true;
    for (uint32_t seat = 0; seat < trust->seated; seat++)
      if (trust->panel[seat].rater >= ranks)
        return false;
  }
  return decider->placer.first_home < ranks && (uint32_t)decider->seats.newcomer < ranks;
}

static bool selector_is_sound(const mfab_selector_t *selector) {
  const mfab_config_t *config = selector->config;
  const mfab_rules_t *rules = &selector->rules;
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++)
    if (selector->observers.skill[o] > (int32_t)MFAB_TRUST_ONE ||
        selector->observers.skill[o] < -(int32_t)MFAB_TRUST_ONE)
      return false;
  return rules->focus == config->terms.focus && rules->observers == config->terms.observers &&
         rules->revisit == config->terms.revisit && rules->floor_turn < MFAB_MAX_PRODUCERS &&
         rules->round >= config->round &&
         (!selector->next_explorer || selector->next_explorer < config->producers);
}

mfab_status_t mfab_transfer_read(const mfab_terms_t *terms, const void *body, size_t bytes,
                                 mfab_config_t **config, mfab_decider_t *decider) {
  const mfab_transfer_head_t *head = body;
  if (bytes < sizeof *head || head->checksum != checksum_of(body, bytes))
    return mfab_fail(MFAB_ERR_PEER, "its checksum is wrong");
  if (head->ranks != terms->ranks || head->producers > MFAB_MAX_PRODUCERS || head->choices > terms->focus ||
      bytes < config_end(head))
    return mfab_fail(MFAB_ERR_PEER, "its head is out of range");
  const mfab_holding_t *holdings = (const mfab_holding_t *)(head + 1);
  mfab_status_t status =
      mfab_config_restore(terms, holdings, head->producers, head->version, head->config_round,
                          (const uint32_t *)(holdings + head->producers), config);
  if (status == MFAB_OK)
    status = mfab_decider_init(decider, *config);
  if (status != MFAB_OK)
    return status;
  decider->digest = head->digest;
  decider->decision.count = head->choices;
  if (bytes != size_of(head, decider))
    return mfab_fail(MFAB_ERR_PEER, "its size is wrong");
  pass_decider(&(cursor_t){.from = body, .at = config_end(head)}, decider);
  mfab_decider_chain(decider, head->choices);
  decider->decision.count = 0;
  return ranks_are_sound(decider) && selector_is_sound(&decider->selector)
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_PEER, "its trust or its seats are out of range");
}
