/* The note of a reconfigure motion: what the ranks of a service tell each other about its cameras. */
#ifndef MAILFAB_SERVICE_NOTE_H
#define MAILFAB_SERVICE_NOTE_H

#include <mailfab/site.h>

typedef enum item_kind {
  ITEM_LISTED,   /* from the writer: the slot has this camera, with these settings */
  ITEM_UNLISTED, /* from the writer: its camera is to go. In a run, from a new home that cannot play it */
  ITEM_SIZED,    /* from the home, with the camera's producer */
  ITEM_VACATED,  /* from the home, once the camera has gone */
  ITEM_KINDS
} item_kind_t;

typedef struct camera_shape {
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator;
  uint32_t rate_denominator;
  uint64_t tiles;
  uint64_t records;
  uint64_t next_frame;
  uint64_t origin;  /* the number of a recording's first frame */
  uint32_t edition; /* of the camera, and its moves, when it was opened */
  uint32_t moves;
  uint32_t is_recording; /* these two are as in its facts */
  uint32_t is_fixed;
} camera_shape_t;

typedef struct item {
  item_kind_t kind;
  uint32_t slot;
  mfab_source_t source; /* of ITEM_LISTED */
  uint64_t mask_stamp;  /* the same; it changes with the mask's file */
  camera_shape_t shape; /* of ITEM_SIZED */
} item_t;

typedef struct note {
  char *bytes; /* room for MFAB_MAX_NOTE_BYTES */
  size_t length;
} note_t;

/* False, and nothing is added, if the note has no room for it. */
bool note_add(note_t *note, const item_t *item);

/* Reads the item at `*at`, and moves past it. Its texts lie in `bytes`. MFAB_EMPTY at the end. */
mfab_status_t note_read(const char *bytes, size_t length, size_t *at, item_t *item);

#endif
