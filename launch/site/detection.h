/* A run with a detector. This takes the place of the signals' way to the rounds, and of the tiles' worker. */
#ifndef MAILFAB_SITE_DETECTION_H
#define MAILFAB_SITE_DETECTION_H

#include "launch/site/detect/agenda.h"
#include "launch/site/detect/places.h"
#include "launch/site/site_state.h"

/* Collective, and before the cameras open, since a model may take long to load. Sets `site->detection`. Close
 * it after an error too. */
mfab_status_t detection_open(site_t *site);
/* Once every rank has the facts of the prepared cameras. */
mfab_status_t detection_prepare(site_t *site);
void detection_close(site_t *site);

const mfab_model_t *detection_model(const site_t *site);
/* Changes the options of the rounds to suit regions. */
void detection_shape_rounds(const site_t *site, mfab_rounds_options_t *rounds, mfab_producer_t *producers);

/* On a rank that joins later, before its first round. */
void detection_begin_at(site_t *site, uint64_t round);
/* The same on every rank. */
standing_t *detection_standing(site_t *site, uint32_t source);

/* Every rank calls these at the same round: when a source's settings are new, and when its facts have a new
 * size. */
mfab_status_t detection_follow_settings(site_t *site, uint32_t source);
void detection_follow_size(site_t *site, uint32_t source, uint64_t next_frame);

/* For a source of this rank whose reader knows its size. Remove it after an error too. */
mfab_status_t detection_add_camera(site_t *site, uint32_t source);
void detection_remove_camera(site_t *site, uint32_t source);
places_t *detection_places(site_t *site, uint32_t source);
/* Call when the vision object is new. */
mfab_status_t detection_fit_signals(site_t *site);
/* Call before the first round of a change to this rank's producers. */
mfab_status_t detection_renew_map(site_t *site, uint64_t round);

/* MFAB_EMPTY until the boxes that `round` is drawn up from have come. */
mfab_status_t detection_await(site_t *site, uint64_t round);
/* Scores the round's frames, if it has any, and closes it with their regions. */
mfab_status_t detection_close_round(site_t *site, uint64_t round, bool has_frames, uint32_t flags);
/* Gives each choice's region as a tile without pixels. */
void detection_adopt(site_t *site, const mfab_decision_t *decision, mfab_tile_t *tiles);
/* Where a choice of the last decision lies in its picture. */
mfab_rect_t detection_place(const site_t *site, const mfab_decision_t *decision, uint32_t choice);

/* Does not wait. MFAB_OK if it did something, and MFAB_EMPTY otherwise. */
mfab_status_t detection_step(site_t *site);
/* After the last decision. MFAB_EMPTY until the outputs have every round's objects, and the homes their
 * boxes. */
mfab_status_t detection_drain(site_t *site);
work_totals_t detection_totals(const site_t *site);

#endif
