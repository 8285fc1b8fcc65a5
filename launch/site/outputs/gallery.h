/* For the report: a picture of each source with its objects, and a map of where its chosen tiles lay. Its
 * memory is fixed by the number of sources. */
#ifndef MAILFAB_OUTPUTS_GALLERY_H
#define MAILFAB_OUTPUTS_GALLERY_H

#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/images.h"
#include "launch/site/outputs/totals.h"

enum { GALLERY_MOST_SOURCES = 256, HEAT_MOST_SIDE = 128 };

typedef struct heat {
  uint32_t width; /* of the frame */
  uint32_t height;
  uint32_t cell; /* its side, in the frame's pixels */
  uint32_t columns;
  uint32_t rows;
  /* Differences along both axes of the area chosen in each cell, with two more columns and rows. So a tile
   * costs the same, whatever its size. */
  int64_t *steps;
} heat_t;

/* One block, which ranks send to each other. The objects are followed by a JPEG. */
typedef struct still {
  uint64_t round;
  uint32_t source;
  uint32_t object_count;
  uint64_t jpeg_bytes;
  object_t objects[];
} still_t;

typedef struct panel {
  heat_t heat;
  still_t *still;         /* NULL until its home has had a frame */
  uint64_t frames_before; /* that the camera had given when it came, or changed its size */
  uint64_t frames_seen;
  uint64_t next_picture; /* the frame from which it is due */
} panel_t;

typedef struct gallery {
  const snapshot_t *site;
  messenger_t *messenger;
  shrinker_t *shrinker;
  panel_t *panels;
  uint32_t count;
  uint32_t picture_side;
  bool takes_pictures;
} gallery_t;

/* Close it after an error too. */
mfab_status_t gallery_open(gallery_t *gallery, const snapshot_t *site, messenger_t *messenger,
                           shrinker_t *shrinker);
void gallery_close(gallery_t *gallery);
/* Starts anew the panels of cameras that have come, gone or changed their size. The totals are added up. */
mfab_status_t gallery_follow_change(gallery_t *gallery, const totals_t *totals);

void gallery_add_tiles(gallery_t *gallery, const mfab_tile_t *tiles, uint32_t count);
/* Ever more rarely, takes new pictures of this rank's sources, and sends them. */
mfab_status_t gallery_add_frames(gallery_t *gallery, uint64_t round, const mfab_frame_t *frames, int writer);
/* Adds the objects to the pictures of that round, and sends those again. */
mfab_status_t gallery_add_findings(gallery_t *gallery, const findings_t *findings, int writer);
/* For a writer that has taken over. */
mfab_status_t gallery_send_again(const gallery_t *gallery, int writer);

static inline image_t still_jpeg(const still_t *still) {
  return (image_t){(uint8_t *)(still->objects + still->object_count), still->jpeg_bytes};
}

/* For each cell of the source's map, how often a frame had that place chosen. Crops that overlap count twice.
 */
void gallery_shares(const gallery_t *gallery, uint32_t source, uint64_t frames, float *shares);

#endif
