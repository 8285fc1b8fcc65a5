/* Sets the rounds up on every rank or on none, and takes them down. */
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"
#include "local/error.h"
#include "local/settings.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>

enum {
  TILES_PER_NEWCOMER = 64, /* a guess, for the producers that a rank may come to have */
};

static const char creating[] = "to create its rounds";

typedef struct introduction {
  uint32_t producers;
  uint32_t listens;
} introduction_t;

/* What the ranks learn of each other. */
typedef struct census {
  uint32_t losses; /* of members, when it began */
  introduction_t *ranks;
  bool *listeners;
  mfab_holding_t *own;
  mfab_holding_t *holdings;
  size_t holding_count;
} census_t;

static mfab_status_t read_terms(const mfab_fabric_t *fabric, const mfab_rounds_options_t *given,
                                mfab_rounds_options_t *options, mfab_terms_t *terms) {
  mfab_status_t status = mfab_options_read(options, sizeof *options, given);
  if (status != MFAB_OK)
    return status;
  if (options->producer_count && !options->producers)
    return mfab_fail_null("mfab_rounds_create", "the list of producers");
  if (options->producer_count > MFAB_MAX_PRODUCERS)
    return mfab_fail(MFAB_ERR_LIMIT, "%u producers is past the limit of %d", options->producer_count,
                     MFAB_MAX_PRODUCERS);
  for (uint32_t i = 0; i < options->producer_count; i++)
    if (options->producers[i].reserved[0] | options->producers[i].reserved[1])
      return mfab_fail(MFAB_ERR_ARGUMENT, "the reserved words of producer %u are not zero",
                       options->producers[i].id);
  if (!(options->min_score >= 0 && options->min_score <= 1))
    return mfab_fail(MFAB_ERR_ARGUMENT, "min_score is %g; it runs from 0 to 1", (double)options->min_score);
  *terms = (mfab_terms_t){.ranks = (uint32_t)mfab_fabric_ranks(fabric),
                          .slots = fabric->options.focus_capacity,
                          .focus = options->focus,
                          .max_tiles = options->max_tiles ? options->max_tiles : MFAB_DEFAULT_MAX_TILES,
                          .min_score = mfab_reading(options->min_score) - 1,
                          .cap = options->cap,
                          .floor = options->floor,
                          .pin = options->pin,
                          .revisit = options->revisit,
                          .live = options->live,
                          .no_hold = options->no_hold,
                          .link_cost = mfab_seating_link_cost,
                          .bundle = options->bundle,
                          .bundle_context = options->bundle_context};
  status = mfab_terms_weigh(terms, options->observers ? options->observers : 1, options->observer_weights);
  return status == MFAB_OK ? mfab_terms_set_skills(terms, options->observer_skills) : status;
}

static void list_terms(const mfab_terms_t *terms, uint32_t ttl,
                       mfab_shared_value_t listed[MFAB_SHARED_TERMS]) {
  uint64_t weights = 0;
  for (uint32_t o = 0; o < terms->observers; o++)
    weights = mfab_scramble(weights + terms->weights[o]);
  const mfab_shared_value_t values[] = {{"focus", terms->focus},
                                        {"observers", terms->observers},
                                        {"the checksum of observer_weights", (uint32_t)weights},
                                        {"max_tiles", terms->max_tiles},
                                        {"min_score times 2^24", terms->min_score},
                                        {"cap", terms->cap},
                                        {"floor", terms->floor},
                                        {"pin", terms->pin},
                                        {"ttl", ttl},
                                        {"revisit", terms->revisit},
                                        {"live", terms->live},
                                        {"no_hold", terms->no_hold},
                                        {"whether there is a bundler", terms->bundle != NULL},
                                        {"focus_capacity", terms->slots}};
  _Static_assert(sizeof values == MFAB_SHARED_TERMS * sizeof *values, "a knock has them all");
  memcpy(listed, values, sizeof values);
}

