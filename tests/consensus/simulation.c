#include "tests/consensus/simulation_state.h"

#include "consensus/score/shortlist.h"

#include <time.h>

enum { STALL_TICKS = 1000000, RANKS_PER_HOST = 8, KNOCK_TICKS = 8 };

float scenario_noise(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                     uint32_t stream) {
  uint64_t state = scenario->seed << 32 ^ round << 8 ^ stream;
  state = test_random(&state) ^ ((uint64_t)producer << 32 | tile);
  return (float)(test_random(&state) >> 40) / (float)(1 << 24);
}

static uint32_t cost_by_host(const void *context, uint32_t from, uint32_t to) {
  (void)context;
  return from == to ? 0 : from / RANKS_PER_HOST == to / RANKS_PER_HOST ? 1 : 8;
}

void simulation_post(simulation_t *simulation, uint32_t from, uint32_t to, message_t *message) {
  const scenario_t *scenario = &simulation->scenario;
  rank_t *sender = &simulation->ranks[from];
  uint32_t born_in = simulation->ranks[to].born_in;
  bool arrives = simulation->alive[to] &&
                 (message->kind > TILE ? message->home_born_in == born_in : sender->epoch >= born_in);
  if (message->kind == TILE && !(arrives && mfab_voter_is_seated(sender->voter, to))) {
    message->kind = LOST;
    to = from;
  } else if (!arrives) {
    free(message);
    return;
  }
  if (sender->sending_until < simulation->now)
    sender->sending_until = simulation->now;
  if (scenario->bytes_per_tick)
    sender->sending_until += (message->bytes + scenario->bytes_per_tick - 1) / scenario->bytes_per_tick;
  message->from = from;
  message->epoch = sender->epoch;
  message->due =
      sender->sending_until + scenario->latency + test_random(&simulation->random) % (scenario->jitter + 1);
  message_t *earlier;
  TAILQ_FOREACH(earlier, &simulation->ranks[to].inbox, link) {
    if (earlier->from == from && earlier->due > message->due)
      message->due = earlier->due;
  }
  TAILQ_INSERT_TAIL(&simulation->ranks[to].inbox, message, link);
}

mfab_status_t simulation_send_ballot(void *context, uint32_t peer, mfab_post_t kind,
                                     const mfab_ballot_t *ballot) {
  rank_t *rank = context;
  message_t *message = zeroed(sizeof *message + mfab_ballot_bytes(ballot), 1);
  message->kind = (kind_t)kind;
  message->bytes = mfab_ballot_bytes(ballot);
  mfab_ballot_encode(ballot, message->body);
  if (ballot->head.step < rank->simulation->most_rounds)
    rank->simulation->records[ballot->head.step].messages++;
  simulation_post(rank->simulation, rank->id, peer, message);
  return MFAB_OK;
}

static void free_field(const rank_t *rank) {
  void *parts[] = {rank->plots, rank->readings, rank->pins, rank->holds, rank->shortlist};
  for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++)
    free(parts[i]);
}

/* The roster says whose pins and holds stay, unless the rank starts afresh. */
static void lay_out_field(simulation_t *simulation, rank_t *rank, const mfab_config_t *config, bool afresh) {
  const rank_t former = *rank;
  mfab_field_t *field = &rank->field;
  uint32_t own = 0;
  for (uint32_t i = 0; i < config->producers; i++)
    own += config->holdings[i].home == rank->id;
  rank->version = config->version;
  *field = (mfab_field_t){.plot_of = simulation->plot_of};
  field->plots = rank->plots = zeroed(own, sizeof *rank->plots);
  for (uint32_t i = config->producers; i-- > 0;) {
    const mfab_holding_t *holding = &config->holdings[i];
    if (holding->home != rank->id)
      continue;
    rank->plots[field->plot_count++] = mfab_config_plot(config, holding->producer, field->tiles);
    field->tiles += holding->tiles;
  }
  field->readings = rank->readings = zeroed((size_t)field->tiles * config->terms.observers, sizeof(uint32_t));
  field->pins = rank->pins = zeroed(field->tiles, sizeof *rank->pins);
  field->holds = rank->holds = zeroed(field->tiles, sizeof *rank->holds);
  rank->shortlist = zeroed(field->tiles, MFAB_LIST_BYTES_PER_TILE);
  for (const mfab_plot_t *plot = rank->plots; plot < rank->plots + own; plot++) {
    if (afresh || member_at(simulation, config->round, plot->producer)->since == config->round)
      continue;
    uint32_t first = plot_of(&former, plot->producer)->first;
    memcpy(rank->pins + plot->first, former.pins + first, plot->tiles * sizeof *rank->pins);
    memcpy(rank->holds + plot->first, former.holds + first, plot->tiles * sizeof *rank->holds);
  }
  free_field(&former);
}

