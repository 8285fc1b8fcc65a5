/* A fabric's monitor. Its thread reads the telemetry and makes the pages, so the server's never waits for the
 * fabric. */
#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/site/http/thread.h"
#include "launch/site/outputs/fabric_pages.h"

#include <mailfab/monitor.h>

#include <locale.h>
#include <semaphore.h>
#include <stdlib.h>

enum { FIRST_PORT = 8420 };
#define WATCH_S 120.0 /* for which the charts go on after the last look */

struct mfab_monitor {
  mfab_fabric_t *fabric;
  http_server_t *server;
  fabric_pages_t pages;
  answers_t answers;
  locale_t locale; /* with decimal points */
  sem_t wake;
  atomic_bool closing;
  bool has_thread;
  pthread_t thread;
};

static void wake_up(void *context) {
  (void)sem_post(&((mfab_monitor_t *)context)->wake); /* it fails only when many are waiting to be taken */
}

/* A wait that ends early or by its timeout is as good as any. */
static void rest(mfab_monitor_t *monitor, double until_s, bool has_end) {
  struct timespec until = {(time_t)until_s, (long)((until_s - (double)(time_t)until_s) * 1e9)};
  (void)(has_end ? sem_clockwait(&monitor->wake, CLOCK_MONOTONIC, &until) : sem_wait(&monitor->wake));
}

/* When the telemetry cannot be read, the clients are told after their wait that the job does not answer. */
static void *answer_clients(void *context) {
  mfab_monitor_t *monitor = context;
  (void)uselocale(monitor->locale); /* the locale is valid */
  for (double watched_until_s = 0, sample_at_s = 0; !monitor->closing;) {
    uint32_t wanted = http_take_wanted(monitor->server);
    double now = now_s();
    watched_until_s = wanted & 1U << ROUTE_LIVE ? now + WATCH_S : watched_until_s;
    bool samples = now < watched_until_s && now >= sample_at_s;
    sample_at_s = samples ? now + TREND_GAP_S : sample_at_s;
    wanted = routes_due(&monitor->answers, wanted);
    if ((wanted || samples) && fabric_pages_renew(&monitor->pages, monitor->fabric, samples) >= 0)
      routes_answer(&monitor->answers, monitor->server, wanted, fabric_pages_write, &monitor->pages);
    rest(monitor, sample_at_s, now < watched_until_s);
  }
  return NULL;
}

static mfab_status_t start(mfab_monitor_t *monitor, const mfab_monitor_options_t *given) {
  mfab_monitor_options_t options;
  char port[16];
  (void)snprintf(port, sizeof port, "%d", FIRST_PORT + mfab_fabric_rank(monitor->fabric));
  mfab_status_t status = mfab_options_read(&options, sizeof options, given);
  if (status >= 0)
    status = fabric_pages_open(&monitor->pages, monitor->fabric);
  if (status < 0)
    return status;
  monitor->locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!monitor->locale)
    return out_of_host_memory();
  http_options_t http = {.listen = options.listen ? options.listen : port,
                         .token = options.token,
                         .hosts = options.hosts,
                         .pages = routes,
                         .page_count = ROUTE_EVENTS,
                         .keys = LIVE_FIRST_SHOT,
                         .on_wanted = wake_up,
                         .context = monitor};
  status = http_open(&http, &monitor->server);
  if (status >= 0)
    status = thread_start(&monitor->thread, answer_clients, monitor);
  monitor->has_thread = status >= 0;
  return status;
}

mfab_status_t mfab_monitor_open(mfab_fabric_t *fabric, const mfab_monitor_options_t *options,
                                mfab_monitor_t **monitor) {
  if (!fabric || !monitor)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_monitor_open needs a fabric, and a place for the monitor");
  mfab_monitor_t *made = *monitor = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->fabric = fabric;
  (void)sem_init(&made->wake, 0, 0); /* it fails only for a value that is too large */
  mfab_status_t status = start(made, options);
  if (status < 0) {
    mfab_monitor_close(made);
    *monitor = NULL;
  }
  return status;
}

void mfab_monitor_close(mfab_monitor_t *monitor) {
  if (!monitor)
    return;
  monitor->closing = true;
  wake_up(monitor);
  if (monitor->has_thread)
    (void)pthread_join(monitor->thread, NULL); /* the thread is ours, and joined once */
  http_close(monitor->server);
  fabric_pages_close(&monitor->pages);
  if (monitor->locale)
    freelocale(monitor->locale);
  (void)sem_destroy(&monitor->wake); /* nobody waits on it */
  free(monitor);
}

const char *mfab_monitor_url(const mfab_monitor_t *monitor) {
  return monitor ? http_url(monitor->server) : "";
}
