#include "tests/consensus/job.h"

#include "tests/support/harness.h"

#include <sched.h>

enum { FRAMES = 32 };

/* Check's own assertions write to a pipe each time that they pass. */
static mfab_status_t checked(mfab_status_t status) {
  if (status < 0)
    ck_abort_msg("%s", mfab_last_error());
  return status;
}

static const mfab_producer_state_t *state_in(const job_t *job, uint64_t round, uint32_t producer) {
  return &job->producers[round % JOB_KEPT_ROUNDS][producer];
}

static uint32_t home_of(const job_t *job, uint64_t round, uint32_t producer) {
  return (uint32_t)state_in(job, round, producer)->home;
}

static void list_by_id(const job_t *job, uint64_t round, mfab_producer_state_t *by_id) {
  mfab_producer_state_t listed[JOB_MOST_PRODUCERS];
  uint32_t count = 0;
  checked(mfab_rounds_get_producers(job->rounds, round, listed, JOB_MOST_PRODUCERS, &count));
  for (uint32_t id = 0; id < JOB_MOST_PRODUCERS; id++)
    by_id[id] = (mfab_producer_state_t){.home = -1};
  for (uint32_t i = 0; i < count; i++)
    by_id[listed[i].id] = listed[i];
}

static uint32_t word_for(uint64_t round, uint32_t producer, uint32_t tile) {
  return (uint32_t)round << 23 | producer << 20 | tile;
}

uint64_t job_label(const job_t *job, uint64_t round, uint32_t producer, uint32_t tile) {
  bool labelled = job->scenario.labelled && home_of(job, round, producer) % 2 == 0;
  return labelled ? mfab_scramble(word_for(round, producer, tile)) : 0;
}

static uint64_t label(void *context, uint32_t producer, uint32_t tile, uint64_t round) {
  const job_t *job = context;
  if (home_of(job, round, producer) != job->rank)
    ck_abort_msg("rank %u was asked for a label of producer %u", job->rank, producer);
  return job_label(job, round, producer, tile);
}

void job_open(job_t *job, mfab_fabric_t *fabric, const scenario_t *scenario, uint32_t ttl) {
  *job = (job_t){.fabric = fabric,
                 .scenario = *scenario,
                 .rank = (uint32_t)mfab_fabric_rank(fabric),
                 .ranks = (uint32_t)mfab_fabric_ranks(fabric)};
  const mfab_terms_t *terms = &scenario->terms;
  mfab_producer_t producers[JOB_MOST_PRODUCERS];
  mfab_producer_terms_t own_terms[JOB_MOST_PRODUCERS];
  float weights[MFAB_MAX_OBSERVERS];
  float skills[MFAB_MAX_OBSERVERS];
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = producers,
                                   .focus = terms->focus,
                                   .observers = terms->observers,
                                   .observer_weights = weights,
                                   .min_score = (float)terms->min_score / MFAB_SCORE_ONE,
                                   .cap = terms->cap,
                                   .floor = terms->floor,
                                   .pin = terms->pin,
                                   .ttl = ttl,
                                   .revisit = terms->revisit,
                                   .live = terms->live,
                                   .no_hold = terms->no_hold,
                                   .label = scenario->labelled && job->rank % 2 == 0 ? label : NULL,
                                   .label_context = job,
                                   .producer_terms = scenario->producer_terms ? own_terms : NULL,
                                   .observer_skills = skills,
                                   .max_tiles = terms->max_tiles};
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++) {
    weights[o] = (float)terms->weights[o];
    skills[o] = 1 - (float)terms->doubts[o] / MFAB_TRUST_ONE;
  }
  for (uint32_t id = 0; id < scenario->producers; id++) {
    if (id % (scenario->homes ? scenario->homes : job->ranks) != job->rank)
      continue;
    if (scenario->producer_terms)
      own_terms[options.producer_count] = scenario->producer_terms[id];
    producers[options.producer_count++] = (mfab_producer_t){.id = id, .tiles = scenario->tiles};
  }
  assert_ok(mfab_rounds_create(fabric, &options, &job->rounds));
  assert_ok(mfab_fabric_create_pool(fabric, JOB_MOST_FOCUS * sizeof(uint32_t), FRAMES, &job->frames));
  job->maps = test_alloc(MFAB_MEMORY_PINNED,
                         MFAB_OPEN_ROUNDS * (JOB_MOST_PRODUCERS * scenario->tiles + 1) * sizeof(float));
  job->records = test_alloc(MFAB_MEMORY_PINNED, scenario->tiles * sizeof *job->records);
}

