#include "launch/site/detection.h"

#include "launch/gpu.h"
#include "launch/now.h"
#include "launch/site/config/source_list.h"
#include "launch/site/detect/home.h"
#include "launch/site/detect/passes.h"
#include "launch/site/detect/skyline.h"
#include "launch/site/detect/view.h"

#include <stdlib.h>

_Static_assert((int)MOST_PICTURE_REGIONS <= (int)PACK_MOST_PIECES, "a plan's pictures can be packed");
_Static_assert((int)DETECT_LAG <= (int)FINDINGS_MOST_LAG, "the outputs keep a frame until its objects come");
_Static_assert(DETECT_LAG > MFAB_OPEN_ROUNDS, "a round is decided before it is waited for");

#define IDS_A_HOME 10000000000U /* a new home cannot know the last id that the old one gave */
#define OUTAGE_S 2.0 /* between the frames of a live source, beyond what their numbers account for */

/* A source's own time, which unlike the arrival of its frames is free of the network's jitter. */
typedef struct source_clock {
  uint64_t frame;
  double time_s;
  double arrived_s;
} source_clock_t;

struct detection {
  runner_t *runner;
  classes_t classes;
  classes_t **classes_of; /* by source: those, or its own */
  agenda_t agenda;
  home_t *home;
  passes_t *passes;

  /* The observers' signals stay on this rank. Only the regions that it makes of them go to the rounds. */
  mfab_pbm_t *signals;
  uint64_t signal_capacity;
  mfab_subscription_t *subscription;
  mfab_signal_t *heard; /* pinned */

  source_clock_t *clocks; /* by source, as the frames are */
  home_frame_t *frames;
  double waiting_since_s; /* for a peer; 0 while there is no such wait */
};

static mfab_status_t require_same_picture(site_t *site, const mfab_model_t *model) {
  extent_t mine = {model->width, model->height};
  extent_t *all = calloc((size_t)site->ranks, sizeof *all);
  if (!all)
    return mfab_fabric_abort(site->fabric, out_of_host_memory());
  mfab_status_t status = mfab_fabric_allgather(site->fabric, &mine, sizeof mine, all);
  const extent_t *first = &all[site->writer];
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++)
    if (all[rank].width > 0 && first->width > 0 &&
        (all[rank].width != first->width || all[rank].height != first->height))
      status = mfab_fail(MFAB_ERR_ARGUMENT,
                         "the ranks' detectors differ: rank %d's takes %u x %u, and rank %d's %u x %u",
                         site->writer, first->width, first->height, rank, all[rank].width, all[rank].height);
  free(all);
  return status;
}

static mfab_status_t open_model(site_t *site) {
  const mfab_site_options_t *options = &site->options;
  detection_t *made = site->detection = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  runner_options_t runner = {options->detector, options->plug_in, site->device, options->passes,
                             options->focus};
  mfab_status_t status = gpu_use(site->device);
  if (status >= 0)
    status = runner_open(&runner, &made->runner);
  return status < 0 ? status : classes_read(options->classes, runner_model(made->runner), &made->classes);
}

mfab_status_t detection_open(site_t *site) {
  mfab_status_t status = site_agree(site, open_model(site));
  return status < 0 || site->is_guest ? status : require_same_picture(site, detection_model(site));
}

/* A device that fails here fails the fabric's close too, which reports it. */
static void close_signals(site_t *site) {
  detection_t *detection = site->detection;
  if (detection->signals)
    (void)mfab_pbm_destroy(detection->signals);
  (void)mfab_memory_free(site->device, MFAB_MEMORY_PINNED, detection->heard);
  detection->signals = NULL;
  detection->heard = NULL;
}

/* The mailbox is empty between rounds. */
mfab_status_t detection_fit_signals(site_t *site) {
  detection_t *detection = site->detection;
  mfab_pbm_options_t options = {.size = sizeof options, .capacity = 1};
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < site->observed_count; i++) {
    mfab_camera_info_t info = {.size = sizeof info};
    status = mfab_vision_get_camera(site->vision, site->observed[i], &info);
    options.capacity += info.records;
  }
  if (status < 0 || options.capacity <= detection->signal_capacity)
    return status;
  close_signals(site);
  detection->signal_capacity = options.capacity;
  status = mfab_pbm_create(site->device, &options, &detection->signals);
  if (status >= 0)
    status = mfab_pbm_subscribe(detection->signals, MFAB_DELIVERY_RELIABLE, &detection->subscription,
                                site->signal_stream);
  if (status < 0)
    return status;
  return mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, options.capacity * sizeof *detection->heard,
                           (void **)&detection->heard);
}

