/* The objects of one round as one block of memory, which ranks send to each other: those of one home, or
 * those of all. The head is followed by the frames, by source, and then by their objects, by id in each
 * frame. */
#ifndef MAILFAB_OUTPUTS_PARCEL_H
#define MAILFAB_OUTPUTS_PARCEL_H

#include "launch/site/outputs/findings.h"

typedef struct parcel {
  uint64_t round;
  uint64_t file_bytes; /* from the writer: the length of --detections, with this round's lines */
  double written_s;    /* from the writer: when it had the round, since 1970 */
  uint32_t frame_count;
  uint32_t object_count;
  found_frame_t frames[];
} parcel_t;

static inline const object_t *parcel_objects(const parcel_t *parcel) {
  return (const object_t *)(parcel->frames + parcel->frame_count);
}

static inline size_t parcel_bytes(const parcel_t *parcel) {
  return sizeof *parcel + parcel->frame_count * sizeof(found_frame_t) +
         parcel->object_count * sizeof(object_t);
}

/* The caller frees the parcels of the next two. NULL without memory. */
parcel_t *parcel_pack(const findings_t *findings);
parcel_t *parcel_join(uint64_t round, const parcel_t *const *parts, size_t count);

/* Refuses a message that is not a whole parcel, or whose sources or classes do not exist. */
mfab_status_t parcel_check(const void *body, size_t bytes, int from, uint32_t source_count);

#endif
