#include "launch/site/outputs/event_log.h"

#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/site/outputs/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A detector misses an object now and then, so it has left only after this long. */
#define ABSENCE_S 1.0

typedef struct visitor {
  object_t object; /* as last seen */
  uint64_t frame;
  double time;
} visitor_t;

/* What was last told of a camera. */
typedef struct stage {
  const char *health;  /* NULL until it is known */
  visitor_t *visitors; /* by id */
  uint32_t count;
  double heard_s; /* the second of the run at which it last had a frame */
} stage_t;

mfab_status_t event_log_open(event_log_t *log) {
  const snapshot_t *site = log->totals->site;
  output_stand_by(&log->text, "an event");
  log->stages = calloc((size_t)snapshot_capacity(site) + 1, sizeof *log->stages);
  log->rank_healths = calloc((size_t)site->ranks, sizeof *log->rank_healths);
  if (!log->stages || !log->rank_healths)
    return out_of_host_memory();
  for (int rank = 0; rank < site->ranks; rank++)
    log->rank_healths[rank] = "ok";
  return MFAB_OK;
}

void event_log_close(event_log_t *log) {
  for (uint32_t i = 0; log->stages && i < snapshot_capacity(log->totals->site); i++)
    free(log->stages[i].visitors);
  free(log->stages);
  free((void *)log->rank_healths);
  free(log->text.text);
}

static recent_event_t *begin(event_log_t *log, const char *kind, const char *state, double time) {
  recent_event_t *recent = &log->recent[log->count++ % RECENT_EVENTS];
  *recent = (recent_event_t){.time = now_since_1970_s(), .state = state};
  log->text.length = 0;
  log->text.out_of_memory = false;
  output_print(&log->text, "event: %s\ndata: {\"event\":\"%s\",\"time\":%.3f", kind, kind, time);
  return recent;
}

static void add_text(event_log_t *log, const char *key, const char *text) {
  output_print(&log->text, ",\"%s\":\"", key);
  text_print_json(&log->text, text);
  output_print(&log->text, "\"");
}

static void finish(event_log_t *log) {
  output_print(&log->text, "}\n\n");
  if (!log->text.out_of_memory)
    log->tell(log->context, log->text.text, log->text.length);
}

static void tell_object(event_log_t *log, const char *kind, uint32_t source, const visitor_t *visitor) {
  const object_t *object = &visitor->object;
  const char *name = source_name(log->totals->names, source);
  const char *label = labels_name(log->totals->tally->labels, object->class_id);
  recent_event_t *recent = begin(log, kind, kind, visitor->time);
  (void)snprintf(recent->subject, sizeof recent->subject, "%.64s %" PRIu64, label, object->id);
  (void)snprintf(recent->place, sizeof recent->place, "%s", name);
  output_print(&log->text, ",\"source\":%u", source);
  add_text(log, "name", name);
  output_print(&log->text, ",\"frame\":%" PRIu64 ",\"id\":%" PRIu64 ",\"class\":%u", visitor->frame,
               object->id, object->class_id);
  add_text(log, "label", label);
  output_print(&log->text, ",\"confidence\":%.3f,\"x\":%.1f,\"y\":%.1f,\"w\":%.1f,\"h\":%.1f",
               object->confidence, object->x, object->y, object->width, object->height);
  finish(log);
}

static void replace_visitors(event_log_t *log, stage_t *stage, visitor_t *visitors, uint32_t count) {
  free(stage->visitors);
  log->objects += count - stage->count;
  stage->visitors = visitors;
  stage->count = count;
}