void detection_begin_at(site_t *site, uint64_t round) {
  site->detection->agenda.rounds = round;
  home_begin_at(site->detection->home, round);
  passes_begin_at(site->detection->passes, round);
}

standing_t *detection_standing(site_t *site, uint32_t source) {
  return &site->detection->agenda.standings[source];
}

static void forget_classes(detection_t *detection, uint32_t source) {
  if (detection->classes_of[source] != &detection->classes)
    free(detection->classes_of[source]);
  detection->classes_of[source] = &detection->classes;
}

mfab_status_t detection_follow_settings(site_t *site, uint32_t source) {
  detection_t *detection = site->detection;
  const mfab_source_t *given = &site->cameras[source].source;
  detection->agenda.standings[source].floor = given->floor > 0 ? given->floor : site->options.floor;
  forget_classes(detection, source);
  if (!given->classes)
    return MFAB_OK;
  classes_t *own = malloc(sizeof *own);
  if (!own)
    return out_of_host_memory();
  detection->classes_of[source] = own;
  return source_blame(given, source, classes_read(given->classes, detection_model(site), own));
}

void detection_follow_size(site_t *site, uint32_t source, uint64_t next_frame) {
  agenda_t *agenda = &site->detection->agenda;
  agenda->frames[source] = (extent_t){site->facts[source].width, site->facts[source].height};
  agenda->standings[source] = (standing_t){.frame = next_frame, .floor = agenda->standings[source].floor};
}

mfab_status_t detection_add_camera(site_t *site, uint32_t source) {
  const source_info_t *info = reader_info(site->feeds[source].reader);
  site->detection->clocks[source] = (source_clock_t){.frame = site->cameras[source].next_frame};
  return home_add_camera(site->detection->home, source, (extent_t){info->width, info->height},
                         (uint64_t)site->homes[source].moves * IDS_A_HOME);
}

void detection_remove_camera(site_t *site, uint32_t source) {
  home_remove_camera(site->detection->home, source);
}

places_t *detection_places(site_t *site, uint32_t source) {
  return home_places(site->detection->home, source);
}

mfab_status_t detection_renew_map(site_t *site, uint64_t round) {
  home_frame_t *frames = site->detection->frames;
  uint32_t count = 0;
  mfab_status_t status =
      mfab_rounds_get_producers(site->rounds, round, site->producers, site->capacity, &count);
  for (uint32_t i = 0; i < site->capacity; i++)
    frames[i].first_score = NOT_IN_MAP;
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    if (site->producers[i].home == site->rank)
      frames[site->producers[i].id].first_score = site->producers[i].first;
  return status < 0 ? status : MFAB_OK;
}

/* A run has all its sources from the start, in the order of their numbers. */
static mfab_status_t enter_sources(site_t *site) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; i < site->capacity; i++)
    site->detection->frames[i].first_score = NOT_IN_MAP;
  for (uint32_t i = 0; status >= 0 && i < site->camera_count; i++) {
    status = detection_follow_settings(site, i);
    detection_follow_size(site, i, 0);
  }
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    status = detection_add_camera(site, site->own[own]);
    site->detection->frames[site->own[own]].first_score = own * MOST_VIEW_REGIONS;
  }
  return status;
}

mfab_status_t detection_prepare(site_t *site) {
  detection_t *detection = site->detection;
  const mfab_site_options_t *options = &site->options;
  const mfab_model_t *model = detection_model(site);
  detection->clocks = calloc(site->capacity, sizeof *detection->clocks);
  detection->frames = calloc(site->capacity, sizeof *detection->frames);
  detection->classes_of = calloc(site->capacity, sizeof(classes_t *));
  if (!detection->clocks || !detection->frames || !detection->classes_of)
    return out_of_host_memory();
  mfab_status_t status = agenda_init(&detection->agenda, (extent_t){model->width, model->height},
                                     options->passes, options->focus, site->capacity);
  if (status < 0)
    return status;
  home_options_t home = {site->fabric,  site->messenger,  &detection->agenda,
                         options->tile, options->weights, options->confidence};
  passes_options_t passes = {site->fabric, site->messenger, detection->runner, &detection->agenda,
                             (const classes_t *const *)detection->classes_of};
  status = home_open(&home, &detection->home);
  if (status >= 0)
    status = passes_open(&passes, &detection->passes);
  if (status >= 0)
    status = enter_sources(site);
  return status < 0 ? status : detection_fit_signals(site);
}