static void create_rank(simulation_t *simulation, rank_t *rank) {
  TAILQ_INIT(&rank->inbox);
  TAILQ_INIT(&rank->tiles);
  require(mfab_voter_create(simulation->config, rank->id, simulation_send_ballot, rank, &rank->voter) ==
          MFAB_OK);
  if (rank->id == 0 && simulation->scenario.interval_s > 0)
    mfab_voter_set_interval(rank->voter, simulation->scenario.interval_s);
  lay_out_field(simulation, rank, simulation->config, true);
}

static void fill_defaults(scenario_t *scenario) {
  mfab_terms_t *terms = &scenario->terms;
  if (!terms->observers)
    assert_ok(mfab_terms_weigh(terms, 1, NULL));
  terms->slots = terms->slots ? terms->slots : terms->focus * MFAB_INSIGHT_LAG;
  terms->link_cost = terms->link_cost ? terms->link_cost : cost_by_host;
  scenario->id_step = scenario->id_step ? scenario->id_step : 1;
  scenario->homes = scenario->homes ? scenario->homes : terms->ranks;
  scenario->score = scenario->score ? scenario->score : scenario_noise;
}

simulation_t *simulation_create(const scenario_t *given, uint32_t most_rounds) {
  simulation_t *simulation = zeroed(0, sizeof *simulation);
  scenario_t *scenario = &simulation->scenario;
  *scenario = *given;
  fill_defaults(scenario);
  simulation->random = scenario->seed;
  simulation->most_rounds = most_rounds;
  simulation->records = zeroed(most_rounds, sizeof *simulation->records);
  simulation->roster = roster_create(scenario);
  simulation->first_entry = zeroed(roster_size(scenario), sizeof *simulation->first_entry);
  simulation->tile_count = roster_size(scenario) * scenario->tiles;
  mfab_holding_t *holdings = zeroed(scenario->producers, sizeof *holdings);
  for (uint32_t i = 0; i < scenario->producers; i++) {
    const member_t *member = &simulation->roster->members[i];
    holdings[i] = (mfab_holding_t){.producer = i * scenario->id_step,
                                   .tiles = member->tiles,
                                   .home = member->home,
                                   .terms = member->terms};
  }
  require(mfab_config_create(&scenario->terms, holdings, scenario->producers, &simulation->config) ==
          MFAB_OK);
  free(holdings);
  simulation->pinned_until = zeroed(2 * (size_t)simulation->tile_count, sizeof(uint64_t));
  simulation->scratch = zeroed(2 * (size_t)simulation->tile_count, sizeof(uint64_t));
  simulation->reference = zeroed(simulation->tile_count, sizeof *simulation->reference);
  simulation->alive = zeroed(scenario->terms.ranks, sizeof(bool));
  simulation->lost_in = zeroed(MOST_EPOCHS, sizeof *simulation->lost_in);
  simulation->reported =
      zeroed(((size_t)most_rounds + MOST_SETTLING_STEPS) * scenario->terms.ranks, sizeof(uint32_t));
  simulation->ranks = zeroed(scenario->terms.ranks, sizeof(rank_t));
  for (uint32_t id = 0; id < scenario->terms.ranks; id++) {
    simulation->alive[id] = true;
    simulation->ranks[id] = (rank_t){.simulation = simulation, .id = id};
    create_rank(simulation, &simulation->ranks[id]);
  }
  return simulation;
}

