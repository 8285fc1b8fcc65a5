/* --overlay. Each home draws its sources' cells and sends them to the writer, which joins and encodes them.
 * A lossless run has a frame for each round. A live one has them by the clock, and never waits. With a
 * detector, a home keeps a round's cells until it has that round's objects. */
#ifndef MAILFAB_OUTPUTS_OVERLAY_H
#define MAILFAB_OUTPUTS_OVERLAY_H

#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/labels.h"
#include "launch/site/outputs/messenger.h"
#include "launch/site/outputs/picture.h"

typedef struct overlay overlay_t;

/* Touches no file. Close it after an error too; that takes NULL. */
mfab_status_t overlay_open(const snapshot_t *site, const char *path, messenger_t *messenger,
                           shrinker_t *shrinker, overlay_t **overlay);
void overlay_close(overlay_t *overlay);

/* As outputs_on_decision. */
mfab_status_t overlay_draw(overlay_t *overlay, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                           const mfab_frame_t *frames);
/* As outputs_on_findings. */
mfab_status_t overlay_draw_objects(overlay_t *overlay, const findings_t *findings, labels_t *labels);

/* The cells go to this rank from now on. */
void overlay_follow(overlay_t *overlay, int writer);
/* That rank has sent its last cells. Those that went to an earlier writer will not come again. */
void overlay_expect_no_more(overlay_t *overlay, int rank);

/* The rest are for the writer, which starts or gives up. After an error, and on other ranks, they do nothing.
 */
mfab_status_t overlay_start(overlay_t *overlay, const char *path);
void overlay_give_up(overlay_t *overlay);
/* Encodes what has come, without waiting. */
mfab_status_t overlay_step(overlay_t *overlay, double seconds);
/* Rounds that the writer has drawn, and that are not yet encoded. With a detector, only those that every home
 * has sent count, since a home may need the writer's work before it can send. */
uint32_t overlay_backlog(const overlay_t *overlay);
/* Encodes the rounds that are left, and completes the file. */
mfab_status_t overlay_finish(overlay_t *overlay);

#endif
