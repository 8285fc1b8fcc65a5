#include "launch/site/outputs/web.h"

#include "launch/first_error.h"
#include "launch/site/outputs/metrics.h"
#include "launch/site/outputs/routes.h"
#include "launch/site/outputs/summary.h"

#include <stdlib.h>
#include <string.h>

/* In seconds. */
#define REVIEW_GAP 0.25
#define LISTEN_GAP 0.5

struct web {
  web_options_t options;
  const snapshot_t *site;
  http_server_t *server;   /* NULL but on the writer */
  http_server_t *stand_in; /* NULL but on its heir, while the writer is silent */
  int last_writer;         /* before this rank */
  wall_t *wall;
  dashboard_t dashboard;
  answers_t answers;
  double review_at;
  double sample_at;
  double listen_at;
  bool has_warned;
};

static void show_shot(void *context, uint32_t source, const char *shot, size_t length) {
  web_t *web = context;
  if (web->server)
    http_post(web->server, ROUTE_LIVE, LIVE_FIRST_SHOT + source, shot, length);
}

static void tell_event(void *context, const char *text, size_t length) {
  web_t *web = context;
  if (web->server)
    http_post(web->server, ROUTE_EVENTS, 0, text, length);
}

static bool shares_host_with(const web_t *web, int rank) {
  mfab_rank_info_t ours = {.size = sizeof ours};
  mfab_rank_info_t theirs = ours;
  mfab_fabric_t *fabric = web->site->fabric;
  return rank != web->site->rank && mfab_fabric_get_rank_info(fabric, web->site->rank, &ours) >= 0 &&
         mfab_fabric_get_rank_info(fabric, rank, &theirs) >= 0 && strcmp(ours.host, theirs.host) == 0;
}

static mfab_status_t start_server(web_t *web, http_server_t **server) {
  web->options.http.ousts = shares_host_with(web, web->last_writer);
  mfab_status_t status = http_open(&web->options.http, server);
  if (status < 0) {
    http_close(*server);
    *server = NULL;
  }
  return status;
}

mfab_status_t web_open(const web_options_t *options, web_t **web) {
  web_t *made = *web = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  totals_t *totals = options->totals;
  made->options = *options;
  made->site = totals->site;
  made->last_writer = made->site->writer;
  made->options.http.pages = routes;
  made->options.http.page_count = ROUTES;
  made->options.http.keys = LIVE_FIRST_SHOT + snapshot_capacity(made->site);
  made->dashboard.totals = totals;
  made->dashboard.history = options->history;
  made->dashboard.events = (event_log_t){.totals = totals, .tell = tell_event, .context = made};
  wall_options_t wall = {.site = made->site,
                         .names = totals->names,
                         .labels = totals->tally ? totals->tally->labels : NULL,
                         .device = mfab_fabric_device(made->site->fabric),
                         .messenger = totals->messenger,
                         .show = show_shot,
                         .context = made};
  mfab_status_t status = made->site->rank == made->site->writer ? start_server(made, &made->server) : MFAB_OK;
  if (status >= 0)
    status = dashboard_open(&made->dashboard);
  return status < 0 ? status : wall_open(&wall, &made->wall);
}

static void tell_address(const web_t *web) {
  char text[512];
  (void)snprintf(text, sizeof text, "the dashboard is at %s", http_url(web->server));
  web->options.tell(web->options.context, false, text);
}

mfab_status_t web_announce(web_t *web) {
  mfab_fabric_t *fabric = web->site->fabric;
  int port = web->server ? http_port(web->server) : 0;
  int *ports = calloc((size_t)web->site->ranks, sizeof *ports);
  if (!ports)
    return mfab_fabric_abort(fabric, out_of_host_memory());
  mfab_status_t status = mfab_fabric_allgather(fabric, &port, sizeof port, ports);
  web->options.http.port = ports[web->site->writer];
  free(ports);
  if (status >= 0 && web->server)
    tell_address(web);
  return status;
}

int web_port(const web_t *web) {
  return web->options.http.port;
}

void web_set_port(web_t *web, int port) {
  web->options.http.port = port;
}

void web_close(web_t *web) {
  if (!web)
    return;
  http_close(web->server);
  http_close(web->stand_in);
  wall_close(web->wall);
  dashboard_close(&web->dashboard);
  free(web);
}

