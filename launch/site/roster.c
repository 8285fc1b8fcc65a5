#include "launch/site/roster.h"

#include "launch/site/detection.h"
#include "launch/site/homes.h"
#include "launch/site/renewal.h"
#include "launch/site/stages.h"
#include "launch/site/wishes.h"

#include <stdlib.h>

/* Fresh slots are taken up to twice the cameras and this many, so that a name that returns mostly finds
 * its counts. */
enum { SPARE_SLOTS = 16 };
#define NO_SLOT UINT32_MAX

struct roster {
  wish_t wish;
  bool may_differ; /* from the wish */
  bool has_warned; /* that the wish does not fit */
  bool awaits_verdict;
  uint64_t tended_rounds;
  int writer; /* at the last proposal */

  /* For the proposal that is being drafted. */
  draft_t draft;
  bool *is_taken; /* by slot */
  uint32_t taken;
};

mfab_status_t roster_open(site_t *site) {
  roster_t *made = site->roster = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->draft.note.bytes = malloc(MFAB_MAX_NOTE_BYTES);
  made->draft.changes = calloc(site->capacity + 1, sizeof *made->draft.changes);
  made->is_taken = calloc(site->capacity, sizeof *made->is_taken);
  if (!made->draft.note.bytes || !made->draft.changes || !made->is_taken)
    return out_of_host_memory();
  return site->options.service && !site->wishes ? wishes_open(site) : MFAB_OK;
}

void roster_close(site_t *site) {
  roster_t *roster = site->roster;
  if (!roster)
    return;
  renewal_close(site);
  if (site->wishes)
    wishes_give_back(site, &roster->wish);
  free(roster->draft.note.bytes);
  free(roster->draft.changes);
  free(roster->is_taken);
  free(roster);
}