static void discard_all(queue_t *queue) {
  for (message_t *next, *message = TAILQ_FIRST(queue); message; message = next) {
    next = TAILQ_NEXT(message, link);
    free(message);
  }
}

void simulation_destroy(simulation_t *simulation) {
  for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++) {
    rank_t *rank = &simulation->ranks[id];
    discard_all(&rank->inbox);
    discard_all(&rank->tiles);
    mfab_voter_destroy(rank->voter);
    mfab_newcomer_destroy(rank->newcomer);
    free(rank->in_hand);
    free_field(rank);
  }
  while (simulation->roster)
    simulation->roster = roster_drop(simulation->roster);
  for (uint32_t round = 0; round < simulation->recorded; round++)
    free((void *)simulation->records[round].decision.choices);
  mfab_config_destroy(simulation->config);
  void *parts[] = {
      simulation->ranks,        simulation->alive,   simulation->records,   simulation->first_entry,
      simulation->pinned_until, simulation->scratch, simulation->reference, simulation->lost_in,
      simulation->reported,     simulation};
  for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++)
    free(parts[i]);
}

static void cast(simulation_t *simulation, rank_t *rank, mfab_motion_t motion, mfab_list_t list) {
  require(rank->step < simulation->most_rounds + MOST_SETTLING_STEPS);
  simulation->reported[rank->step * simulation->scenario.terms.ranks + rank->id] = rank->unreported;
  rank->unreported = 0;
  require(mfab_voter_cast(rank->voter, motion, 0, list) == MFAB_OK);
}

static void cast_round(simulation_t *simulation, rank_t *rank, const mfab_selector_t *selector) {
  mfab_field_t *field = &rank->field;
  uint64_t round = selector->rules.round;
  if (round == simulation->prepared)
    referee_prepare(simulation, selector);
  if (rank->version != selector->config->version)
    lay_out_field(simulation, rank, selector->config, false);
  for (const mfab_plot_t *plot = rank->plots; plot < rank->plots + field->plot_count; plot++) {
    const reference_tile_t *entries =
        simulation->reference + simulation->first_entry[plot->producer / simulation->scenario.id_step];
    simulation->plot_of[plot->producer] = (int16_t)(plot - rank->plots);
    for (uint32_t tile = 0; tile < plot->tiles; tile++)
      for (uint32_t o = 0; o < selector->rules.observers; o++)
        rank->readings[o * field->tiles + plot->first + tile] = mfab_reading(entries[tile].scores[o]);
  }
  mfab_selector_weigh(selector, rank->plots, field->plot_count);
  mfab_holds_t *holds = mfab_ledger_holds(mfab_voter_ledger(rank->voter));
  for (uint32_t producer, tile, hold; holds && mfab_holds_take_change(holds, &producer, &tile, &hold);)
    rank->holds[plot_of(rank, producer)->first + tile] = hold;
  uint64_t ignored = 0;
  mfab_list_t list = mfab_shortlist(&selector->rules, field, simulation->scratch,
                                    simulation->scratch + field->tiles, rank->shortlist, &ignored);
  simulation->records[round].last_cast = simulation->now;
  for (uint32_t i = field->plot_count; simulation->scenario.faults && i-- > 0;)
    mfab_voter_mark(rank->voter, rank->plots[i].producer, round + 1);
  cast(simulation, rank, MFAB_MOTION_ROUND, list);
}

