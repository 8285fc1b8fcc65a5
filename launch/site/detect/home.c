#include "launch/site/detect/home.h"

#include "launch/first_error.h"
#include "launch/site/detect/answer.h"
#include "launch/site/detect/view.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum reply { REPLY_NONE, REPLY_SEEN, REPLY_UNSEEN } reply_t;

/* What the home keeps of a round until it is finished. */
typedef struct page {
  home_frame_t *frames; /* by source, as the evidence is */
  evidence_t *evidence;
  float *scores; /* pinned */
  region_t *regions;
  uint8_t *replies; /* by rank */
  sighting_t *sightings;
  uint32_t sighting_count;
} page_t;

struct home {
  home_options_t options;
  uint32_t rank;
  uint32_t ranks;
  uint32_t cameras; /* up to the last that was ever added */
  view_t *views;
  blob_finder_t finder;
  size_t most_cells; /* that it takes */
  page_t pages[DETECT_LAG];
  uint64_t offered; /* rounds */
  uint64_t finished;

  const piece_t **looks;
  found_frame_t *found;
  object_t *objects;
  size_t object_capacity;
};

static size_t most_sightings(const home_t *home) {
  return (size_t)home->options.agenda->passes * MFAB_MAX_BOXES;
}

static mfab_status_t read_answer(void *context, int from, const void *body, size_t bytes) {
  home_t *home = context;
  const answer_t *answer = body;
  if (bytes < sizeof *answer || bytes != sizeof *answer + answer->count * sizeof *answer->sightings ||
      answer->round >= home->offered)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent boxes that belong to no round", from);
  if (answer->round < home->finished) /* its sender has died, and the round has gone on without it */
    return MFAB_OK;
  page_t *page = &home->pages[answer->round % DETECT_LAG];
  if (page->replies[from] != REPLY_NONE ||
      page->sighting_count + (size_t)answer->count > most_sightings(home))
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent too many boxes for round %" PRIu64, from, answer->round);
  page->replies[from] = answer->seen ? REPLY_SEEN : REPLY_UNSEEN;
  memcpy(page->sightings + page->sighting_count, answer->sightings,
         answer->count * sizeof *answer->sightings);
  page->sighting_count += answer->count;
  return MFAB_OK;
}

static mfab_status_t open_page(const home_t *home, size_t cameras, page_t *page) {
  *page = (page_t){.frames = calloc(cameras, sizeof *page->frames),
                   .evidence = calloc(cameras, sizeof *page->evidence),
                   .regions = calloc(cameras * MOST_VIEW_REGIONS, sizeof *page->regions),
                   .replies = calloc(home->ranks, sizeof *page->replies),
                   .sightings = calloc(most_sightings(home), sizeof *page->sightings)};
  if (!page->frames || !page->evidence || !page->regions || !page->replies || !page->sightings)
    return out_of_host_memory();
  return mfab_memory_alloc(mfab_fabric_device(home->options.fabric), MFAB_MEMORY_PINNED,
                           cameras * MOST_VIEW_REGIONS * sizeof *page->scores, (void **)&page->scores);
}

mfab_status_t home_open(const home_options_t *options, home_t **home) {
  const agenda_t *agenda = options->agenda;
  uint32_t rank = (uint32_t)mfab_fabric_rank(options->fabric);
  uint32_t ranks = (uint32_t)mfab_fabric_ranks(options->fabric);
  uint32_t cameras = agenda->source_count;
  home_t *made = *home = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (home_t){.options = *options,
                   .rank = rank,
                   .ranks = ranks,
                   .views = calloc(cameras + 1, sizeof *made->views),
                   .looks = calloc(agenda->most_pieces + 1, sizeof(const piece_t *)),
                   .found = calloc(cameras + 1, sizeof *made->found)};
  if (!made->views || !made->looks || !made->found)
    return out_of_host_memory();
  mfab_status_t status = MFAB_OK;
  for (page_t *page = made->pages; status >= 0 && page < made->pages + DETECT_LAG; page++)
    status = open_page(made, cameras + 1, page);
  messenger_listen(options->messenger, MESSAGE_BOXES, read_answer, made);
  return status;
}

