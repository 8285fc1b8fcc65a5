#include "launch/site/outputs/overlay.h"
#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/site/outputs/encoder.h"
#include "launch/site/outputs/mosaic.h"

#include <stdlib.h>
#include <string.h>

enum { USUAL_RATE = 25, MOST_LIVE_RATE = 60 };
#define MOST_LAG_SECONDS 1.0

/* A message has one of these for each source, then the cell of each that is SHOWN, and then its round. */
enum { UNCHANGED, SHOWN, ABSENT };

typedef struct strip {
  struct strip *next;
  uint64_t round;
  uint8_t message[];
} strip_t;

typedef struct home {
  strip_t *oldest;
  strip_t *newest;
  uint32_t waiting;
  bool has_sent_all;
} home_t;

/* A round's pictures of this rank's sources. */
typedef struct sheet {
  bool waits; /* to be sent */
  uint64_t round;
  uint8_t *states;
  pixel_t *cells;
} sheet_t;

struct overlay {
  const snapshot_t *site;
  messenger_t *messenger;
  shrinker_t *shrinker;
  mosaic_t mosaic;
  video_format_t format;
  double rate;

  sheet_t sheets[FINDINGS_MOST_LAG + 1];
  uint32_t sheet_count;
  double *drawn_s; /* by source */
  uint8_t *message;

  int writer;
  bool has_ended;     /* on this rank, as the writer */
  encoder_t *encoder; /* null but on the writer, from its start until the end or an error */
  home_t *homes;
  uint8_t *whole;
  bool *lit;  /* for each source: its cell has not been dimmed */
  bool fresh; /* `whole` has a picture that no frame has had */
  double next_frame_at;
  double complete_s; /* when no home was last awaited */
};

static void dim(overlay_t *overlay, uint32_t source) {
  if (overlay->lit[source])
    mosaic_dim(&overlay->mosaic, overlay->whole, source);
  overlay->lit[source] = false;
}

/* Without a message, the home is lost. */
static void apply(overlay_t *overlay, int from, const uint8_t *message) {
  const snapshot_t *site = overlay->site;
  size_t cell = site->source_count;
  for (uint32_t source = 0; source < site->source_count; source++) {
    if (message ? message[source] == ABSENT : site->homes[source].rank == from) {
      dim(overlay, source);
    } else if (message && message[source] == SHOWN) {
      mosaic_place(&overlay->mosaic, overlay->whole, source, message + cell);
      cell += overlay->mosaic.cell_bytes;
      overlay->fresh = overlay->lit[source] = true;
    }
  }
}

static mfab_status_t read_message(void *context, int from, const void *body, size_t bytes) {
  overlay_t *overlay = context;
  const uint8_t *message = body;
  size_t count = overlay->site->source_count;
  size_t expected = count + sizeof(uint64_t);
  for (size_t i = 0; i < count && i < bytes; i++)
    expected += message[i] == SHOWN ? overlay->mosaic.cell_bytes : 0;
  if (bytes != expected)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent malformed pictures", from);
  if (overlay->site->live)
    apply(overlay, from, message);
  if (overlay->has_ended || overlay->site->live)
    return MFAB_OK;
  home_t *home = &overlay->homes[from];
  strip_t *strip = malloc(sizeof *strip + bytes);
  if (!strip)
    return out_of_host_memory();
  strip->next = NULL;
  memcpy(&strip->round, message + bytes - sizeof strip->round, sizeof strip->round);
  memcpy(strip->message, message, bytes);
  if (home->waiting > 0)
    home->newest->next = strip;
  else
    home->oldest = strip;
  home->waiting++;
  home->has_sent_all = false; /* a rank may come back */
  home->newest = strip;
  return MFAB_OK;
}

static void drop_oldest(home_t *home) {
  strip_t *strip = home->oldest;
  home->oldest = strip->next;
  home->waiting--;
  free(strip);
}

