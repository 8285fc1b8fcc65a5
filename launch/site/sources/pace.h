/* Learns from the waits between a stream's packets how long a silence is a stall. Times are in seconds. */
#ifndef MFAB_VIDEO_PACE_H
#define MFAB_VIDEO_PACE_H

#include <stdint.h>

/* Starts as zeros. */
typedef struct pace {
  double declared_s; /* between frames; set by the owner, and trusted only until a second has been watched */
  double watched_s;
  uint32_t waits;
  double mean_s;
  double burst_s; /* the wait between bursts, of a stream that comes in bursts */
  double since_burst_s;
  double stall_s; /* the length of the latest stall */
  double since_stall_s;
} pace_t;

void pace_note_wait(pace_t *pace, double wait_s);
double pace_stall_s(const pace_t *pace);

#endif
