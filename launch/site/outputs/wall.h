/* The dashboard's pictures. While somebody watches, each home takes shots of its cameras in turn, within a
 * budget of time, and sends them to the writer. A shot is a JSON line with a frame's picture, its regions and
 * its objects, so that they always fit each other. */
#ifndef MAILFAB_OUTPUTS_WALL_H
#define MAILFAB_OUTPUTS_WALL_H

#include "launch/site/http/server.h"
#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/labels.h"
#include "launch/site/outputs/messenger.h"
#include "launch/site/outputs/source_names.h"

typedef struct wall wall_t;

typedef struct wall_options {
  const snapshot_t *site;
  const source_names_t *names;
  labels_t *labels; /* NULL without a detector */
  mfab_device_t *device;
  messenger_t *messenger;
  /* On the writer. An empty shot withdraws the last. */
  void (*show)(void *context, uint32_t source, const char *shot, size_t length);
  void *context;
} wall_options_t;

/* Close it after an error too; that takes NULL. */
mfab_status_t wall_open(const wall_options_t *options, wall_t **wall);
void wall_close(wall_t *wall);

/* On the writer: asks the homes to show these cameras for the next seconds. */
mfab_status_t wall_watch(wall_t *wall, int place, http_view_t view);
mfab_status_t wall_add_decision(wall_t *wall, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                                const mfab_frame_t *frames, int writer);
mfab_status_t wall_add_findings(wall_t *wall, const findings_t *findings, int writer);
/* Call before the names are renewed. */
void wall_follow_change(wall_t *wall);

#endif
