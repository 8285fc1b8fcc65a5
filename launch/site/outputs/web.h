/* --listen: the writer's HTTP server, and what every rank does for it. A page is made only when a client
 * wants it, on the engine's thread, and the longer that takes the longer it is kept. */
#ifndef MAILFAB_OUTPUTS_WEB_H
#define MAILFAB_OUTPUTS_WEB_H

#include "launch/site/outputs/dashboard.h"
#include "launch/site/outputs/wall.h"

typedef struct web web_t;

typedef struct web_options {
  http_options_t http; /* its address, token and hosts */
  totals_t *totals;
  const history_t *history;
  void (*tell)(void *context, bool is_warning, const char *text);
  void *context;
} web_options_t;

/* The writer listens. Close it after an error too; that takes NULL. */
mfab_status_t web_open(const web_options_t *options, web_t **web);
/* Collective. Tells the user the address, and the other ranks its port. */
mfab_status_t web_announce(web_t *web);
/* The port that every writer listens on. */
int web_port(const web_t *web);
void web_set_port(web_t *web, int port);
void web_close(web_t *web);

/* Many times a second. A rank that has taken over listens once it can have the port. While the writer is
 * silent, its heir answers for its health. */
mfab_status_t web_step(web_t *web, int writer);
void web_add_round(web_t *web, const parcel_t *round);
/* Call before the names are renewed. */
void web_follow_change(web_t *web);
/* On the writer, with the final totals: tells the last events. */
void web_conclude(web_t *web);
wall_t *web_wall(web_t *web);

#endif