void detection_close(site_t *site) {
  detection_t *detection = site->detection;
  if (!detection)
    return;
  runner_close(detection->runner);
  passes_close(detection->passes);
  home_close(detection->home);
  agenda_free(&detection->agenda);
  close_signals(site);
  for (uint32_t i = 0; detection->classes_of && i < site->capacity; i++)
    forget_classes(detection, i);
  free((void *)detection->classes_of);
  free(detection->clocks);
  free(detection->frames);
  free(detection);
}

const mfab_model_t *detection_model(const site_t *site) {
  return runner_model(site->detection->runner);
}

/* The rounds are lossless in a live run too: there the readers drop frames when the detector is too slow, so
 * that each frame that is reported has had its looks. Tracks do the work of holds. */
void detection_shape_rounds(const site_t *site, mfab_rounds_options_t *rounds, mfab_producer_t *producers) {
  for (uint32_t own = 0; own < site->own_count; own++)
    producers[own].tiles = MOST_VIEW_REGIONS;
  *rounds = (mfab_rounds_options_t){.size = sizeof *rounds,
                                    .producers = producers,
                                    .producer_count = site->own_count,
                                    .focus = rounds->focus,
                                    .cap = rounds->cap,
                                    .floor = rounds->floor,
                                    .no_hold = true,
                                    .label = home_label,
                                    .label_context = site->detection->home,
                                    .bundle = agenda_bundle,
                                    .bundle_context = &site->detection->agenda,
                                    .producer_terms = rounds->producer_terms,
                                    .max_tiles = rounds->max_tiles,
                                    .mark = rounds->mark,
                                    .mark_context = rounds->mark_context};
}

/* Gives the outputs the objects of the rounds before `end`, as far as their boxes have come. */
static mfab_status_t finish_rounds(site_t *site, uint64_t end) {
  home_t *home = site->detection->home;
  while (home_rounds(home) < end) {
    if (home_awaited(home) >= 0)
      return MFAB_EMPTY;
    findings_t findings;
    mfab_status_t status = home_finish(home, &findings);
    if (status < 0)
      return status;
    site_stop_on_error(site, losses_notice(site));
    site_stop_on_error(site, outputs_on_findings(site_outputs(site), &findings));
    site->detection->waiting_since_s = 0;
  }
  return MFAB_OK;
}

/* The runner has the deadline of this rank's own detector. */
static mfab_status_t keep_waiting(site_t *site, int rank, const char *step) {
  double *since_s = &site->detection->waiting_since_s;
  *since_s = rank < 0 || rank == site->rank ? 0 : *since_s > 0 ? *since_s : now_s();
  if (*since_s == 0 || now_s() < *since_s + site->device_info.timeout_s)
    return MFAB_EMPTY;
  return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for rank %d %s",
                   site->device_info.timeout_s, rank, step);
}

static mfab_status_t await_rounds(site_t *site, uint64_t end) {
  detection_t *detection = site->detection;
  mfab_status_t status = finish_rounds(site, end);
  if (status == MFAB_OK && passes_rounds(detection->passes) >= end)
    return MFAB_OK;
  if (status < 0)
    return status;
  int sender = passes_awaited(detection->passes);
  if (sender >= 0 || status == MFAB_OK)
    return keep_waiting(site, sender, "to send its regions");
  return keep_waiting(site, home_awaited(detection->home), "to return its boxes");
}

mfab_status_t detection_await(site_t *site, uint64_t round) {
  mfab_status_t status = await_rounds(site, round < DETECT_LAG ? 0 : round - DETECT_LAG + 1);
  if (status == MFAB_OK)
    site->detection->waiting_since_s = 0;
  return status;
}