void home_begin_at(home_t *home, uint64_t round) {
  home->offered = home->finished = round;
}

/* The old finder stays until there is a new one, since the other cameras need it. */
static mfab_status_t fit_finder(home_t *home, size_t cells) {
  blob_finder_t finder = {0};
  mfab_status_t status = cells > home->most_cells ? blob_finder_init(&finder, cells) : MFAB_EMPTY;
  blob_finder_free(status == MFAB_OK ? &home->finder : &finder);
  if (status != MFAB_OK)
    return status < 0 ? status : MFAB_OK;
  home->finder = finder;
  home->most_cells = cells;
  return MFAB_OK;
}

mfab_status_t home_add_camera(home_t *home, uint32_t source, extent_t frame, uint64_t spent_ids) {
  view_t *view = &home->views[source];
  grid_t grid = grid_over(frame.width, frame.height, home->options.cell);
  uint64_t last_id = view->tracks.last_id > spent_ids ? view->tracks.last_id : spent_ids;
  home->cameras = source < home->cameras ? home->cameras : source + 1;
  mfab_status_t status = view_init(view, frame, home->options.agenda->picture, home->options.confidence);
  view->tracks.last_id = last_id;
  for (page_t *page = home->pages; status >= 0 && page < home->pages + DETECT_LAG; page++) {
    page->evidence[source] = (evidence_t){grid, calloc(grid_squares(grid), 1)};
    status = page->evidence[source].cells ? MFAB_OK : out_of_host_memory();
  }
  return status < 0 ? status : fit_finder(home, grid_squares(grid));
}

void home_remove_camera(home_t *home, uint32_t source) {
  view_t *view = &home->views[source];
  view_free(view);
  *view = (view_t){.tracks.last_id = view->tracks.last_id};
  for (page_t *page = home->pages; page < home->pages + DETECT_LAG; page++) {
    free(page->evidence[source].cells);
    page->evidence[source].cells = NULL;
  }
}