/* That of the fastest source. */
static void choose_rate(overlay_t *overlay) {
  const snapshot_t *site = overlay->site;
  video_format_t *format = &overlay->format;
  for (const source_facts_t *facts = site->sources; facts < site->sources + site->source_count; facts++) {
    if (facts->rate_denominator > 0 && facts->rate_numerator > overlay->rate * facts->rate_denominator) {
      overlay->rate = (double)facts->rate_numerator / facts->rate_denominator;
      format->rate_numerator = facts->rate_numerator;
      format->rate_denominator = facts->rate_denominator;
    }
  }
  if (overlay->rate == 0 || (site->live && overlay->rate > MOST_LIVE_RATE)) {
    overlay->rate = format->rate_numerator = overlay->rate == 0 ? USUAL_RATE : MOST_LIVE_RATE;
    format->rate_denominator = 1;
  }
}

mfab_status_t overlay_open(const snapshot_t *site, const char *path, messenger_t *messenger,
                           shrinker_t *shrinker, overlay_t **overlay) {
  overlay_t *made = *overlay = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  mosaic_t mosaic = mosaic_plan(site);
  size_t count = site->source_count;
  *made = (overlay_t){site,
                      messenger,
                      shrinker,
                      mosaic,
                      {path, mosaic.width, mosaic.height, .rate_denominator = 1},
                      .sheet_count = site->detector.name ? FINDINGS_MOST_LAG + 1 : 1,
                      .drawn_s = calloc(count + 1, sizeof *made->drawn_s),
                      .message = malloc(count * (1 + mosaic.cell_bytes) + sizeof(uint64_t)),
                      .writer = site->writer};
  choose_rate(made);
  if (!made->drawn_s || !made->message)
    return out_of_host_memory();
  for (sheet_t *sheet = made->sheets; sheet < made->sheets + made->sheet_count; sheet++) {
    sheet->states = malloc(count + 1);
    sheet->cells = calloc(count * mosaic.cell_width * mosaic.cell_height + 1, sizeof *sheet->cells);
    if (!sheet->states || !sheet->cells)
      return out_of_host_memory();
  }
  if (site->rank != site->writer && !site->survives)
    return MFAB_OK;
  made->homes = calloc((size_t)site->ranks, sizeof *made->homes);
  made->whole = malloc(mosaic.bytes);
  made->lit = calloc(site->source_count, sizeof *made->lit);
  if (!made->homes || !made->whole || !made->lit)
    return out_of_host_memory();
  mosaic_clear(&mosaic, made->whole);
  messenger_listen(messenger, MESSAGE_OVERLAY, read_message, made);
  return site->rank == site->writer ? encoder_try(&made->format) : MFAB_OK;
}

/* Closes the encoder if `status` is an error. */
static mfab_status_t check(overlay_t *overlay, mfab_status_t status) {
  if (status < 0)
    overlay_give_up(overlay);
  return status;
}

void overlay_give_up(overlay_t *overlay) {
  encoder_close(overlay->encoder);
  overlay->encoder = NULL;
  overlay->has_ended = true;
}

void overlay_follow(overlay_t *overlay, int writer) {
  overlay->writer = writer;
}

mfab_status_t overlay_start(overlay_t *overlay, const char *path) {
  video_format_t format = overlay->format;
  format.path = path;
  overlay->complete_s = now_s();
  return check(overlay, encoder_open(&format, snapshot_output_timeout_s(overlay->site), &overlay->encoder));
}

void overlay_close(overlay_t *overlay) {
  if (!overlay)
    return;
  encoder_close(overlay->encoder);
  for (int rank = 0; overlay->homes && rank < overlay->site->ranks; rank++)
    while (overlay->homes[rank].oldest)
      drop_oldest(&overlay->homes[rank]);
  free(overlay->homes);
  free(overlay->whole);
  free(overlay->lit);
  for (uint32_t i = 0; i < overlay->sheet_count; i++) {
    free(overlay->sheets[i].states);
    free(overlay->sheets[i].cells);
  }
  free(overlay->drawn_s);
  free(overlay->message);
  free(overlay);
}

static pixel_t *cell_of(const overlay_t *overlay, const sheet_t *sheet, uint32_t source) {
  return sheet->cells + (size_t)source * overlay->mosaic.cell_width * overlay->mosaic.cell_height;
}

static picture_t view_of(const overlay_t *overlay, const sheet_t *sheet, uint32_t source) {
  return mosaic_view(&overlay->mosaic, cell_of(overlay, sheet, source), &overlay->site->sources[source]);
}