/* The job outlives a server that cannot start here. */
static void take_over(web_t *web, double seconds) {
  char text[1280];
  if (!web->options.http.listen || (!web->stand_in && seconds < web->listen_at))
    return;
  web->listen_at = seconds + LISTEN_GAP;
  web->server = web->stand_in;
  web->stand_in = NULL;
  if (web->server || start_server(web, &web->server) >= 0) {
    tell_address(web);
  } else if (!web->has_warned) {
    (void)snprintf(text, sizeof text, "%s; rank %d keeps trying", mfab_last_error(), web->site->rank);
    web->options.tell(web->options.context, true, text);
    web->has_warned = true;
  }
}

static void write_health(const totals_t *totals, output_t *to) {
  health_counts_t counts = totals_count_healths(totals);
  output_print(to, "{\"status\":\"%s\",\"cameras\":%u,\"cameras_ok\":%u,\"ranks\":%d,\"ranks_ok\":%d}\n",
               counts.is_degraded ? "degraded" : "ok", totals->present_count, counts.sources_ok,
               totals->site->ranks, counts.ranks_ok);
}

static void write_route(void *context, route_t route, output_t *to) {
  const web_t *web = context;
  const totals_t *totals = web->options.totals;
  if (route == ROUTE_PAGE)
    dashboard_write_page(&web->dashboard, to);
  else if (route == ROUTE_LIVE)
    dashboard_write_panels(&web->dashboard, to);
  else if (route == ROUTE_HEALTH)
    write_health(totals, to);
  else if (route == ROUTE_METRICS)
    metrics_print(totals, to);
#if MAILFAB_HAS_JANSSON
  else
    summary_write_json(totals, to);
#endif
}

static mfab_status_t follow_views(web_t *web) {
  mfab_status_t status = MFAB_OK;
  for (int place = 0; status >= 0 && place < HTTP_VIEWS; place++) {
    http_view_t view = http_take_view(web->server, place);
    status = view.is_set ? wall_watch(web->wall, place, view) : MFAB_OK;
  }
  return status;
}

/* Only the writer has the figures for the other pages. A server that cannot start is no loss until then. */
static mfab_status_t stand_in_for(web_t *web, int writer) {
  totals_t *totals = web->options.totals;
  web->last_writer = writer;
  if (!web->options.http.listen || !totals_misses_beats(totals, writer) ||
      messenger_heir(totals->messenger) != web->site->rank) {
    http_close(web->stand_in);
    web->stand_in = NULL;
    return MFAB_OK;
  }
  if (!web->stand_in && totals->seconds >= web->listen_at) {
    web->listen_at = totals->seconds + LISTEN_GAP;
    (void)start_server(web, &web->stand_in);
  }
  uint32_t wanted = web->stand_in ? http_take_wanted(web->stand_in) & 1U << ROUTE_HEALTH : 0;
  mfab_status_t status = wanted ? totals_renew(totals) : MFAB_EMPTY;
  if (status == MFAB_OK)
    routes_answer(&web->answers, web->stand_in, wanted, write_route, web);
  return status < 0 ? status : MFAB_OK;
}

mfab_status_t web_step(web_t *web, int writer) {
  totals_t *totals = web->options.totals;
  double seconds = totals->seconds;
  if (writer != web->site->rank)
    return stand_in_for(web, writer);
  if (!web->server)
    take_over(web, seconds);
  if (!web->server)
    return MFAB_OK;
  uint32_t wanted = routes_due(&web->answers, http_take_wanted(web->server));
  mfab_status_t status = follow_views(web);
  if (status < 0 || (!wanted && seconds < web->review_at))
    return status;
  web->review_at = seconds + REVIEW_GAP;
  status = totals_renew(totals);
  if (status < 0)
    return status;
  event_log_review(&web->dashboard.events);
  if (seconds >= web->sample_at) {
    web->sample_at = seconds + TREND_GAP_S - REVIEW_GAP / 2;
    dashboard_add_sample(&web->dashboard);
  }
  routes_answer(&web->answers, web->server, wanted, write_route, web);
  return MFAB_OK;
}

void web_add_round(web_t *web, const parcel_t *round) {
  event_log_add_round(&web->dashboard.events, round);
}

void web_follow_change(web_t *web) {
  event_log_follow_change(&web->dashboard.events);
  wall_follow_change(web->wall);
}

void web_conclude(web_t *web) {
  event_log_review(&web->dashboard.events);
}

wall_t *web_wall(web_t *web) {
  return web->wall;
}
