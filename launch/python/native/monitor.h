/* The monitor is in the camera engine's library, which only the other extension links. That one hands these
 * calls over in a capsule. */
#ifndef MFAB_PYTHON_MONITOR_H
#define MFAB_PYTHON_MONITOR_H

#include <mailfab/monitor.h>

#define MONITOR_CALLS "mailfab.monitor_calls"

typedef struct monitor_calls {
  __typeof__(mfab_monitor_open) *open;
  __typeof__(mfab_monitor_close) *close;
  __typeof__(mfab_monitor_url) *url;
} monitor_calls_t;

#endif
