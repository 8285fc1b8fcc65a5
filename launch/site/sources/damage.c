#include "damage.h"

#include <math.h>

enum {
  NEAR_PACKETS = 20, /* a decoder with many threads complains this much later */
  LATEST_FRAME = 40, /* and gives a packet's frame within this many more packets */
};
#define MOST_GAP_S 60.0 /* a longer step is a clock that was set */

static uint64_t larger(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

static void confirm_gap(damage_t *damage) {
  if (damage->sign_at == 0 || damage->sign_at + NEAR_PACKETS < damage->gap_at ||
      damage->gap_at + NEAR_PACKETS < damage->sign_at)
    return;
  damage->lost_in_gaps += damage->gap_frames;
  damage->gap_frames = 0;
}

/* Gives up on the oldest packet that is awaited, and makes room for a new one. */
static void age_packets(damage_t *damage, uint64_t latest) {
  bool is_fruitless = damage->has_frame && damage->awaited >> LATEST_FRAME & 1;
  bool is_near_sign = damage->sign_at > 0 && damage->sign_at + NEAR_PACKETS + LATEST_FRAME >= latest;
  damage->fruitless_packets += is_fruitless && is_near_sign;
  damage->awaited <<= 1;
}

void damage_note_packet(damage_t *damage, double time_s) {
  double step_s = damage->has_time ? time_s - damage->last_time_s : NAN;
  age_packets(damage, damage->packets++);
  damage->awaited |= 1;
  damage->has_time = !isnan(time_s);
  damage->last_time_s = time_s;
  if (!(step_s > 0 && step_s < MOST_GAP_S))
    return;
  double steps = damage->usual_step_s > 0 ? round(step_s / damage->usual_step_s) : 1;
  bool is_gap = steps > 1 && !damage->last_was_gap; /* two in a row are a new rate */
  damage->last_was_gap = is_gap;
  if (!is_gap) {
    damage->usual_step_s = step_s;
    return;
  }
  damage->gap_frames = (uint64_t)steps - 1;
  damage->gap_at = damage->packets;
  confirm_gap(damage);
}

void damage_note_sign(damage_t *damage) {
  damage->sign_at = damage->packets;
  confirm_gap(damage);
}

/* The packets before a stream's first picture were never going to give one. */
void damage_note_frame(damage_t *damage, int64_t packet) {
  uint64_t age = damage->packets - 1 - (uint64_t)packet;
  if (age <= LATEST_FRAME)
    damage->awaited &= damage->has_frame ? ~((uint64_t)1 << age) : ((uint64_t)1 << age) - 1;
  damage->has_frame = true;
}

void damage_note_end(damage_t *damage) {
  for (uint64_t more = 0; more <= LATEST_FRAME; more++)
    age_packets(damage, damage->packets + more);
}

uint64_t damage_lost_frames(const damage_t *damage) {
  return larger(damage->lost_in_gaps + damage->fruitless_packets, damage->skipped_numbers);
}

uint64_t damage_damaged_frames(const damage_t *damage) {
  return larger(damage->flagged_frames, larger(damage->faulty_packets, damage->corrupt_packets));
}
