/* Serves the telemetry of any fabric over HTTP: a live page, /metrics, /api/summary and /healthz. Link
 * libmailfab_site. It works on threads of its own, and does nothing while no client asks. */
#ifndef MAILFAB_MONITOR_H
#define MAILFAB_MONITOR_H

#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

/* An HTTP server for one rank's fabric. */
typedef struct mfab_monitor mfab_monitor_t;

/* For mfab_monitor_open. Zero is each field's default. */
typedef struct mfab_monitor_options {
  size_t size;
  /* "PORT" or "HOST:PORT"; default: port 8420 plus the rank, on loopback. 0 is any port. */
  const char *listen;
  const char *token; /* which any address but loopback needs; default: MAILFAB_TOKEN */
  const char *hosts; /* more names for the Host header, with commas between; default: MAILFAB_HOSTS */
} mfab_monitor_options_t;

/* Not collective: it shows this rank's mailboxes, and the whole job's rounds. `options` may be NULL. Close
 * the monitor before the fabric. */
MFAB_API mfab_status_t mfab_monitor_open(mfab_fabric_t *fabric, const mfab_monitor_options_t *options,
                                         mfab_monitor_t **monitor);
/* Stops serving, and takes NULL too. Do not call it from one of the fabric's callbacks. */
MFAB_API void mfab_monitor_close(mfab_monitor_t *monitor);
/* Such as "http://127.0.0.1:8420/". Valid until the close. */
MFAB_API const char *mfab_monitor_url(const mfab_monitor_t *monitor);

MFAB_END_DECLS
#endif
