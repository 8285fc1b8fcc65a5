#include "launch/site/outputs/parcel.h"

#include <stdlib.h>
#include <string.h>

typedef struct frame_place {
  const found_frame_t *frame;
  const object_t *objects;
} frame_place_t;

static int by_id(const void *first, const void *second) {
  const object_t *a = first;
  const object_t *b = second;
  return (a->id > b->id) - (a->id < b->id);
}

static int by_source(const void *first, const void *second) {
  uint32_t a = ((const frame_place_t *)first)->frame->source;
  uint32_t b = ((const frame_place_t *)second)->frame->source;
  return (a > b) - (a < b);
}

static parcel_t *make_parcel(const parcel_t *head) {
  parcel_t *parcel = malloc(parcel_bytes(head));
  if (parcel)
    *parcel = *head;
  return parcel;
}

parcel_t *parcel_pack(const findings_t *findings) {
  parcel_t head = {.round = findings->round, .frame_count = findings->frame_count};
  for (uint32_t i = 0; i < head.frame_count; i++)
    head.object_count += findings->frames[i].objects;
  parcel_t *parcel = make_parcel(&head);
  if (!parcel)
    return NULL;
  object_t *objects = (object_t *)parcel_objects(parcel);
  if (head.object_count > 0)
    memcpy(objects, findings->objects, head.object_count * sizeof *objects);
  for (uint32_t i = 0; i < head.frame_count; i++) {
    parcel->frames[i] = findings->frames[i];
    qsort(objects, parcel->frames[i].objects, sizeof *objects, by_id);
    objects += parcel->frames[i].objects;
  }
  return parcel;
}

static void list_frames(const parcel_t *const *parts, size_t count, frame_place_t *places) {
  for (size_t part = 0; part < count; part++) {
    const object_t *objects = parcel_objects(parts[part]);
    for (uint32_t i = 0; i < parts[part]->frame_count; i++) {
      *places++ = (frame_place_t){&parts[part]->frames[i], objects};
      objects += parts[part]->frames[i].objects;
    }
  }
}

parcel_t *parcel_join(uint64_t round, const parcel_t *const *parts, size_t count) {
  parcel_t head = {.round = round};
  for (size_t part = 0; part < count; part++) {
    head.frame_count += parts[part]->frame_count;
    head.object_count += parts[part]->object_count;
  }
  frame_place_t *places = calloc((size_t)head.frame_count + 1, sizeof *places);
  parcel_t *parcel = places ? make_parcel(&head) : NULL;
  if (parcel) {
    list_frames(parts, count, places);
    qsort(places, head.frame_count, sizeof *places, by_source);
    object_t *objects = (object_t *)parcel_objects(parcel);
    for (uint32_t i = 0; i < head.frame_count; i++) {
      parcel->frames[i] = *places[i].frame;
      objects = mempcpy(objects, places[i].objects, parcel->frames[i].objects * sizeof *objects);
    }
  }
  free(places);
  return parcel;
}

static bool is_sound(const void *body, size_t bytes, uint32_t source_count) {
  const parcel_t *parcel = body;
  if (bytes < sizeof *parcel || bytes != parcel_bytes(parcel))
    return false;
  uint64_t objects = 0;
  for (uint32_t i = 0; i < parcel->frame_count; i++) {
    if (parcel->frames[i].source >= source_count)
      return false;
    objects += parcel->frames[i].objects;
  }
  for (uint32_t i = 0; i < parcel->object_count; i++)
    if (parcel_objects(parcel)[i].class_id >= MFAB_MAX_CLASSES)
      return false;
  return objects == parcel->object_count;
}

mfab_status_t parcel_check(const void *body, size_t bytes, int from, uint32_t source_count) {
  return is_sound(body, bytes, source_count)
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_PEER, "rank %d sent malformed detections", from);
}