static home_frame_t describe_frame(site_t *site, uint32_t source, uint64_t round) {
  const source_facts_t *facts = &site->facts[source];
  source_clock_t *clock = &site->detection->clocks[source];
  read_frame_t frame = site->cameras[source].taken[round % MFAB_OPEN_ROUNDS];
  double interval_s = source_interval_s(facts->rate_numerator, facts->rate_denominator);
  double step_s = (double)(frame.number - clock->frame) * interval_s;
  if (site->options.live && clock->arrived_s > 0 && frame.arrived_s - clock->arrived_s > step_s + OUTAGE_S)
    step_s = frame.arrived_s - clock->arrived_s;
  *clock = (source_clock_t){frame.number, clock->time_s + step_s, frame.arrived_s};
  return (home_frame_t){
      .present = true,
      .facts = {.source = source,
                .frame = frame.number,
                .time = site->options.live ? frame.arrived_s : (double)frame.number * interval_s,
                .arrived_s = frame.arrived_s},
      .time_s = clock->time_s};
}

static mfab_status_t observe(site_t *site, uint64_t round, uint64_t *heard) {
  detection_t *detection = site->detection;
  uint64_t records = 0;
  mfab_status_t status = cameras_observe(site, round, detection->signals, &records);
  if (status >= 0 && records > 0)
    status =
        mfab_pbm_try_pop_bulk(detection->subscription, detection->heard, records, heard, site->signal_stream);
  if (status >= 0 && *heard != records)
    return mfab_fail(MFAB_ERR_STATE, "the observers' signals did not all arrive");
  return status;
}

mfab_status_t detection_close_round(site_t *site, uint64_t round, bool has_frames, uint32_t flags) {
  detection_t *detection = site->detection;
  uint64_t heard = 0;
  mfab_status_t status = has_frames ? observe(site, round, &heard) : MFAB_OK;
  if (status < 0)
    return status;
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    home_frame_t frame =
        site_frames(site, round)[source].data ? describe_frame(site, source, round) : (home_frame_t){0};
    frame.first_score = detection->frames[source].first_score;
    detection->frames[source] = frame;
  }
  const float *scores = home_offer(detection->home, detection->frames, detection->heard, heard);
  return mfab_round_close_scores(site->rounds, scores, flags, site->signal_stream);
}

void detection_adopt(site_t *site, const mfab_decision_t *decision, mfab_tile_t *tiles) {
  const plan_t *plan = agenda_adopt(&site->detection->agenda, decision);
  for (uint32_t i = 0; i < plan->count; i++) {
    const piece_t *piece = &plan->pieces[i];
    tiles[i] = (mfab_tile_t){.frame = piece->frame, .source = piece->source, .rect = piece->region.rect};
  }
}

mfab_rect_t detection_place(const site_t *site, const mfab_decision_t *decision, uint32_t choice) {
  return agenda_plan(&site->detection->agenda, decision->round)->pieces[choice].place;
}

/* A run that is not live finishes a round only when a later one needs it, so that timing changes nothing. */
mfab_status_t detection_step(site_t *site) {
  detection_t *detection = site->detection;
  first_error_t trouble = {0};
  mfab_status_t worked = passes_step(detection->passes, site_outputs(site), &trouble);
  if (worked < 0)
    return worked;
  site_stop_on_error(site, first_error_raise(&trouble));
  mfab_status_t status = messenger_push(site->messenger);
  if (status >= 0)
    site_stop_on_error(site, messenger_receive(site->messenger));
  if (status >= 0 && site->options.live)
    status = finish_rounds(site, detection->agenda.rounds);
  return status < 0 ? status : worked;
}

mfab_status_t detection_drain(site_t *site) {
  mfab_status_t status = await_rounds(site, site->detection->agenda.rounds);
  for (int rank = 0; status == MFAB_OK && rank < site->ranks; rank++)
    if (messenger_is_sending(site->messenger, rank))
      status = keep_waiting(site, rank, "to take its boxes");
  uint32_t unseen = status == MFAB_OK && !site->stopping && !site->interrupted
                        ? home_count_unseen(site->detection->home)
                        : 0;
  if (unseen > 0)
    site_warn(site,
              "the detector saw nothing of %u of the sources of rank %d; a still picture needs a pass of its "
              "own, so raise --passes",
              unseen, site->rank);
  return status;
}

work_totals_t detection_totals(const site_t *site) {
  return passes_totals(site->detection->passes);
}