void job_close(job_t *job) {
  assert_ok(mfab_rounds_destroy(job->rounds));
  test_free(MFAB_MEMORY_PINNED, job->maps);
  test_free(MFAB_MEMORY_PINNED, job->records);
}

void job_propose(job_t *job, uint64_t round) {
  mfab_producer_state_t newest[JOB_MOST_PRODUCERS];
  mfab_change_t known[JOB_MOST_PRODUCERS] = {0};
  mfab_change_t changes[SCENARIO_MOST_CHANGES];
  list_by_id(job, UINT64_MAX, newest);
  for (uint32_t id = 0; id < JOB_MOST_PRODUCERS; id++) {
    known[id].id = id;
    if (newest[id].home >= 0)
      known[id] = (mfab_change_t){MFAB_CHANGE_UPDATE,
                                  id,
                                  newest[id].tiles,
                                  newest[id].home,
                                  {.cap = newest[id].terms.cap, .floor = newest[id].terms.floor}};
  }
  mfab_proposal_t proposal = {.size = sizeof proposal,
                              .changes = changes,
                              .change_count =
                                  job->scenario.plan(&job->scenario, round, job->rank, known, changes)};
  if (proposal.change_count)
    checked(mfab_rounds_propose(job->rounds, &proposal));
}

static void push_all(job_t *job, uint64_t count) {
  for (uint64_t done = 0, pushed = 0; done < count; done += pushed)
    if (checked(mfab_pbm_try_push_bulk(mfab_rounds_signals(job->rounds), job->records + done,
                                       sizeof *job->records, count - done, &pushed, test_stream)) ==
        MFAB_FULL)
      checked(mfab_progress(job->fabric));
}

/* Returns the number of records. */
static uint64_t observe(job_t *job, uint32_t producer, uint32_t observer) {
  const scenario_t *scenario = &job->scenario;
  uint64_t count = 0;
  if (scenario->silent && scenario->silent(job->closed, producer))
    return 0;
  for (uint32_t tile = 0; tile < state_in(job, job->closed, producer)->tiles; tile++) {
    if (tile % MFAB_SIGNAL_SCORES == 0)
      job->records[count++] =
          (mfab_signal_t){(uint32_t)job->closed, producer, tile, 0, (uint8_t)observer, 1, {0}};
    mfab_signal_t *record = &job->records[count - 1];
    record->scores[record->tiles++] = scenario->score(scenario, job->closed, producer, tile, observer);
  }
  push_all(job, count);
  return count;
}

void job_close_by_signals(job_t *job, uint32_t spread, uint32_t flags) {
  uint64_t records = 0;
  list_by_id(job, job->closed, job->producers[job->closed % JOB_KEPT_ROUNDS]);
  for (uint32_t producer = 0; producer < JOB_MOST_PRODUCERS; producer++)
    for (uint32_t o = 0; o < job->scenario.terms.observers; o++)
      if ((home_of(job, job->closed, producer) + spread * o) % job->ranks == job->rank)
        records += observe(job, producer, o);
  assert_ok(mfab_round_close(job->rounds, records, flags, test_stream));
  job->closed++;
}

void job_close_by_map(job_t *job, uint32_t flags) {
  const scenario_t *scenario = &job->scenario;
  float *map = job->maps + job->closed % MFAB_OPEN_ROUNDS * JOB_MOST_PRODUCERS * scenario->tiles;
  uint32_t own_tiles = 0;
  list_by_id(job, job->closed, job->producers[job->closed % JOB_KEPT_ROUNDS]);
  for (uint32_t producer = 0; producer < JOB_MOST_PRODUCERS; producer++) {
    const mfab_producer_state_t *state = state_in(job, job->closed, producer);
    for (uint32_t tile = 0; state->home == (int)job->rank && tile < state->tiles; tile++, own_tiles++)
      map[state->first + tile] = scenario->score(scenario, job->closed, producer, tile, 0);
  }
  assert_ok(mfab_round_close_scores(job->rounds, own_tiles ? map : NULL, flags, test_stream));
  job->closed++;
}