/* A guest gets the skills with the state, so only the founders compare theirs. */
static mfab_status_t require_same_terms(mfab_group_t *group, const mfab_terms_t *terms, uint32_t ttl) {
  mfab_shared_value_t values[MFAB_SHARED_TERMS + 1];
  uint64_t skills = 0;
  for (uint32_t o = 0; o < terms->observers; o++)
    skills = mfab_scramble(skills + terms->doubts[o]);
  list_terms(terms, ttl, values);
  values[MFAB_SHARED_TERMS] = (mfab_shared_value_t){"the checksum of observer_skills", (uint32_t)skills};
  return mfab_group_require_same(group, values, MFAB_SHARED_TERMS + 1);
}

static mfab_status_t agree(mfab_group_t *group, mfab_status_t status) {
  return mfab_first_error(mfab_group_agree(group, status, creating), status);
}

static mfab_status_t gather_holdings(mfab_group_t *group, const mfab_rounds_options_t *options,
                                     census_t *census) {
  uint32_t ranks = (uint32_t)mfab_group_size(group);
  uint32_t counts[MFAB_MAX_RANKS];
  size_t total = 0;
  for (uint32_t rank = 0; rank < ranks; rank++)
    total += counts[rank] = census->ranks[rank].producers;
  census->own = calloc(options->producer_count + 1, sizeof *census->own);
  census->holdings = calloc(total + 1, sizeof *census->holdings);
  if (!census->own || !census->holdings)
    return agree(group, mfab_fail_memory("producers"));
  mfab_status_t status = agree(group, MFAB_OK);
  if (status != MFAB_OK)
    return status;
  for (uint32_t i = 0; i < options->producer_count; i++) {
    census->own[i].producer = options->producers[i].id;
    census->own[i].tiles = options->producers[i].tiles;
    if (options->producer_terms)
      census->own[i].terms = options->producer_terms[i];
  }
  status = mfab_group_allgatherv(group, census->own, counts, sizeof *census->own, census->holdings, creating);
  for (uint32_t rank = 0; status == MFAB_OK && rank < ranks; rank++)
    for (uint32_t i = 0; i < counts[rank]; i++)
      census->holdings[census->holding_count++].home = rank;
  return status;
}

static mfab_status_t take_census(mfab_group_t *group, const mfab_rounds_options_t *options,
                                 census_t *census) {
  size_t ranks = (size_t)mfab_group_size(group);
  introduction_t own = {options->producer_count, mfab_setting_flag(MFAB_SETTING_REMOTE_SIGNALS)};
  census->ranks = calloc(ranks, sizeof *census->ranks);
  census->listeners = calloc(ranks, sizeof *census->listeners);
  mfab_status_t status =
      agree(group, census->ranks && census->listeners ? MFAB_OK : mfab_fail_memory("ranks"));
  if (status == MFAB_OK)
    status = mfab_group_allgather(group, &own, sizeof own, census->ranks, creating);
  if (status != MFAB_OK)
    return status;
  for (size_t rank = 0; rank < ranks; rank++)
    census->listeners[rank] = census->ranks[rank].listens;
  return gather_holdings(group, options, census);
}

/* For a rank that may come to have `room` tiles. Observers need not fill their records. */
static uint64_t records_per_round(const mfab_rounds_options_t *options, const mfab_terms_t *terms,
                                  uint64_t room) {
  uint64_t scores = room * terms->observers;
  uint64_t producers = options->producer_count + terms->max_tiles / TILES_PER_NEWCOMER;
  return 2 * ((scores + MFAB_SIGNAL_SCORES - 1) / MFAB_SIGNAL_SCORES) + producers * terms->observers;
}