/* Merges two lists that are both by id. Without memory, the frame is passed over. */
static void add_frame(event_log_t *log, const found_frame_t *frame, const object_t *objects) {
  stage_t *stage = &log->stages[frame->source];
  stage->heard_s = log->totals->seconds;
  size_t most = (size_t)stage->count + frame->objects;
  visitor_t *merged = most > 0 ? malloc(most * sizeof *merged) : NULL;
  if (!merged)
    return;
  uint32_t count = 0;
  for (uint32_t old = 0, seen = 0; old < stage->count || seen < frame->objects;) {
    if (seen == frame->objects || (old < stage->count && stage->visitors[old].object.id < objects[seen].id)) {
      const visitor_t *absent = &stage->visitors[old++];
      if (fabs(frame->time - absent->time) < ABSENCE_S)
        merged[count++] = *absent;
      else
        tell_object(log, "left", frame->source, absent);
      continue;
    }
    merged[count] = (visitor_t){objects[seen++], frame->frame, frame->time};
    if (old < stage->count && stage->visitors[old].object.id == merged[count].object.id)
      old++;
    else
      tell_object(log, "appeared", frame->source, &merged[count]);
    count++;
  }
  replace_visitors(log, stage, merged, count);
}

void event_log_add_round(event_log_t *log, const parcel_t *round) {
  const snapshot_t *site = log->totals->site;
  const object_t *objects = parcel_objects(round);
  for (const found_frame_t *frame = round->frames; frame < round->frames + round->frame_count; frame++) {
    if (frame->source < site->source_count && site->names[frame->source])
      add_frame(log, frame, objects);
    objects += frame->objects;
  }
}

static void clear_stage(event_log_t *log, uint32_t source) {
  stage_t *stage = &log->stages[source];
  for (uint32_t i = 0; i < stage->count; i++)
    tell_object(log, "left", source, &stage->visitors[i]);
  replace_visitors(log, stage, NULL, 0);
}

static void add_healths(event_log_t *log, const char *health, const char *before) {
  add_text(log, "health", health);
  if (before)
    add_text(log, "was", before);
  else
    output_print(&log->text, ",\"was\":null");
}

static void tell_camera(event_log_t *log, uint32_t source, const char *health) {
  stage_t *stage = &log->stages[source];
  const char *name = source_name(log->totals->names, source);
  recent_event_t *recent = begin(log, "camera", health, now_since_1970_s());
  (void)snprintf(recent->subject, sizeof recent->subject, "%s", name);
  output_print(&log->text, ",\"source\":%u", source);
  add_text(log, "name", name);
  add_healths(log, health, stage->health);
  finish(log);
  stage->health = health;
}

static void review_rank(event_log_t *log, int rank) {
  const char *health = totals_rank_health(log->totals, rank);
  if (strcmp(health, log->rank_healths[rank]) == 0)
    return;
  recent_event_t *recent = begin(log, "rank", health, now_since_1970_s());
  (void)snprintf(recent->subject, sizeof recent->subject, "rank %d", rank);
  output_print(&log->text, ",\"rank\":%d", rank);
  add_healths(log, health, log->rank_healths[rank]);
  finish(log);
  log->rank_healths[rank] = health;
}

void event_log_review(event_log_t *log) {
  const totals_t *totals = log->totals;
  for (int rank = 0; rank < totals->site->ranks; rank++)
    review_rank(log, rank);
  for (uint32_t at = 0; at < totals->present_count; at++) {
    uint32_t source = totals->present[at];
    const stage_t *stage = &log->stages[source];
    const char *health = totals_health(totals, source);
    if (!totals_source_is_heard(totals, source) && !totals_source_is_lost(totals, source))
      continue;
    if (totals->final || (strcmp(health, "ok") != 0 && totals->seconds > stage->heard_s + ABSENCE_S))
      clear_stage(log, source);
    if (!stage->health || strcmp(health, stage->health) != 0)
      tell_camera(log, source, health);
  }
}

void event_log_follow_change(event_log_t *log) {
  const snapshot_t *site = log->totals->site;
  for (uint32_t i = 0; i < site->source_count; i++) {
    if (source_names_still_hold(log->totals->names, site, i))
      continue;
    clear_stage(log, i);
    if (log->stages[i].health)
      tell_camera(log, i, "removed");
    log->stages[i].health = NULL;
  }
}