static uint8_t state_of(overlay_t *overlay, uint32_t source, const mfab_frame_t *frame) {
  const snapshot_t *site = overlay->site;
  double *drawn_s = &overlay->drawn_s[source];
  if (!snapshot_is_home(site, source))
    return UNCHANGED;
  if (!site->live)
    return frame->data ? SHOWN : ABSENT;
  if (!frame->data)
    return site->sources[source].health == HEALTH_OK ? UNCHANGED : ABSENT;
  if (now_s() - *drawn_s < 0.5 / overlay->rate) /* no frame of the overlay would show it */
    return UNCHANGED;
  *drawn_s = now_s();
  return SHOWN;
}

static bool shows(const sheet_t *sheet, uint32_t source) {
  return sheet->states[source] == SHOWN;
}

/* After a death any rank may get a source. */
static int count_homes(const snapshot_t *site) {
  return site->source_count < (uint32_t)site->ranks && !site->survives ? (int)site->source_count
                                                                       : site->ranks;
}

static mfab_status_t send_sheet(overlay_t *overlay, sheet_t *sheet) {
  const snapshot_t *site = overlay->site;
  size_t bytes = site->source_count;
  memcpy(overlay->message, sheet->states, bytes);
  for (uint32_t source = 0; source < site->source_count; source++) {
    if (!shows(sheet, source))
      continue;
    picture_t view = view_of(overlay, sheet, source);
    if (site->source_count > 1)
      mosaic_draw_source_number(&view, source);
    mosaic_convert(&overlay->mosaic, cell_of(overlay, sheet, source), overlay->message + bytes);
    bytes += overlay->mosaic.cell_bytes;
  }
  sheet->waits = false;
  memcpy(overlay->message + bytes, &sheet->round, sizeof sheet->round);
  return messenger_send(overlay->messenger, overlay->writer, MESSAGE_OVERLAY, overlay->message,
                        bytes + sizeof sheet->round);
}

/* A message goes even after an error, since the writer waits for it. */
mfab_status_t overlay_draw(overlay_t *overlay, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                           const mfab_frame_t *frames) {
  const snapshot_t *site = overlay->site;
  if (site->rank >= count_homes(site) ||
      (site->live && messenger_is_sending(overlay->messenger, overlay->writer)))
    return MFAB_OK;
  sheet_t *sheet = &overlay->sheets[decision->round % overlay->sheet_count];
  /* A sheet still waits only if the detector has failed. */
  mfab_status_t status = sheet->waits ? send_sheet(overlay, sheet) : MFAB_OK;
  sheet->waits = true;
  sheet->round = decision->round;
  for (uint32_t source = 0; source < site->source_count; source++) {
    picture_t view = view_of(overlay, sheet, source);
    sheet->states[source] = state_of(overlay, source, status < 0 ? &(mfab_frame_t){0} : &frames[source]);
    if (shows(sheet, source))
      status = shrinker_take(overlay->shrinker, source, &frames[source], &view);
  }
  for (uint32_t i = decision->count; i-- > 0;) { /* the best on top */
    uint32_t source = tiles[i].source;
    if (!shows(sheet, source))
      continue;
    picture_t view = view_of(overlay, sheet, source);
    if (site->detector.name)
      mosaic_draw_region(&view, &site->sources[source], tiles[i].rect, decision->choices[i].rank);
    else
      mosaic_draw_tile(&view, &site->sources[source], tiles[i].rect, decision->choices[i].rank);
  }
  mfab_status_t sent = site->detector.name ? MFAB_OK : send_sheet(overlay, sheet);
  return sent < 0 ? sent : status;
}

mfab_status_t overlay_draw_objects(overlay_t *overlay, const findings_t *findings, labels_t *labels) {
  sheet_t *sheet = &overlay->sheets[findings->round % overlay->sheet_count];
  if (!sheet->waits || sheet->round != findings->round)
    return MFAB_OK;
  size_t first = 0;
  for (uint32_t i = 0; i < findings->frame_count; i++) {
    const found_frame_t *frame = &findings->frames[i];
    picture_t view = view_of(overlay, sheet, frame->source);
    for (size_t at = first; shows(sheet, frame->source) && at < first + frame->objects; at++) {
      const object_t *object = &findings->objects[at];
      mosaic_draw_object(&view, &overlay->site->sources[frame->source], object,
                         labels_name(labels, object->class_id));
    }
    first += frame->objects;
  }
  return send_sheet(overlay, sheet);
}

