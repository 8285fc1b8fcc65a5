#include "pace.h"

#include "patience.h"

enum { REMEMBERED_WAITS = 16, WAITS_IN_A_STALL = 5, BURSTS_IN_A_STALL = 2, BURSTS_TO_FORGET = 4 };

double pace_stall_s(const pace_t *pace) {
  double interval_s = pace->watched_s < LEAST_STALL_S ? fmax(pace->declared_s, pace->mean_s) : pace->mean_s;
  return fmax(LEAST_STALL_S, fmax(WAITS_IN_A_STALL * interval_s, BURSTS_IN_A_STALL * pace->burst_s));
}

/* One stall is an outage. A second soon after it is the stream's habit. */
void pace_note_wait(pace_t *pace, double wait_s) {
  bool is_stall = wait_s > pace_stall_s(pace);
  bool is_habit = !is_stall || pace->since_stall_s < pace->stall_s;
  pace->since_stall_s = is_stall ? 0 : pace->since_stall_s + wait_s;
  pace->stall_s = is_stall ? wait_s : pace->stall_s;
  pace->since_burst_s += wait_s;
  bool is_forgotten = pace->since_burst_s > BURSTS_TO_FORGET * pace->burst_s;
  if (is_habit && (is_forgotten || 2 * wait_s > pace->burst_s)) {
    pace->burst_s = is_forgotten ? wait_s : fmax(wait_s, pace->burst_s);
    pace->since_burst_s = 0;
  }
  pace->watched_s += wait_s;
  pace->waits += pace->waits < REMEMBERED_WAITS;
  pace->mean_s += (wait_s - pace->mean_s) / pace->waits;
}
