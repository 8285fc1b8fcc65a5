#include "launch/site/outputs/wall.h"

#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/thumbnail.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE_STEP = 80, MOST_REGIONS = 256, MOST_OBJECTS = 100 };

#define BUDGET 0.015         /* the part of a rank's time */
#define MOST_CREDIT_S 0.04   /* so that a wall fills soon after it is opened */
#define MOST_A_ROUND_S 0.001 /* after which no more shots begin */
#define LEAST_GAP_S 0.12     /* between the shots of one camera */
#define WATCH_S 2.5
#define WATCH_AGAIN_S 1.0

/* A message has this, and then the JSON line. */
typedef struct shot_head {
  uint64_t source;
  uint64_t name_hash;
} shot_head_t;

/* On a camera's home. */
typedef struct frame_slot {
  uint32_t side;
  double side_until_s; /* the largest side that is asked for wins, while it is asked for */
  double watched_until_s;
  double shot_at_s;
  bool awaits_objects;
  uint64_t round;
  output_t shot;
} frame_slot_t;

struct wall {
  wall_options_t options;
  struct told {
    http_view_t view;
    double at_s;
  } told[HTTP_VIEWS];

  frame_slot_t *slots; /* by source */
  uint32_t slot_count;
  double watched_until_s;
  double credit_s;
  double credited_s;          /* the budget's clock, when the credit last grew */
  thumbnailer_t *thumbnailer; /* NULL in a build without a JPEG encoder */
};

static frame_slot_t *slot_of(const wall_t *wall, uint32_t source) {
  return &wall->slots[source];
}

static mfab_status_t read_watch(void *context, int from, const void *body, size_t bytes) {
  wall_t *wall = context;
  const snapshot_t *site = wall->options.site;
  const http_view_t *view = body;
  if (bytes != sizeof *view)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent a malformed view", from);
  uint32_t side =
      (uint32_t)fmin(fmax(ceil((double)view->side / SIDE_STEP), 1) * SIDE_STEP, THUMBNAIL_MOST_SIDE);
  double now = now_s();
  wall->watched_until_s = now + WATCH_S;
  for (uint32_t i = view->first; i <= view->last && i < site->source_count; i++) {
    frame_slot_t *slot = slot_of(wall, i);
    slot->watched_until_s = now + WATCH_S;
    if (side >= slot->side || now > slot->side_until_s) {
      slot->side = side;
      slot->side_until_s = now + WATCH_S;
    }
  }
  return MFAB_OK;
}

/* A shot of a camera that this rank does not know, yet or any more, is dropped. */
static mfab_status_t read_shot(void *context, int from, const void *body, size_t bytes) {
  const wall_options_t *options = &((const wall_t *)context)->options;
  const shot_head_t *head = body;
  if (bytes <= sizeof *head)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent a malformed shot", from);
  if (head->source < options->site->source_count && options->site->names[head->source] &&
      head->name_hash == options->names->each[head->source].hash)
    options->show(options->context, (uint32_t)head->source, (const char *)(head + 1), bytes - sizeof *head);
  return MFAB_OK;
}

mfab_status_t wall_open(const wall_options_t *options, wall_t **wall) {
  wall_t *made = *wall = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  uint32_t count = snapshot_capacity(options->site) + 1;
  made->options = *options;
  made->slots = calloc(count, sizeof *made->slots);
  if (!made->slots)
    return out_of_host_memory();
  made->slot_count = count;
  messenger_listen(options->messenger, MESSAGE_WATCH, read_watch, made);
  messenger_listen(options->messenger, MESSAGE_SHOT, read_shot, made);
  return jpeg_is_available() ? thumbnailer_open(options->site, options->device, &made->thumbnailer) : MFAB_OK;
}

void wall_close(wall_t *wall) {
  if (!wall)
    return;
  thumbnailer_close(wall->thumbnailer);
  for (uint32_t i = 0; i < wall->slot_count; i++)
    free(wall->slots[i].shot.text);
  free(wall->slots);
  free(wall);
}

mfab_status_t wall_watch(wall_t *wall, int place, http_view_t view) {
  const snapshot_t *site = wall->options.site;
  struct told *told = &wall->told[place];
  if (memcmp(&told->view, &view, sizeof view) == 0 && now_s() < told->at_s + WATCH_AGAIN_S)
    return MFAB_OK;
  *told = (struct told){view, now_s()};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++)
    if (!messenger_is_sending(wall->options.messenger, rank))
      status = messenger_send(wall->options.messenger, rank, MESSAGE_WATCH, &view, sizeof view);
  return status;
}

static mfab_status_t add_picture(wall_t *wall, uint32_t source, const mfab_frame_t *frame,
                                 frame_slot_t *slot) {
  image_t jpeg = {0};
  mfab_status_t status = thumbnailer_take(wall->thumbnailer, source, frame, slot->side, &jpeg);
  if (status < 0)
    return status;
  output_print(&slot->shot, ",\"jpeg\":\"");
  image_print_base64(jpeg, &slot->shot);
  output_print(&slot->shot, "\"");
  return MFAB_OK;
}

static void add_regions(uint32_t source, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                        output_t *to) {
  output_print(to, ",\"regions\":[");
  for (uint32_t i = 0, count = 0; i < decision->count && count < MOST_REGIONS; i++) {
    mfab_rect_t rect = tiles[i].rect;
    if (tiles[i].source == source)
      output_print(to, "%s[%u,%u,%u,%u,%d]", count++ ? "," : "", rect.x, rect.y, rect.width, rect.height,
                   decision->choices[i].rank);
  }
  output_print(to, "]");
}