static void hand_over(simulation_t *simulation, rank_t *rank, const mfab_decider_t *decider) {
  const mfab_decision_t *decision = &decider->decision;
  referee_check(simulation, rank, decider);
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    if (choice->home != (int)rank->id || choice->rank < 0)
      continue;
    mfab_pin_t *pin = &rank->pins[plot_of(rank, choice->producer)->first + choice->tile];
    pin->rank = (uint16_t)choice->rank;
    if (choice->reason == MFAB_REASON_SCORE)
      pin->until = decision->round + 1 + simulation->scenario.terms.pin;
    message_t *message = zeroed(0, sizeof *message);
    message->kind = TILE;
    message->home = rank->id;
    message->home_born_in = rank->born_in;
    message->assignment = mfab_voter_assignment(rank->voter, i);
    mfab_ledger_sent(mfab_voter_ledger(rank->voter), &message->assignment);
    simulation_post(simulation, rank->id, (uint32_t)choice->rank, message);
  }
}

static void end_tile(simulation_t *simulation, rank_t *home, const message_t *message) {
  const scenario_t *scenario = &simulation->scenario;
  const mfab_assignment_t *assignment = &message->assignment;
  uint64_t age = mfab_decider_rounds(mfab_voter_decider(home->voter)) - 1 - assignment->round;
  float insight = scenario->insight
                      ? scenario->insight(scenario, assignment->round, assignment->producer, assignment->tile)
                      : MFAB_NO_INSIGHT;
  home->unreported += message->kind == ANALYSED;
  mfab_ledger_ended(mfab_voter_ledger(home->voter), assignment,
                    message->kind == LOST ? MFAB_OUTCOME_LOST : MFAB_OUTCOME_RELEASED, insight,
                    scenario->rating ? scenario->rating(scenario, home->id, assignment->worker, age) : age);
}

static void hear(simulation_t *simulation, rank_t *rank, const message_t *message) {
  if (message->kind == STATE)
    require(rank->newcomer &&
            mfab_newcomer_hear(rank->newcomer, message->from, message->body, message->bytes) == MFAB_OK);
  else if (rank->voter && message->kind == KNOCK)
    mfab_voter_hear_knock(rank->voter, message->from);
  else if (rank->voter)
    require(mfab_voter_receive(rank->voter, message->from, (mfab_post_t)message->kind, message->body,
                               message->bytes) == MFAB_OK);
}

static void read_inbox(simulation_t *simulation, rank_t *rank) {
  for (message_t *next, *message = TAILQ_FIRST(&rank->inbox); message; message = next) {
    next = TAILQ_NEXT(message, link);
    const rank_t *sender = &simulation->ranks[message->from];
    if (message->due > simulation->now || message->epoch > rank->epoch ||
        (simulation->alive[sender->id] && sender->is_cut_off != rank->is_cut_off))
      continue;
    TAILQ_REMOVE(&rank->inbox, message, link);
    rank->bytes += message->bytes;
    if (message->kind == TILE) {
      TAILQ_INSERT_TAIL(&rank->tiles, message, link);
      continue;
    }
    if (message->kind > TILE)
      end_tile(simulation, rank, message);
    else if (simulation->alive[sender->id] && message->epoch >= sender->born_in)
      hear(simulation, rank, message);
    free(message);
  }
}

void simulation_return_tile(simulation_t *simulation, rank_t *worker, message_t *message, kind_t kind) {
  message->kind = kind;
  worker->held--;
  worker->analysed += kind == ANALYSED;
  simulation_post(simulation, worker->id, message->home, message);
}

static bool dawdles(simulation_t *simulation) {
  return simulation->scenario.dawdles && test_random(&simulation->random) % 4;
}

