/* What happens at a site, as the writer sees it: an object appears or leaves, and a camera or a rank changes
 * its health. Each is told as a server-sent event, and the latest are kept for the dashboard. */
#ifndef MAILFAB_OUTPUTS_EVENT_LOG_H
#define MAILFAB_OUTPUTS_EVENT_LOG_H

#include "launch/output.h"
#include "launch/site/outputs/totals.h"

enum { RECENT_EVENTS = 32, EVENT_WORDS_BYTES = 96 };

typedef struct recent_event {
  double time;       /* since 1970 */
  const char *state; /* "appeared", "left", or a health */
  char subject[EVENT_WORDS_BYTES];
  char place[EVENT_WORDS_BYTES]; /* an object's camera, and otherwise empty */
} recent_event_t;

typedef struct event_log {
  const totals_t *totals;
  void (*tell)(void *context, const char *text, size_t length);
  void *context;
  struct stage *stages;      /* for each slot */
  const char **rank_healths; /* as last told */
  uint32_t objects;          /* in view now */
  output_t text;
  uint64_t count;
  recent_event_t recent[RECENT_EVENTS];
} event_log_t;

/* Set the first three fields, and leave the rest zero. Close it after an error too. */
mfab_status_t event_log_open(event_log_t *log);
void event_log_close(event_log_t *log);

void event_log_add_round(event_log_t *log, const parcel_t *round);
/* The totals are added up. */
void event_log_review(event_log_t *log);
/* Call before the names are renewed: tells of the cameras that have gone. */
void event_log_follow_change(event_log_t *log);

#endif