static void add_objects(labels_t *labels, const object_t *objects, uint32_t count, output_t *to) {
  output_print(to, ",\"objects\":[");
  for (uint32_t i = 0; i < count && i < MOST_OBJECTS; i++) {
    const object_t *object = &objects[i];
    pixel_t colour = object_colour(object->id);
    output_print(to, "%s[%ld,%ld,%ld,%ld,\"#%02x%02x%02x\",\"", i ? "," : "", lrintf(object->x),
                 lrintf(object->y), lrintf(object->width), lrintf(object->height), colour.red, colour.green,
                 colour.blue);
    text_print_json(to, labels_name(labels, object->class_id));
    output_print(to, " %" PRIu64 "\"]", object->id);
  }
  output_print(to, "]");
}

/* The text is freed, so that a wall that nobody watches holds no memory. */
static mfab_status_t send_shot(wall_t *wall, frame_slot_t *slot, int writer) {
  output_t *shot = &slot->shot;
  output_print(shot, "}\n");
  mfab_status_t status = shot->out_of_memory ? MFAB_OK
                                             : messenger_send(wall->options.messenger, writer, MESSAGE_SHOT,
                                                              shot->text, shot->length);
  free(shot->text);
  shot->text = NULL;
  slot->awaits_objects = false;
  return status;
}

static mfab_status_t take_shot(wall_t *wall, uint32_t source, const mfab_decision_t *decision,
                               const mfab_tile_t *tiles, const mfab_frame_t *frame) {
  const source_facts_t *facts = &wall->options.site->sources[source];
  frame_slot_t *slot = slot_of(wall, source);
  free(slot->shot.text);
  output_stand_by(&slot->shot, "a shot");
  slot->shot_at_s = now_s();
  slot->round = decision->round;
  slot->awaits_objects = wall->options.labels;
  output_append(&slot->shot, &(shot_head_t){source, wall->options.names->each[source].hash},
                sizeof(shot_head_t));
  output_print(&slot->shot, "{\"source\":%u,\"round\":%" PRIu64 ",\"width\":%u,\"height\":%u", source,
               decision->round, facts->width, facts->height);
  add_regions(source, decision, tiles, &slot->shot);
  return wall->thumbnailer ? add_picture(wall, source, frame, slot) : MFAB_OK;
}

/* The watched camera with a frame whose last shot is the oldest. False if none is due. */
static bool choose_source(const wall_t *wall, uint64_t round, const mfab_frame_t *frames, uint32_t *source) {
  const snapshot_t *site = wall->options.site;
  double now = now_s();
  double oldest_s = now - LEAST_GAP_S;
  bool found = false;
  for (uint32_t i = 0; i < site->source_count; i++, frames++) {
    const frame_slot_t *slot = slot_of(wall, i);
    bool is_busy = slot->awaits_objects && round <= slot->round + FINDINGS_MOST_LAG;
    if (!frames->data || !site->names[i] || is_busy || now > slot->watched_until_s ||
        slot->shot_at_s >= oldest_s)
      continue;
    oldest_s = slot->shot_at_s;
    *source = i;
    found = true;
  }
  return found;
}

/* A lossless run goes as fast as its thread gets a core, so its budget is a part of that thread's time. */
static bool has_credit(wall_t *wall) {
  double clock_s = wall->options.site->live ? now_s() : thread_time_s();
  wall->credit_s = fmin(wall->credit_s + BUDGET * (clock_s - wall->credited_s), MOST_CREDIT_S);
  wall->credited_s = clock_s;
  return wall->credit_s > 0;
}

mfab_status_t wall_add_decision(wall_t *wall, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                                const mfab_frame_t *frames, int writer) {
  uint32_t source = 0;
  if (now_s() > wall->watched_until_s || !choose_source(wall, decision->round, frames, &source) ||
      !has_credit(wall))
    return MFAB_OK;
  double start_s = thread_time_s();
  double spent_s = 0;
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && spent_s < fmin(wall->credit_s, MOST_A_ROUND_S) &&
         !messenger_is_sending(wall->options.messenger, writer) &&
         choose_source(wall, decision->round, frames, &source)) {
    status = take_shot(wall, source, decision, tiles, &frames[source]);
    if (status >= 0 && !wall->options.labels)
      status = send_shot(wall, slot_of(wall, source), writer);
    spent_s = thread_time_s() - start_s;
  }
  wall->credit_s -= spent_s;
  return status;
}

mfab_status_t wall_add_findings(wall_t *wall, const findings_t *findings, int writer) {
  mfab_status_t status = MFAB_OK;
  size_t first = 0;
  for (uint32_t i = 0; status >= 0 && i < findings->frame_count; i++) {
    const found_frame_t *frame = &findings->frames[i];
    frame_slot_t *slot = slot_of(wall, frame->source);
    if (slot->awaits_objects && slot->round == findings->round) {
      double start_s = thread_time_s();
      add_objects(wall->options.labels, findings->objects + first, frame->objects, &slot->shot);
      status = send_shot(wall, slot, writer);
      wall->credit_s -= thread_time_s() - start_s;
    }
    first += frame->objects;
  }
  return status;
}

void wall_follow_change(wall_t *wall) {
  const wall_options_t *options = &wall->options;
  for (uint32_t i = 0; i < options->site->source_count; i++)
    if (options->names->each[i].text && !source_names_still_hold(options->names, options->site, i))
      options->show(options->context, i, "", 0);
}