static bool is_same_text(const char *a, const char *b) {
  return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool needs_opening(const camera_t *camera, const item_t *item) {
  const mfab_source_t *old = &camera->source;
  return !camera->is_listed || !is_same_text(old->location, item->source.location) ||
         old->is_secret != item->source.is_secret || !is_same_text(old->mask, item->source.mask) ||
         camera->mask_stamp != item->mask_stamp;
}

static bool is_as_listed(const camera_t *camera, const item_t *item) {
  const mfab_source_t *old = &camera->source;
  return !needs_opening(camera, item) && is_same_text(old->classes, item->source.classes) &&
         old->cap == item->source.cap && old->floor == item->source.floor && old->rate == item->source.rate;
}

/* The slot that has the name, or had it last. */
static uint32_t find_slot(const site_t *site, const char *name) {
  uint32_t found = NO_SLOT;
  for (uint32_t slot = 0; slot < site->camera_count; slot++)
    if (is_same_text(site->cameras[slot].source.name, name) &&
        (found == NO_SLOT || site->cameras[slot].is_listed))
      found = slot;
  return found;
}

static uint32_t choose_slot(const site_t *site) {
  const roster_t *roster = site->roster;
  uint32_t oldest = NO_SLOT;
  for (uint32_t slot = 0; slot < site->capacity; slot++) {
    const camera_t *camera = &site->cameras[slot];
    if (roster->is_taken[slot] || site->names[slot])
      continue;
    if (!camera->source.name)
      return oldest == NO_SLOT || slot < 2 * roster->taken + SPARE_SLOTS ? slot : oldest;
    if (oldest == NO_SLOT || camera->vacated_round < site->cameras[oldest].vacated_round)
      oldest = slot;
  }
  return oldest;
}

/* What the note has no room for is drafted again after its verdict. */
static void draft_listing(site_t *site, uint32_t wished, uint32_t slot) {
  roster_t *roster = site->roster;
  item_t item = {.kind = ITEM_LISTED,
                 .slot = slot,
                 .source = roster->wish.list.each[wished],
                 .mask_stamp = roster->wish.mask_stamps[wished]};
  roster->is_taken[slot] = true;
  roster->taken++;
  if (!is_as_listed(&site->cameras[slot], &item))
    (void)note_add(&roster->draft.note, &item);
}

/* Returns whether any slot is yet to become vacant. */
static bool draft_removals(site_t *site) {
  roster_t *roster = site->roster;
  bool is_any_leaving = false;
  for (uint32_t slot = 0; slot < site->camera_count; slot++) {
    if (roster->is_taken[slot] || !site->names[slot])
      continue;
    is_any_leaving = true;
    if (site->cameras[slot].is_listed)
      (void)note_add(&roster->draft.note, &(item_t){.kind = ITEM_UNLISTED, .slot = slot});
  }
  return is_any_leaving;
}

static void draft_wish(site_t *site) {
  roster_t *roster = site->roster;
  const source_list_t *list = &roster->wish.list;
  bool is_new[MFAB_SITE_MAX_CAMERAS] = {false};
  memset(roster->is_taken, 0, site->capacity * sizeof *roster->is_taken);
  roster->taken = 0;
  for (uint32_t i = 0; i < list->count; i++) {
    uint32_t slot = find_slot(site, list->each[i].name);
    is_new[i] = slot == NO_SLOT;
    if (!is_new[i])
      draft_listing(site, i, slot);
  }
  bool may_get_room = draft_removals(site);
  uint32_t homeless = 0;
  for (uint32_t i = 0; i < list->count; i++) {
    uint32_t slot = is_new[i] ? choose_slot(site) : NO_SLOT;
    homeless += is_new[i] && slot == NO_SLOT;
    if (slot != NO_SLOT)
      draft_listing(site, i, slot);
  }
  if (homeless > 0 && !may_get_room && !roster->has_warned) {
    site_warn(site, "there is no room for %u of the cameras", homeless);
    roster->has_warned = true;
  }
}

static mfab_status_t propose(site_t *site, uint64_t round) {
  roster_t *roster = site->roster;
  draft_t *draft = &roster->draft;
  draft->note.length = 0;
  draft->change_count = 0;
  mfab_status_t status = stages_draft(site, round, draft);
  roster->may_differ |= roster->writer != site->writer;
  roster->writer = site->writer;
  if (roster->may_differ && site->rank == site->writer && site->options.service) {
    roster->may_differ = false;
    draft_wish(site);
  }
  if (status < 0 || (draft->note.length == 0 && draft->change_count == 0))
    return status;
  roster->awaits_verdict = true;
  return mfab_rounds_propose(site->rounds, &(mfab_proposal_t){.size = sizeof(mfab_proposal_t),
                                                              .changes = draft->changes,
                                                              .change_count = draft->change_count,
                                                              .note = draft->note.bytes,
                                                              .note_bytes = (uint32_t)draft->note.length});
}

mfab_status_t roster_prepare_round(site_t *site, uint64_t round, bool is_caught_up) {
  roster_t *roster = site->roster;
  if (round < roster->tended_rounds)
    return MFAB_OK;
  mfab_status_t status = stages_tend(site, round, is_caught_up);
  if (status != MFAB_OK)
    return status;
  roster->tended_rounds = round + 1;
  if (site->options.service && wishes_take(site, &roster->wish)) {
    roster->may_differ = true;
    roster->has_warned = false;
  }
  return roster->awaits_verdict ? MFAB_OK : propose(site, round);
}

static void tell(const site_t *site, uint32_t slot, const char *what) {
  if (site->rank == site->writer)
    site_notify(site, "%s %s", site->cameras[slot].source.name, what);
}

/* Another name starts from nothing, though a former home may still be closing the last. */
static mfab_status_t occupy(site_t *site, const item_t *item) {
  camera_t *camera = &site->cameras[item->slot];
  bool is_fresh = !camera->source.name;
  if (!is_same_text(camera->source.name, item->source.name)) {
    source_free(&camera->source);
    *camera = (camera_t){.course = {.is_producer = camera->course.is_producer, .mark = camera->course.mark},
                         .stage = camera->stage,
                         .stage_round = camera->stage_round,
                         .opened_moves = camera->opened_moves,
                         .mask = camera->mask};
    site->facts[item->slot] = (source_facts_t){0};
  }
  if (item->slot >= site->camera_count)
    site->camera_count = item->slot + 1;
  site->names[item->slot] = strdup(item->source.name);
  homes_assign(site, item->slot, is_fresh);
  return site->names[item->slot] ? MFAB_OK : out_of_host_memory();
}

/* A slot that has another name was given away by a writer that has died since. */
static mfab_status_t list(site_t *site, const item_t *item) {
  camera_t *camera = &site->cameras[item->slot];
  if (site->names[item->slot] && strcmp(site->names[item->slot], item->source.name) != 0)
    return MFAB_OK;
  mfab_status_t status = site->names[item->slot] ? MFAB_OK : occupy(site, item);
  if (status < 0)
    return status;
  bool was_listed = camera->is_listed;
  camera->course.has_ended &= !needs_opening(camera, item);
  camera->edition += needs_opening(camera, item);
  camera->has_new_terms |=
      camera->source.cap != item->source.cap || camera->source.floor != item->source.floor;
  camera->is_listed = true;
  camera->mask_stamp = item->mask_stamp;
  source_free(&camera->source);
  status = source_copy(&item->source, &camera->source);
  if (status < 0)
    return status;
  tell(site, item->slot, was_listed ? "was changed" : "was added");
  return site->detection ? detection_follow_settings(site, item->slot) : MFAB_OK;
}

static void set_shape(site_t *site, uint32_t slot, const camera_shape_t *shape) {
  source_facts_t *facts = &site->facts[slot];
  course_t *course = &site->cameras[slot].course;
  course->shape = *shape;
  if (!site->options.service)
    return;
  course->next_frame = shape->next_frame;
  course->has_ended = false;
  facts->is_recording = shape->is_recording;
  facts->is_fixed = shape->is_fixed;
  facts->width = shape->width;
  facts->height = shape->height;
  facts->rate_numerator = shape->rate_numerator;
  facts->rate_denominator = shape->rate_denominator;
  facts->tiles = (uint32_t)shape->tiles;
  facts->records = shape->records;
  if (site->detection)
    detection_follow_size(site, slot, shape->next_frame);
}

static mfab_status_t apply(site_t *site, const item_t *item, uint64_t round) {
  camera_t *camera = &site->cameras[item->slot];
  if (item->kind == ITEM_LISTED)
    return list(site, item);
  if (!site->names[item->slot])
    return MFAB_OK;
  if (item->kind == ITEM_SIZED) {
    set_shape(site, item->slot, &item->shape);
  } else if (item->kind == ITEM_UNLISTED) {
    camera->is_listed = false;
    if (!site->options.service) /* it is lost with its first home */
      site->homes[item->slot].rank = (int)(item->slot % (uint32_t)site->ranks);
  } else if (!camera->is_listed) {
    tell(site, item->slot, "was removed");
    free(site->names[item->slot]);
    site->names[item->slot] = NULL;
    site->facts[item->slot].health = HEALTH_ENDED;
    camera->vacated_round = round;
  }
  return MFAB_OK;
}

mfab_status_t roster_hear(site_t *site, const mfab_reconfiguration_t *verdict) {
  roster_t *roster = site->roster;
  mfab_status_t status = verdict->status < 0 ? MFAB_EMPTY : MFAB_OK;
  roster->may_differ = true;
  for (size_t at = 0; status == MFAB_OK;) {
    item_t item;
    status = note_read(verdict->note, verdict->note_bytes, &at, &item);
    if (status == MFAB_OK &&
        (item.slot >= site->capacity || (item.kind == ITEM_LISTED && !site->options.service)))
      return mfab_fail(MFAB_ERR_PEER, "rank %d proposed a camera that this run cannot have",
                       verdict->proposer);
    if (status == MFAB_OK)
      status = apply(site, &item, verdict->round);
  }
  if (status < 0)
    return status;
  for (uint32_t i = 0; verdict->status >= 0 && i < verdict->change_count; i++)
    if (verdict->changes[i].id < site->capacity)
      site->cameras[verdict->changes[i].id].course.is_producer =
          verdict->changes[i].kind != MFAB_CHANGE_REMOVE;
  site->map_round = verdict->status < 0 ? site->map_round : verdict->round;
  if (verdict->proposer == site->rank) {
    roster->awaits_verdict = false;
    stages_hear(site, verdict);
  }
  return outputs_on_change(site_outputs(site));
}
