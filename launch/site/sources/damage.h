/* Counts a stream's lost and damaged frames. Several witnesses see the same fault, so each keeps its own
 * count and the highest stands. A gap in the timestamps, or a packet that gives no frame, is a loss only near
 * another sign of one, since sound videos may have an uneven rate or a packet for each field. */
#ifndef MFAB_VIDEO_DAMAGE_H
#define MFAB_VIDEO_DAMAGE_H

#include <stdbool.h>
#include <stdint.h>

/* Starts as zeros. */
typedef struct damage {
  uint64_t fruitless_packets; /* lost, since the decoder gave no frame for them */
  uint64_t skipped_numbers;   /* lost, by the codec's own numbering */
  uint64_t flagged_frames;    /* damaged, as the decoder marked them */
  uint64_t faulty_packets;    /* damaged, since the decoder complained of them */
  uint64_t corrupt_packets;   /* damaged, as the container marked them */

  uint64_t lost_in_gaps;
  uint64_t packets;
  double last_time_s;
  bool has_time;
  double usual_step_s;
  bool last_was_gap;
  uint64_t gap_frames; /* of the latest gap, until a sign confirms it */
  uint64_t gap_at;     /* these two count packets from 1 */
  uint64_t sign_at;
  uint64_t awaited; /* bit i: the packet i before the latest has given no frame yet */
  bool has_frame;
} damage_t;

/* `time_s` is NAN for a packet with no timestamp. */
void damage_note_packet(damage_t *damage, double time_s);
/* Something other than the timestamps shows a fault near the latest packet. */
void damage_note_sign(damage_t *damage);

/* The packet of this number, from 0, has given a frame. */
void damage_note_frame(damage_t *damage, int64_t packet);
void damage_note_end(damage_t *damage);

uint64_t damage_lost_frames(const damage_t *damage);
uint64_t damage_damaged_frames(const damage_t *damage);

#endif