/* Those of the options that are this rank's, which for a founder are all, and then any others by id. */
static mfab_status_t create_board(mfab_rounds_t *rounds, const mfab_rounds_options_t *options) {
  const mfab_config_t *config = rounds->decider->config;
  uint32_t rank = (uint32_t)mfab_fabric_rank(rounds->fabric);
  bool is_listed[MFAB_MAX_PRODUCERS] = {false};
  uint32_t *own = malloc((config->producers + 1) * sizeof *own);
  if (!own)
    return mfab_fail_memory("the rounds");
  uint32_t count = 0;
  for (uint32_t i = 0; i < options->producer_count + config->producers; i++) {
    uint32_t id = i < options->producer_count ? options->producers[i].id
                                              : config->holdings[i - options->producer_count].producer;
    if (!mfab_config_knows(config, id) || config->home_of[id] != rank || is_listed[id])
      continue;
    is_listed[id] = true;
    own[count++] = id;
  }
  mfab_status_t status =
      mfab_board_create(rounds->fabric->device, config, own, count, rounds->signals.sources, &rounds->board);
  free(own);
  return status;
}

/* Once it has its voter. */
static mfab_status_t equip(mfab_rounds_t *rounds, const mfab_rounds_options_t *options) {
  mfab_fabric_t *fabric = rounds->fabric;
  mfab_device_t *device = fabric->device;
  rounds->decider = mfab_voter_decider(rounds->voter);
  rounds->label = options->label;
  rounds->label_context = options->label_context;
  rounds->mark = options->mark;
  rounds->mark_context = options->mark_context;
  rounds->created_ns = mfab_clock_ns();
  rounds->labels = calloc(options->label ? options->focus + 1 : 1, sizeof *rounds->labels);
  rounds->producer_figures = calloc(MFAB_MAX_PRODUCERS, sizeof *rounds->producer_figures);
  rounds->rank_figures = calloc((size_t)mfab_fabric_ranks(fabric), sizeof *rounds->rank_figures);
  if (!rounds->labels || !rounds->producer_figures || !rounds->rank_figures)
    return mfab_fail_memory("the rounds");

  mfab_ballot_link_open(&rounds->ballot_link, fabric->group, rounds->voter);
  mfab_status_t status = mfab_ballot_link_follow_membership(&rounds->ballot_link);
  if (status == MFAB_OK)
    status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &rounds->stream);
  for (uint32_t i = 0; status == MFAB_OK && i < MFAB_OPEN_ROUNDS; i++)
    status = mfab_event_create(device, &rounds->open[i].ready);
  if (status == MFAB_OK)
    status = create_board(rounds, options);
  if (status == MFAB_OK)
    status =
        mfab_handover_create(fabric, rounds->voter, rounds->decider->config->room[mfab_fabric_rank(fabric)],
                             options->ttl, rounds->stream, &rounds->handover);
  return status;
}

/* The dead rank's part of the census may have reached only some of the others. */
static mfab_status_t require_no_death(const mfab_fabric_t *fabric, uint32_t losses) {
  if (mfab_group_member_losses(fabric->group) == losses)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_PEER, "a rank died while the rounds were being created");
}

/* Collective. */
static mfab_status_t found(mfab_rounds_t *rounds, const mfab_rounds_options_t *options,
                           const mfab_terms_t *terms, const census_t *census) {
  uint32_t rank = (uint32_t)mfab_fabric_rank(rounds->fabric);
  mfab_status_t status = require_no_death(rounds->fabric, census->losses);
  if (status == MFAB_OK)
    status = mfab_config_create(terms, census->holdings, census->holding_count, &rounds->config);
  uint64_t records = records_per_round(options, terms, rounds->config ? rounds->config->room[rank] : 0);
  status = mfab_signals_open(&rounds->signals, rounds->fabric, census->listeners, records, status);
  if (status == MFAB_OK)
    status = require_no_death(rounds->fabric, census->losses);
  if (status == MFAB_OK)
    status = mfab_seating_open(rounds);
  if (status == MFAB_OK)
    status =
        mfab_voter_create(rounds->config, rank, mfab_ballot_link_send, &rounds->ballot_link, &rounds->voter);
  return status == MFAB_OK ? equip(rounds, options) : status;
}

