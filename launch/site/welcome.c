#include "launch/site/welcome.h"

#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/config/source_list.h"
#include "launch/site/detection.h"
#include "launch/site/options.h"

#include <stdlib.h>

enum { NAP_NS = 200000 };

/* It is followed by the slots, the outputs' counts, and a note that lists each slot's last camera. */
typedef struct head {
  uint64_t first_round;
  uint64_t last_round;
  uint64_t rounds_played;
  uint64_t slot_count;
  uint64_t count_bytes;
  uint32_t picture_width;
  uint32_t picture_height;
  shared_options_t options;
} head_t;

typedef struct slot {
  course_t course;
  source_home_t home;
  source_facts_t facts;
  standing_t standing;
  uint64_t vacated_round;
  uint32_t edition;
  bool is_listed;
  bool has_name;
} slot_t;

typedef struct arrival {
  site_t *site;
  head_t *welcome;
  size_t bytes;
} arrival_t;

static void write_slots(site_t *site, output_t *to) {
  for (uint32_t i = 0; i < site->camera_count; i++) {
    const camera_t *camera = &site->cameras[i];
    slot_t slot = {.course = camera->course,
                   .home = site->homes[i],
                   .vacated_round = camera->vacated_round,
                   .edition = camera->edition,
                   .is_listed = camera->is_listed,
                   .has_name = site->names[i] != NULL};
    memcpy(&slot.facts, &site->facts[i], offsetof(source_facts_t, frames));
    slot.facts.health = camera->course.has_ended ? HEALTH_ENDED : HEALTH_DOWN;
    if (site->detection)
      slot.standing = *detection_standing(site, i);
    output_append(to, &slot, sizeof slot);
  }
}

static void write_cameras(const site_t *site, output_t *to) {
  note_t note = {.bytes = malloc(MFAB_MAX_NOTE_BYTES)};
  to->out_of_memory |= !note.bytes;
  for (uint32_t i = 0; note.bytes && i < site->camera_count; i++) {
    const camera_t *camera = &site->cameras[i];
    item_t item = {
        .kind = ITEM_LISTED, .slot = i, .source = camera->source, .mask_stamp = camera->mask_stamp};
    note.length = 0;
    if (camera->source.name && note_add(&note, &item))
      output_append(to, note.bytes, note.length);
  }
  free(note.bytes);
}

mfab_status_t welcome_send(site_t *site, uint64_t round) {
  int newcomer = 0;
  while (newcomer < site->ranks && site->attendees[newcomer].seat.since != round + 1)
    newcomer++;
  if (newcomer == site->ranks)
    return MFAB_OK;
  head_t head = {.first_round = round + 1,
                 .last_round = site->last_round,
                 .rounds_played = site->rounds_played,
                 .slot_count = site->camera_count,
                 .picture_width = site->detection ? detection_model(site)->width : 0,
                 .picture_height = site->detection ? detection_model(site)->height : 0,
                 .options = site_options_list_shared(&site->options)};
  output_t text;
  output_stand_by(&text, "a welcome");
  output_append(&text, &head, sizeof head);
  write_slots(site, &text);
  size_t before = text.length;
  outputs_export_counts(site_outputs(site), &text);
  if (!text.out_of_memory)
    ((head_t *)text.text)->count_bytes = text.length - before;
  write_cameras(site, &text);
  mfab_status_t status =
      text.out_of_memory ? out_of_host_memory()
                         : messenger_send(site->messenger, newcomer, MESSAGE_WELCOME, text.text, text.length);
  free(text.text);
  return status;
}

static mfab_status_t refuse(void) {
  return mfab_fail(MFAB_ERR_PEER, "a rank sent a welcome that cannot be read");
}

/* A rank that is lost may have sent one for a decision that the others voted again. */
static mfab_status_t read_welcome(void *context, int from, const void *body, size_t bytes) {
  arrival_t *arrival = context;
  const head_t *head = body;
  if (bytes < sizeof *head || head->slot_count > MFAB_SITE_MAX_CAMERAS || head->count_bytes > bytes ||
      bytes < sizeof *head + head->slot_count * sizeof(slot_t) + head->count_bytes)
    return refuse();
  if (arrival->welcome || head->first_round != arrival->site->first_round ||
      !messenger_has_kept(arrival->site->messenger, from, head->first_round - 1))
    return MFAB_OK;
  arrival->welcome = malloc(bytes);
  if (!arrival->welcome)
    return out_of_host_memory();
  memcpy(arrival->welcome, body, bytes);
  arrival->bytes = bytes;
  return MFAB_OK;
}