places_t *home_places(home_t *home, uint32_t source) {
  return &home->views[source].places;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void home_close(home_t *home) {
  if (!home)
    return;
  for (uint32_t camera = 0; camera < home->cameras; camera++)
    home_remove_camera(home, camera);
  for (page_t *page = home->pages; page < home->pages + DETECT_LAG; page++) {
    (void)mfab_memory_free(mfab_fabric_device(home->options.fabric), MFAB_MEMORY_PINNED, page->scores);
    free(page->frames);
    free(page->evidence);
    free(page->regions);
    free(page->replies);
    free(page->sightings);
  }
  blob_finder_free(&home->finder);
  free(home->views);
  free((void *)home->looks);
  free(home->found);
  free(home->objects);
  free(home);
}

const float *home_offer(home_t *home, const home_frame_t *frames, const mfab_signal_t *signals,
                        uint64_t signal_count) {
  uint64_t round = home->offered++;
  page_t *page = &home->pages[round % DETECT_LAG];
  memset(page->replies, REPLY_NONE, home->ranks);
  page->sighting_count = 0;
  for (const mfab_signal_t *signal = signals; signal < signals + signal_count; signal++)
    evidence_hear(&page->evidence[signal->producer], signal, home->options.weights);
  for (uint32_t camera = 0; camera < home->options.agenda->source_count; camera++) {
    region_t *regions = page->regions + (size_t)camera * MOST_VIEW_REGIONS;
    page->frames[camera] = frames[camera];
    if (frames[camera].first_score == NOT_IN_MAP)
      continue;
    float *scores = page->scores + frames[camera].first_score;
    moment_t moment = {round, frames[camera].time_s, &page->evidence[camera], home->options.agenda->passes};
    uint32_t count =
        frames[camera].present ? view_offer(&home->views[camera], &moment, &home->finder, regions) : 0;
    for (uint32_t i = 0; i < MOST_VIEW_REGIONS; i++)
      scores[i] = i < count ? region_score(&regions[i]) : MFAB_NO_SCORE;
  }
  return page->scores;
}

uint64_t home_label(void *context, uint32_t source, uint32_t tile, uint64_t round) {
  const home_t *home = context;
  const page_t *page = &home->pages[round % DETECT_LAG];
  return region_label(&page->regions[(size_t)source * MOST_VIEW_REGIONS + tile],
                      page->frames[source].facts.frame);
}

uint64_t home_rounds(const home_t *home) {
  return home->finished;
}

int home_awaited(const home_t *home) {
  const plan_t *plan = agenda_plan(home->options.agenda, home->finished);
  const page_t *page = &home->pages[home->finished % DETECT_LAG];
  for (const piece_t *piece = plan->pieces; piece < plan->pieces + plan->count; piece++)
    if (piece->home == (int)home->rank && piece->worker >= 0 && page->replies[piece->worker] == REPLY_NONE &&
        messenger_has_kept(home->options.messenger, piece->worker, plan->round))
      return piece->worker;
  return -1;
}

static int by_source(const void *first, const void *second) {
  const piece_t *a = *(const piece_t *const *)first;
  const piece_t *b = *(const piece_t *const *)second;
  return a->source != b->source ? (a->source < b->source ? -1 : 1) : a < b ? -1 : 1;
}

static uint32_t list_looks(home_t *home, const page_t *page) {
  const plan_t *plan = agenda_plan(home->options.agenda, home->finished);
  uint32_t count = 0;
  for (const piece_t *piece = plan->pieces; piece < plan->pieces + plan->count; piece++)
    if (piece->home == (int)home->rank && piece->worker >= 0 && page->replies[piece->worker] == REPLY_SEEN)
      home->looks[count++] = piece;
  qsort((void *)home->looks, count, sizeof(const piece_t *), by_source);
  return count;
}

static mfab_status_t make_room(home_t *home, size_t objects) {
  if (home->objects && objects <= home->object_capacity)
    return MFAB_OK;
  object_t *grown = realloc(home->objects, (2 * objects + 1) * sizeof *grown);
  if (!grown)
    return out_of_host_memory();
  home->objects = grown;
  home->object_capacity = 2 * objects + 1;
  return MFAB_OK;
}

mfab_status_t home_finish(home_t *home, findings_t *findings) {
  page_t *page = &home->pages[home->finished % DETECT_LAG];
  const piece_t **look = home->looks;
  const piece_t **looks_end = look + list_looks(home, page);
  const sighting_t *sighting = page->sightings;
  const sighting_t *sightings_end = sighting + sightings_merge(page->sightings, page->sighting_count, true);
  size_t objects = 0;
  uint32_t frames = 0;
  for (uint32_t camera = 0; camera < home->cameras; camera++) {
    view_t *view = &home->views[camera];
    outcome_t outcome = {.time_s = page->frames[camera].time_s,
                         .frame = {0, 0, (float)view->frame.width, (float)view->frame.height},
                         .evidence = &page->evidence[camera],
                         .looks = look,
                         .sightings = sighting};
    for (; look < looks_end && (*look)->source == camera; look++)
      outcome.look_count++;
    for (; sighting < sightings_end && sighting->source == camera; sighting++)
      outcome.sighting_count++;
    if (!page->frames[camera].present)
      continue;
    mfab_status_t status = view_learn(view, &outcome);
    if (status >= 0)
      status = make_room(home, objects + view->tracks.count);
    if (status < 0)
      return status;
    home->found[frames] = page->frames[camera].facts;
    home->found[frames].objects = tracks_report(&view->tracks, outcome.frame, home->objects + objects);
    objects += home->found[frames++].objects;
  }
  *findings = (findings_t){home->finished++, home->found, frames, home->objects};
  return MFAB_OK;
}

uint32_t home_count_unseen(const home_t *home) {
  uint32_t unseen = 0;
  for (uint32_t camera = 0; camera < home->cameras; camera++)
    unseen += home->views[camera].frames > 0 && home->views[camera].looks == 0;
  return unseen;
}