/* The fabric has the rounds during the wait, so that they hear of its losses. */
static mfab_status_t join(mfab_rounds_t *rounds, const mfab_rounds_options_t *options,
                          const mfab_terms_t *terms) {
  uint64_t room = 0;
  for (uint32_t i = 0; i < options->producer_count; i++)
    room += options->producers[i].tiles;
  room = mfab_min(mfab_max(room, terms->max_tiles), MFAB_MAX_TILES);
  mfab_status_t status =
      mfab_signals_open_apart(&rounds->signals, rounds->fabric, records_per_round(options, terms, room));
  if (status == MFAB_OK)
    status = mfab_seating_open(rounds);
  if (status != MFAB_OK)
    return status;
  rounds->fabric->rounds = rounds;
  status = mfab_seating_await(rounds, terms);
  if (status != MFAB_OK)
    return status;
  mfab_signals_begin_at(&rounds->signals, mfab_decider_rounds(mfab_voter_decider(rounds->voter)));
  status = equip(rounds, options);
  return status < 0 ? mfab_group_abort(rounds->fabric->group, status)
                    : status; /* the others await its ballot */
}

/* Collective, unless there is no census, as for a guest. On success the fabric has the new rounds. */
static mfab_status_t build(mfab_fabric_t *fabric, const mfab_rounds_options_t *options, mfab_terms_t *terms,
                           const census_t *census) {
  mfab_scope_t scope;
  mfab_rounds_t *rounds = calloc(1, sizeof *rounds);
  if (!rounds)
    return mfab_group_abort(fabric->group, mfab_fail_memory("the rounds"));
  rounds->fabric = fabric;
  terms->link_context = rounds;
  list_terms(terms, options->ttl, rounds->seating.terms);
  mfab_status_t status = mfab_device_enter(fabric->device, &scope);
  if (status == MFAB_OK)
    status = mfab_device_leave(fabric->device, &scope,
                               census ? found(rounds, options, terms, census) : join(rounds, options, terms));
  else
    mfab_group_abort(fabric->group, status);
  if (status != MFAB_OK)
    return mfab_first_error(status, mfab_rounds_free(rounds));
  fabric->rounds = rounds;
  return MFAB_OK;
}

/* Collective, and `so_far` may be an error. */
static mfab_status_t create_together(mfab_fabric_t *fabric, const mfab_rounds_options_t *options,
                                     mfab_terms_t *terms, mfab_status_t so_far) {
  census_t census = {.losses = mfab_group_member_losses(fabric->group)};
  mfab_status_t status = agree(fabric->group, so_far);
  if (status == MFAB_OK)
    status = require_same_terms(fabric->group, terms, options->ttl);
  if (status == MFAB_OK)
    status = take_census(fabric->group, options, &census);
  if (status == MFAB_OK)
    status = agree(fabric->group, build(fabric, options, terms, &census));
  free(census.ranks);
  free(census.listeners);
  free(census.own);
  free(census.holdings);
  return status;
}

static mfab_status_t create(mfab_fabric_t *fabric, const mfab_rounds_options_t *options,
                            mfab_rounds_t **rounds) {
  if (fabric->rounds)
    return mfab_fail(MFAB_ERR_STATE, "the fabric has rounds already; destroy them first");
  mfab_rounds_options_t chosen = {0};
  mfab_terms_t terms = {0};
  mfab_status_t status = rounds ? read_terms(fabric, options, &chosen, &terms)
                                : mfab_fail_null("mfab_rounds_create", "the place for the rounds");
  if (mfab_group_describe(fabric->group, mfab_fabric_rank(fabric)).state != MFAB_MEMBER_GUEST)
    status = create_together(fabric, &chosen, &terms, status);
  else if (status == MFAB_OK)
    status = build(fabric, &chosen, &terms, NULL);
  if (status != MFAB_OK)
    return fabric->rounds ? mfab_first_error(status, mfab_rounds_free(fabric->rounds)) : status;
  *rounds = fabric->rounds;
  return MFAB_OK;
}

