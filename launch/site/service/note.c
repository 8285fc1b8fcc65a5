#include "launch/site/service/note.h"

#include <mailfab/proposal.h>
#include <mailfab/signal.h>
#include <mailfab/vision.h>

#include <string.h>

enum { TEXTS = 4 };

/* Its texts follow it, each with its zero. */
typedef struct header {
  uint32_t kind;
  uint32_t slot;
  uint32_t cap;
  uint32_t floor;
  double rate;
  uint64_t is_secret;
  uint64_t mask_stamp;
  camera_shape_t shape;
  uint32_t text_bytes[TEXTS]; /* 0 for NULL */
} header_t;

bool note_add(note_t *note, const item_t *item) {
  const mfab_source_t *source = &item->source;
  const char *texts[TEXTS] = {source->name, source->location, source->mask, source->classes};
  header_t header = {item->kind,       item->slot,   source->cap,
                     source->floor,    source->rate, source->is_secret,
                     item->mask_stamp, item->shape,  {0}};
  size_t bytes = sizeof header;
  for (int i = 0; i < TEXTS; i++) {
    header.text_bytes[i] = texts[i] ? (uint32_t)strlen(texts[i]) + 1 : 0;
    bytes += header.text_bytes[i];
  }
  if (note->length + bytes > MFAB_MAX_NOTE_BYTES)
    return false;
  char *to = mempcpy(note->bytes + note->length, &header, sizeof header);
  for (int i = 0; i < TEXTS; i++)
    to = texts[i] ? mempcpy(to, texts[i], header.text_bytes[i]) : to;
  note->length += bytes;
  return true;
}

static bool is_sound(const item_t *item) {
  const camera_shape_t *shape = &item->shape;
  if (item->kind == ITEM_LISTED)
    return item->source.name && item->source.location && item->source.rate >= 0;
  return item->kind != ITEM_SIZED || (shape->width > 0 && shape->width <= MFAB_VISION_MAX_SIDE &&
                                      shape->height > 0 && shape->height <= MFAB_VISION_MAX_SIDE);
}

static mfab_status_t refuse(void) {
  return mfab_fail(MFAB_ERR_PEER, "a rank sent a change of cameras that cannot be read");
}

mfab_status_t note_read(const char *bytes, size_t length, size_t *at, item_t *item) {
  header_t header;
  const char *texts[TEXTS];
  if (*at == length)
    return MFAB_EMPTY;
  if (length - *at < sizeof header)
    return refuse();
  memcpy(&header, bytes + *at, sizeof header);
  *at += sizeof header;
  for (int i = 0; i < TEXTS; i++) {
    size_t count = header.text_bytes[i];
    if (count > length - *at || (count > 0 && bytes[*at + count - 1] != '\0'))
      return refuse();
    texts[i] = count > 0 ? bytes + *at : NULL;
    *at += count;
  }
  if (header.kind >= ITEM_KINDS || header.slot >= MFAB_MAX_PRODUCERS)
    return refuse();
  *item = (item_t){.kind = (item_kind_t)header.kind,
                   .slot = header.slot,
                   .source = {.name = texts[0],
                              .location = texts[1],
                              .mask = texts[2],
                              .classes = texts[3],
                              .cap = header.cap,
                              .floor = header.floor,
                              .rate = header.rate,
                              .is_secret = header.is_secret != 0},
                   .mask_stamp = header.mask_stamp,
                   .shape = header.shape};
  return is_sound(item) ? MFAB_OK : refuse();
}