void job_work(job_t *job) {
  const scenario_t *scenario = &job->scenario;
  mfab_ftm_t *focus = mfab_fabric_focus(job->fabric);
  mfab_lease_t lease;
  if (job->idle || checked(mfab_ftm_try_pop(focus, &lease, test_stream)) == MFAB_EMPTY) {
    sched_yield();
    return;
  }
  const mfab_item_t *item = &lease.item;
  uint32_t word = 0;
  test_copy(&word, item->tensor.data, sizeof word);
  if (word != word_for(item->round, item->producer, item->tile) || item->tag != word ||
      item->label != job_label(job, item->round, item->producer, item->tile) ||
      item->origin != (int)home_of(job, item->round, item->producer))
    ck_abort_msg("tile %u of producer %u in round %d holds %x", item->tile, item->producer, (int)item->round,
                 word);
  float insight = scenario->insight ? scenario->insight(scenario, item->round, item->producer, item->tile)
                                    : MFAB_NO_INSIGHT;
  checked(mfab_ftm_release(focus, &lease, insight, test_stream));
  job->analysed++;
}

const mfab_decision_t *job_decide(job_t *job) {
  const mfab_decision_t *decision = NULL;
  while (checked(mfab_round_try_decide(job->rounds, &decision)) == MFAB_EMPTY)
    job_work(job);
  for (uint32_t i = 0; i < decision->count; i++)
    job->reasons[decision->choices[i].reason]++;
  return decision;
}

static void count_outcome(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  job_t *job = context;
  const scenario_t *scenario = &job->scenario;
  bool informed = outcome == MFAB_OUTCOME_RELEASED && scenario->insight;
  if (item->owner_tag != ~item->tag ||
      insight !=
          (informed ? scenario->insight(scenario, item->round, item->producer, item->tile) : MFAB_NO_INSIGHT))
    ck_abort_msg("the owner of tile %u heard another's tag or insight", item->tile);
  job->outcomes[outcome]++;
}

void job_hand_over(job_t *job, const mfab_decision_t *decision) {
  mfab_item_t items[JOB_MOST_FOCUS];
  uint32_t words[JOB_MOST_FOCUS] = {0};
  uint32_t count = 0;
  void *frame = NULL;
  while (checked(mfab_pool_try_acquire(job->frames, &frame, test_stream)) == MFAB_EMPTY)
    checked(mfab_progress(job->fabric));
  for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
       choice++) {
    if (choice->home != (int)job->rank)
      continue;
    words[count] = word_for(decision->round, choice->producer, choice->tile);
    items[count] = (mfab_item_t){.tag = words[count], .owner_tag = ~(uint64_t)words[count]};
    checked(mfab_tensor_dense(&items[count].tensor, (uint32_t *)frame + count,
                              (mfab_dtype_t){MFAB_DTYPE_UINT, 32, 1}, 0, NULL));
    count++;
  }
  test_copy(frame, words, sizeof words);
  assert_ok(
      mfab_round_hand_over(job->rounds, items, count, &(mfab_owner_t){count_outcome, job}, test_stream));
  assert_ok(mfab_pool_release(job->frames, frame, test_stream));
  job->handed_over += count;
}

mfab_rounds_stats_t job_settle(job_t *job) {
  job->idle = false;
  while (checked(mfab_rounds_try_settle(job->rounds)) == MFAB_EMPTY)
    job_work(job);
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_rounds_get_stats(job->rounds, &stats));
  ck_assert_uint_eq(stats.in_flight + stats.lost, 0);
  ck_assert_uint_eq(stats.chosen, job_sum(job, job->handed_over));
  ck_assert_uint_eq(stats.analysed, job_sum(job, job->analysed));
  ck_assert_uint_eq(stats.analysed, job_sum(job, job->outcomes[MFAB_OUTCOME_RELEASED]));
  ck_assert_uint_eq(stats.expired, job_sum(job, job->outcomes[MFAB_OUTCOME_EXPIRED]));
  ck_assert_uint_eq(stats.demoted, job_sum(job, job->outcomes[MFAB_OUTCOME_DEMOTED]));
  return stats;
}

uint64_t job_sum(const job_t *job, uint64_t own) {
  uint64_t all[MFAB_MAX_RANKS];
  uint64_t sum = 0;
  assert_ok(mfab_fabric_allgather(job->fabric, &own, sizeof own, all));
  for (uint32_t rank = 0; rank < job->ranks; rank++)
    sum += all[rank];
  return sum;
}