mfab_status_t mfab_rounds_create(mfab_fabric_t *fabric, const mfab_rounds_options_t *options,
                                 mfab_rounds_t **rounds) {
  mfab_status_t status = mfab_fabric_begin_collective(fabric, __func__);
  return status < 0 ? status : mfab_fabric_unlock(fabric, create(fabric, options, rounds));
}

static mfab_status_t free_in_scope(mfab_rounds_t *rounds) {
  mfab_device_t *device = rounds->fabric->device;
  mfab_status_t status = mfab_handover_destroy(rounds->handover);
  status = mfab_first_error(status, mfab_board_destroy(rounds->board));
  status = mfab_first_error(status, mfab_relay_close(rounds->relay));
  status = mfab_first_error(status, mfab_signals_close(&rounds->signals));
  for (uint32_t i = 0; i < MFAB_OPEN_ROUNDS; i++) {
    mfab_trace_step(&rounds->open[i].range, NULL, 0);
    status = mfab_first_error(status, mfab_event_destroy(device, rounds->open[i].ready));
  }
  return rounds->stream ? mfab_first_error(status, mfab_stream_destroy(device, rounds->stream)) : status;
}

mfab_status_t mfab_rounds_free(mfab_rounds_t *rounds) {
  mfab_fabric_t *fabric = rounds->fabric;
  mfab_ballot_link_close(&rounds->ballot_link);
  mfab_seating_close(rounds);
  fabric->rounds = NULL;
  mfab_scope_t scope;
  mfab_status_t entered = mfab_device_enter(fabric->device, &scope);
  mfab_status_t status = mfab_first_error(entered, free_in_scope(rounds));
  if (entered == MFAB_OK)
    status = mfab_device_leave(fabric->device, &scope, status);
  mfab_voter_destroy(rounds->voter);
  mfab_config_destroy(rounds->config);
  free(rounds->labels);
  free(rounds->producer_figures);
  free(rounds->rank_figures);
  free(rounds);
  mfab_callbacks_run_queued(fabric); /* for the tiles that were never sent */
  return status;
}

static mfab_status_t look_at_leavers(mfab_fabric_t *fabric, void *signals, int *straggler) {
  (void)fabric;
  *straggler = mfab_signals_straggler(signals);
  return MFAB_OK;
}

/* Afterwards no message or record of these rounds can reach the next ones. */
static mfab_status_t take_leave(mfab_rounds_t *rounds) {
  static const char destroying[] = "to destroy its rounds";
  mfab_group_t *group = rounds->fabric->group;
  mfab_status_t status = mfab_group_health(group);
  if (status == MFAB_OK)
    status = mfab_signals_leave(&rounds->signals, rounds->stream);
  if (status >= 0)
    status = mfab_fabric_wait(rounds->fabric, look_at_leavers, &rounds->signals, destroying);
  /* Until all have left, a peer may need the last tally again, if its sender has died. */
  mfab_ballot_link_close(&rounds->ballot_link);
  return status < 0 ? status : mfab_group_agree(group, MFAB_OK, destroying);
}

mfab_status_t mfab_rounds_destroy(mfab_rounds_t *rounds) {
  if (!rounds)
    return mfab_fail_null(__func__, "the rounds' handle");
  mfab_fabric_t *fabric = rounds->fabric;
  mfab_status_t status = mfab_fabric_begin_collective(fabric, __func__);
  if (status < 0)
    return status;
  /* The peers still push to a leaver's inbox, so the fabric's close frees its rounds. */
  if (mfab_voter_may_go(rounds->voter)) {
    rounds->signals.leaving = true; /* until then they call nothing of the program's */
    return mfab_fabric_unlock(fabric, MFAB_OK);
  }
  status = take_leave(rounds);
  return mfab_fabric_unlock(fabric, mfab_first_error(status, mfab_rounds_free(rounds)));
}
