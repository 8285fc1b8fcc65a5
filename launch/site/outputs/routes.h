/* The pages that a site and a fabric's monitor both have. */
#ifndef MAILFAB_OUTPUTS_ROUTES_H
#define MAILFAB_OUTPUTS_ROUTES_H

#include "launch/output.h"
#include "launch/site/http/server.h"

/* A monitor has no events. */
typedef enum route {
  ROUTE_PAGE,
  ROUTE_HEALTH,
  ROUTE_METRICS,
  ROUTE_SUMMARY,
  ROUTE_LIVE,
  ROUTE_SCRIPT,
  ROUTE_EVENTS,
  ROUTES
} route_t;

/* The keys of ROUTE_LIVE. */
enum { LIVE_PANELS, LIVE_FIRST_SHOT };

extern const http_page_t routes[ROUTES];

/* Writes that page; for ROUTE_LIVE, the dashboard's panels. */
typedef void (*route_writer_t)(void *context, route_t route, output_t *to);

typedef struct answers {
  double panels_due_s;
} answers_t;

/* Takes from `wanted` the panels, unless they are due. */
uint32_t routes_due(const answers_t *answers, uint32_t wanted);
void routes_answer(answers_t *answers, http_server_t *server, uint32_t wanted, route_writer_t write,
                   void *context);

#endif