void overlay_expect_no_more(overlay_t *overlay, int rank) {
  if (overlay->homes)
    overlay->homes[rank].has_sent_all = true;
}

/* Applies the writer's oldest round, once every home that lives has sent it or a later one. After a
 * take-over, some of its parts went to the last writer. */
static mfab_status_t join_round(overlay_t *overlay) {
  const snapshot_t *site = overlay->site;
  const strip_t *own = overlay->homes[site->rank].oldest;
  uint64_t round = own ? own->round : 0;
  for (int rank = 0; own && rank < count_homes(site); rank++) {
    home_t *home = &overlay->homes[rank];
    while (home->oldest && home->oldest->round < round)
      drop_oldest(home);
    if (home->oldest || home->has_sent_all || mfab_fabric_is_lost(site->fabric, rank))
      continue;
    if (now_s() - overlay->complete_s < site->device_info.timeout_s)
      return MFAB_EMPTY;
    return mfab_fail(MFAB_ERR_TIMEOUT,
                     "timed out after %g s waiting for rank %d to send its part of the overlay",
                     site->device_info.timeout_s, rank);
  }
  overlay->complete_s = now_s();
  if (!own)
    return MFAB_EMPTY;
  for (int rank = 0; rank < count_homes(site); rank++) {
    home_t *home = &overlay->homes[rank];
    if (home->oldest && home->oldest->round > round)
      continue;
    apply(overlay, rank, home->oldest ? home->oldest->message : NULL);
    if (home->oldest)
      drop_oldest(home);
  }
  return MFAB_OK;
}

static void encode_whole(overlay_t *overlay) {
  encoder_give(overlay->encoder, overlay->whole);
  overlay->fresh = false;
}

/* An encoder that lags misses frames. */
static bool is_due(overlay_t *overlay, double seconds) {
  const snapshot_t *site = overlay->site;
  if (overlay->next_frame_at == 0 ? !overlay->fresh : seconds < overlay->next_frame_at)
    return false;
  bool restarts = overlay->next_frame_at == 0 || seconds - overlay->next_frame_at > MOST_LAG_SECONDS;
  overlay->next_frame_at = (restarts ? seconds : overlay->next_frame_at) + 1 / overlay->rate;
  for (int rank = 0; rank < count_homes(site); rank++)
    if (mfab_fabric_is_lost(site->fabric, rank))
      apply(overlay, rank, NULL);
  return true;
}

/* Gives the encoder, which is free, the oldest round that has a new picture. MFAB_EMPTY if none has come. */
static mfab_status_t encode_round(overlay_t *overlay) {
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK && !overlay->fresh)
    status = join_round(overlay);
  if (status != MFAB_OK)
    return status;
  encode_whole(overlay);
  return MFAB_OK;
}

mfab_status_t overlay_step(overlay_t *overlay, double seconds) {
  if (!overlay->encoder)
    return MFAB_OK;
  mfab_status_t status = encoder_poll(overlay->encoder);
  if (status == MFAB_FULL)
    overlay->complete_s = now_s();
  else if (status == MFAB_OK && !overlay->site->live)
    status = encode_round(overlay);
  else if (status == MFAB_OK && is_due(overlay, seconds))
    encode_whole(overlay);
  return check(overlay, status < 0 ? status : MFAB_OK);
}

uint32_t overlay_backlog(const overlay_t *overlay) {
  const snapshot_t *site = overlay->site;
  uint32_t rounds = overlay->encoder ? overlay->homes[site->rank].waiting : 0;
  for (int rank = 0; rounds > 0 && site->detector.name && rank < count_homes(site); rank++)
    if (overlay->homes[rank].waiting < rounds && !mfab_fabric_is_lost(site->fabric, rank))
      rounds = overlay->homes[rank].waiting;
  return rounds;
}

mfab_status_t overlay_finish(overlay_t *overlay) {
  if (!overlay->encoder)
    return MFAB_OK;
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK) {
    status = encoder_wait(overlay->encoder);
    overlay->complete_s = now_s(); /* no more will come, so no home is waited for */
    if (status == MFAB_OK)
      status = encode_round(overlay);
  }
  if (status >= 0)
    status = encoder_finish(overlay->encoder);
  overlay_give_up(overlay);
  return status;
}
