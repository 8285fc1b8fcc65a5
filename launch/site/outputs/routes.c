#include "launch/site/outputs/routes.h"

#include "launch/now.h"
#include "launch/site/outputs/text.h"

#include <math.h>
#include <stdlib.h>

/* However many clients ask, one page takes at most this part of the time. */
#define BUDGET 0.004
#define LEAST_FRESH_S 0.1
#define PANELS_GAP_S 1.0

#define JSON "application/json"
#define NO_JANSSON "This build lacks Jansson; install libjansson-dev and build again.\n"

static const char script[] = {
#include "dashboard_js.inc"
};

const http_page_t routes[ROUTES] = {
    [ROUTE_PAGE] = {"/", "text/html; charset=utf-8", HTTP_ON_DEMAND, NULL, 0},
    [ROUTE_HEALTH] = {"/healthz", JSON, HTTP_ON_DEMAND, NULL, 0},
    [ROUTE_METRICS] = {"/metrics", "text/plain; version=0.0.4; charset=utf-8", HTTP_ON_DEMAND, NULL, 0},
#if MAILFAB_HAS_JANSSON
    [ROUTE_SUMMARY] = {"/api/summary", JSON, HTTP_ON_DEMAND, NULL, 0},
#else
    [ROUTE_SUMMARY] = {"/api/summary", "text/plain", HTTP_MISSING, NO_JANSSON, sizeof NO_JANSSON - 1},
#endif
    [ROUTE_LIVE] = {"/api/dashboard", "application/x-ndjson", HTTP_POLLED, NULL, 0},
    [ROUTE_SCRIPT] = {"/dashboard.js", "text/javascript; charset=utf-8", HTTP_FIXED, script, sizeof script},
    [ROUTE_EVENTS] = {"/api/events", "text/event-stream", HTTP_EVENTS, NULL, 0}};

uint32_t routes_due(const answers_t *answers, uint32_t wanted) {
  return wanted && now_s() < answers->panels_due_s ? wanted & ~(1U << ROUTE_LIVE) : wanted;
}

static void post_panels(http_server_t *server, output_t *html) {
  output_t line;
  output_stand_by(&line, "the panels");
  output_append(html, "", 1);
  output_print(&line, "{\"html\":\"");
  text_print_json(&line, html->out_of_memory ? "" : html->text);
  output_print(&line, "\"}\n");
  if (!html->out_of_memory && !line.out_of_memory)
    http_post(server, ROUTE_LIVE, LIVE_PANELS, line.text, line.length);
  free(line.text);
}

/* A page for which memory runs out is not answered, and its clients are told so after their wait. */
void routes_answer(answers_t *answers, http_server_t *server, uint32_t wanted, route_writer_t write,
                   void *context) {
  for (route_t route = 0; route <= ROUTE_LIVE; route++) {
    if (!(wanted & 1U << route))
      continue;
    double start_s = thread_time_s();
    output_t text;
    output_stand_by(&text, routes[route].path);
    write(context, route, &text);
    if (route == ROUTE_LIVE)
      post_panels(server, &text);
    double earned_s = (thread_time_s() - start_s) / BUDGET;
    if (route == ROUTE_LIVE)
      answers->panels_due_s = now_s() + fmax(earned_s, PANELS_GAP_S);
    else if (!text.out_of_memory)
      http_answer(server, route, text.text, text.length, fmax(earned_s, LEAST_FRESH_S));
    free(text.text);
  }
}