static void propose(simulation_t *simulation, rank_t *rank, const mfab_decider_t *decider) {
  const scenario_t *scenario = &simulation->scenario;
  const mfab_config_t *config = mfab_decider_config(decider, UINT64_MAX);
  note_t note = {rank->proposals, mfab_decider_rounds(decider)};
  rank->planned = note.round + 1;
  mfab_change_t *known = zeroed(roster_size(scenario), sizeof *known);
  for (uint32_t i = 0; i < roster_size(scenario); i++)
    known[i].id = i * scenario->id_step;
  for (const mfab_holding_t *holding = config->holdings; holding < config->holdings + config->producers;
       holding++)
    known[holding->producer / scenario->id_step] =
        (mfab_change_t){MFAB_CHANGE_UPDATE,
                        holding->producer,
                        holding->tiles,
                        (int32_t)holding->home,
                        {.cap = holding->terms.cap, .floor = holding->terms.floor}};
  mfab_change_t changes[SCENARIO_MOST_CHANGES];
  mfab_proposal_t proposal = {.changes = changes,
                              .change_count = scenario->plan(scenario, note.round, rank->id, known, changes),
                              .note_bytes = sizeof note,
                              .note = &note};
  free(known);
  mfab_status_t status = proposal.change_count ? mfab_voter_propose(rank->voter, &proposal) : MFAB_EMPTY;
  require(status >= 0);
  if (status != MFAB_OK)
    return;
  require(rank->proposals++ == rank->verdicts);
  rank->change_count = proposal.change_count;
  memcpy(rank->changes, changes, proposal.change_count * sizeof *changes);
}

static void send_state(simulation_t *simulation, rank_t *rank, uint32_t newcomer) {
  void *state = NULL;
  size_t bytes = 0;
  require(mfab_voter_describe(rank->voter, &state, &bytes) == MFAB_OK);
  message_t *message = zeroed(sizeof *message + bytes, 1);
  message->kind = STATE;
  message->bytes = bytes;
  memcpy(message->body, state, bytes);
  free(state);
  simulation_post(simulation, rank->id, newcomer, message);
}