static mfab_status_t wait_for(site_t *site, arrival_t *arrival) {
  for (double deadline_s = now_s() + site->device_info.timeout_s; now_s() < deadline_s;) {
    bool is_alone = messenger_writer(site->messenger) == site->rank;
    mfab_status_t status = mfab_progress(site->fabric);
    if (status >= 0)
      status = messenger_receive(site->messenger);
    if (status < 0 || arrival->welcome)
      return status;
    if (is_alone)
      return mfab_fail(MFAB_ERR_EVICTED, "the ranks that had the cameras have all gone");
    nap_ns(NAP_NS);
  }
  return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for the list of cameras",
                   site->device_info.timeout_s);
}

static mfab_status_t check_settings(const site_t *site, const head_t *head) {
  const mfab_model_t *model = site->detection ? detection_model(site) : &(mfab_model_t){0};
  mfab_status_t status = site_options_compare(&site->options, site->rank, &head->options, site->writer);
  if (status >= 0 && (model->width != head->picture_width || model->height != head->picture_height))
    return mfab_fail(
        MFAB_ERR_ARGUMENT, "the ranks' detectors differ: rank %d's takes %u x %u, and rank %d's %u x %u",
        site->writer, head->picture_width, head->picture_height, site->rank, model->width, model->height);
  return status;
}

static mfab_status_t adopt_camera(site_t *site, const item_t *item, const slot_t *slot) {
  camera_t *camera = &site->cameras[item->slot];
  if (item->kind != ITEM_LISTED || camera->source.name)
    return refuse();
  camera->mask_stamp = item->mask_stamp;
  mfab_status_t status = source_copy(&item->source, &camera->source);
  if (status < 0 || !slot->has_name)
    return status;
  site->names[item->slot] = strdup(item->source.name);
  if (!site->names[item->slot])
    return out_of_host_memory();
  return site->detection ? detection_follow_settings(site, item->slot) : MFAB_OK;
}

static mfab_status_t adopt_slots(site_t *site, const slot_t *slots, const char *note, size_t note_bytes) {
  for (uint32_t i = 0; i < site->camera_count; i++) {
    if (slots[i].home.rank < 0 || slots[i].home.rank >= site->ranks || slots[i].facts.health > HEALTH_ENDED)
      return refuse();
    site->cameras[i] = (camera_t){.course = slots[i].course,
                                  .is_listed = slots[i].is_listed,
                                  .edition = slots[i].edition,
                                  .vacated_round = slots[i].vacated_round};
    site->homes[i] = slots[i].home;
    site->facts[i] = slots[i].facts;
    if (site->detection) {
      detection_follow_size(site, i, 0);
      *detection_standing(site, i) = slots[i].standing;
    }
  }
  mfab_status_t status = MFAB_OK;
  for (size_t at = 0; status == MFAB_OK;) {
    item_t item;
    status = note_read(note, note_bytes, &at, &item);
    if (status == MFAB_OK)
      status = item.slot < site->camera_count ? adopt_camera(site, &item, &slots[item.slot]) : refuse();
  }
  cameras_list_own(site);
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t adopt(site_t *site, const head_t *head, size_t bytes) {
  const slot_t *slots = (const slot_t *)(head + 1);
  const char *counts = (const char *)(slots + head->slot_count);
  const char *note = counts + head->count_bytes;
  site->camera_count = (uint32_t)head->slot_count;
  site->last_round = head->last_round;
  site->rounds_played = head->rounds_played;
  mfab_status_t status = check_settings(site, head);
  if (status >= 0)
    status = adopt_slots(site, slots, note, bytes - (size_t)(note - (const char *)head));
  if (status >= 0)
    status = site_open_outputs(site);
  return status < 0 ? status : outputs_import_counts(site_outputs(site), counts, head->count_bytes);
}

mfab_status_t welcome_await(site_t *site) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++) {
    status = mfab_rounds_get_seat(site->rounds, rank, &site->attendees[rank].seat);
    site->lost[rank] = !site->attendees[rank].seat.is_seated;
  }
  site->first_round = site->rounds_decided = site->map_round = site->attendees[site->rank].seat.since;
  if (site->detection)
    detection_begin_at(site, site->first_round);
  arrival_t arrival = {.site = site};
  messenger_listen(site->messenger, MESSAGE_WELCOME, read_welcome, &arrival);
  if (status >= 0)
    status = wait_for(site, &arrival);
  messenger_listen(site->messenger, MESSAGE_WELCOME, NULL, NULL);
  site->writer = messenger_writer(site->messenger);
  if (status >= 0)
    status = adopt(site, arrival.welcome, arrival.bytes);
  free(arrival.welcome);
  return status;
}