static uint64_t cpu_ns(const simulation_t *simulation) {
  struct timespec now;
  require(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void take(simulation_t *simulation, rank_t *rank) {
  const mfab_decider_t *decider = mfab_voter_decider(rank->voter);
  uint64_t round = mfab_decider_rounds(decider);
  uint64_t analysed = decider->totals.ended[MFAB_ANALYSED];
  if (!mfab_voter_has_tally(rank->voter))
    return;
  uint64_t began_ns = cpu_ns(simulation);
  require(mfab_voter_take(rank->voter) == MFAB_OK);
  mfab_voter_count(rank->voter);
  if (mfab_decider_rounds(decider) > round)
    simulation->records[round].deciding_ns += cpu_ns(simulation) - began_ns;
  referee_check_count(simulation, rank, analysed);
  rank->step++;
  if (mfab_voter_newcomer(rank->voter) >= 0)
    send_state(simulation, rank, (uint32_t)mfab_voter_newcomer(rank->voter));
  if (mfab_decider_rounds(decider) > round)
    hand_over(simulation, rank, decider);
}

static void await_seat(simulation_t *simulation, rank_t *rank) {
  mfab_status_t status = mfab_newcomer_try_sit(rank->newcomer, rank->epoch, &rank->voter);
  require(status >= 0);
  if (status == MFAB_OK) {
    const mfab_decider_t *decider = mfab_voter_decider(rank->voter);
    rank->step = mfab_decider_rounds(decider);
    require(decider->digest == simulation->records[rank->step - 1].digest);
    mfab_newcomer_destroy(rank->newcomer);
    rank->newcomer = NULL;
    rank->proposals = rank->verdicts;
    lay_out_field(simulation, rank, decider->config, true);
    simulation->faults.returns++;
  } else if (simulation->now >= rank->knock_at) {
    rank->knock_at = simulation->now + KNOCK_TICKS;
    for (uint32_t peer = 0; peer < simulation->scenario.terms.ranks; peer++) {
      message_t *message = zeroed(0, sizeof *message);
      message->kind = KNOCK;
      if (peer == rank->id)
        free(message);
      else
        simulation_post(simulation, rank->id, peer, message);
    }
  }
}

static void vote(simulation_t *simulation, rank_t *rank) {
  faults_follow(simulation, rank);
  read_inbox(simulation, rank);
  if (!rank->voter) {
    await_seat(simulation, rank);
    return;
  }
  const mfab_decider_t *decider = mfab_voter_decider(rank->voter);
  const mfab_ledger_t *ledger = mfab_voter_ledger(rank->voter);
  if (!dawdles(simulation))
    take(simulation, rank);
  uint64_t round = mfab_decider_rounds(decider);
  if (simulation->scenario.plan && rank->planned <= round && !dawdles(simulation))
    propose(simulation, rank, decider);
  if (mfab_voter_has_cast(rank->voter))
    return;
  if (round < simulation->most_rounds && mfab_ledger_ready(ledger, round) &&
      simulation->now >= round * simulation->scenario.round_ticks)
    cast_round(simulation, rank, &decider->selector);
  else if (simulation->settling && decider->totals.in_flight && !mfab_ledger_open(ledger))
    cast(simulation, rank, MFAB_MOTION_SETTLE, (mfab_list_t){0});
}

static void act(simulation_t *simulation, rank_t *rank) {
  const scenario_t *scenario = &simulation->scenario;
  if (rank->in_hand && simulation->now >= rank->working_until) {
    simulation_return_tile(simulation, rank, rank->in_hand, ANALYSED);
    rank->in_hand = NULL;
  }
  if (!rank->in_hand || !scenario->deaf_at_work)
    vote(simulation, rank);
  while (!rank->in_hand && !TAILQ_EMPTY(&rank->tiles)) {
    message_t *message = TAILQ_FIRST(&rank->tiles);
    TAILQ_REMOVE(&rank->tiles, message, link);
    uint32_t work = scenario->work ? scenario->work(scenario, rank->id, message->assignment.round) : 0;
    rank->working_until = simulation->now + work;
    if (work)
      rank->in_hand = message;
    else
      simulation_return_tile(simulation, rank, message, ANALYSED);
  }
}

void simulation_kill(simulation_t *simulation, uint32_t rank, uint64_t ticks) {
  simulation->doomed = rank;
  simulation->doom_at = simulation->now + ticks + 1;
}

void simulation_run(simulation_t *simulation, uint32_t rounds) {
  uint64_t stall_at = simulation->now + STALL_TICKS;
  for (bool done = false; !done;) {
    uint32_t recorded = simulation->recorded;
    if (++simulation->now == simulation->doom_at && simulation->alive[simulation->doomed])
      faults_remove(simulation, &simulation->ranks[simulation->doomed]);
    if (simulation->scenario.faults)
      faults_strike(simulation);
    done = true;
    for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++) {
      if (simulation->alive[id] && simulation->now >= simulation->ranks[id].stopped_until)
        act(simulation, &simulation->ranks[id]);
      if (!is_seated(simulation, id))
        continue;
      const mfab_decider_t *decider = mfab_voter_decider(simulation->ranks[id].voter);
      done &= mfab_decider_rounds(decider) >= rounds && !(simulation->settling && decider->totals.in_flight);
    }
    stall_at = recorded == simulation->recorded ? stall_at : simulation->now + STALL_TICKS;
    require(simulation->now < stall_at);
  }
}

void simulation_settle(simulation_t *simulation) {
  simulation_run(simulation, simulation->most_rounds);
  simulation->settling = true;
  simulation_run(simulation, simulation->most_rounds);
}

const round_record_t *simulation_round(const simulation_t *simulation, uint32_t round) {
  return &simulation->records[round];
}

const mfab_decider_t *simulation_decider(const simulation_t *simulation) {
  uint32_t id = 0;
  while (!is_seated(simulation, id))
    id++;
  return mfab_voter_decider(simulation->ranks[id].voter);
}

const fault_counts_t *simulation_faults(const simulation_t *simulation) {
  return &simulation->faults;
}

uint64_t simulation_now(const simulation_t *simulation) {
  return simulation->now;
}

uint64_t simulation_analysed(const simulation_t *simulation, uint32_t rank) {
  return simulation->ranks[rank].analysed;
}
