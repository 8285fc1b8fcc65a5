#include "launch/site/learnt.h"

#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/detection.h"
#include "launch/site/service/saver.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In seconds. A camera learns fastest at first, and a disk wears with each write. */
#define FIRST_GAP_S 1.0
#define MOST_GAP_S 60.0
#define LOOK_AGAIN_S 0.05
#define WARNING_GAP_S 600.0

enum { NAP_NS = 1000000 };

struct learnt {
  saver_t *saver;
  double look_at_s;
  double quiet_until_s;
  saving_t observers;
};

mfab_status_t learnt_open(site_t *site) {
  const char *folder = site->options.state;
  struct stat facts;
  if (!folder)
    return MFAB_OK;
  if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || stat(folder, &facts) != 0 || access(folder, W_OK) != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--state: cannot write in %s: %s", folder, strerror(errno));
  if (!S_ISDIR(facts.st_mode))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--state takes a folder, and %s is none", folder);
  site->learnt = calloc(1, sizeof *site->learnt);
  return site->learnt ? saver_open(&site->learnt->saver) : out_of_host_memory();
}

void learnt_close(site_t *site) {
  if (site->learnt)
    saver_close(site->learnt->saver);
  free(site->learnt);
}

static void put_off(saving_t *saving) {
  saving->gap_s = fmin(fmax(2 * saving->gap_s, FIRST_GAP_S), MOST_GAP_S);
  saving->due_s = now_s() + saving->gap_s;
}

/* Gives the state of the camera `name`, or with NULL the observers', to `adopt`. */
static void load(site_t *site, const char *name, void *to,
                 mfab_status_t (*adopt)(site_t *site, const state_header_t *state, void *to)) {
  char *path = state_path(site->options.state, name);
  state_header_t *state = NULL;
  mfab_status_t status = path ? state_read(path, &state) : out_of_host_memory();
  if (status == MFAB_OK)
    status = adopt(site, state, to);
  if (status < 0)
    site_warn(site, "%s: a fresh start, since %s cannot be used: %s", name ? name : "the observers",
              path ? path : "its state", mfab_last_error());
  free(state);
  free(path);
}

static mfab_status_t adopt_skills(site_t *site, const state_header_t *state, void *skills) {
  (void)site;
  memcpy(skills, state->skills, sizeof state->skills);
  return MFAB_OK;
}

mfab_status_t learnt_share_skills(site_t *site, float skills[MFAB_VISION_OBSERVERS]) {
  size_t bytes = MFAB_VISION_OBSERVERS * sizeof *skills;
  memset(skills, 0, bytes);
  if (!site->learnt || site->detection || site->is_guest)
    return MFAB_OK;
  float *all = calloc((size_t)site->ranks, bytes);
  if (!all)
    return mfab_fabric_abort(site->fabric, out_of_host_memory());
  put_off(&site->learnt->observers);
  if (site->rank == site->writer)
    load(site, NULL, skills, adopt_skills);
  mfab_status_t status = mfab_fabric_allgather(site->fabric, skills, bytes, all);
  memcpy(skills, all + (size_t)site->writer * MFAB_VISION_OBSERVERS, bytes);
  free(all);
  return status;
}

/* All but the trust. */
static mfab_status_t describe(site_t *site, uint32_t source, state_header_t *header) {
  mfab_camera_info_t info = {.size = sizeof info};
  mfab_status_t status = mfab_vision_get_camera(site->vision, source, &info);
  *header =
      (state_header_t){.vision_bytes = info.state_bytes,
                       .places_bytes = site->detection ? places_bytes(detection_places(site, source)) : 0,
                       .location = site->cameras[source].opened_location,
                       .width = info.width,
                       .height = info.height};
  return status;
}

static mfab_status_t adopt_camera(site_t *site, const state_header_t *state, void *to) {
  camera_t *camera = to;
  uint32_t source = (uint32_t)(camera - site->cameras);
  state_header_t now;
  mfab_status_t status = describe(site, source, &now);
  if (status < 0)
    return status;
  if (state->location != now.location)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the camera's url has changed");
  if (state->width != now.width || state->height != now.height)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the camera's size has changed from %ux%u to %ux%u", state->width,
                     state->height, now.width, now.height);
  if (state->places_bytes != now.places_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "it was learnt %s a detector",
                     state->places_bytes ? "with" : "without");
  status = mfab_vision_import(site->vision, source, state + 1, state->vision_bytes, site->signal_stream);
  if (status < 0)
    return status;
  if (site->detection)
    places_import(detection_places(site, source), (const char *)(state + 1) + state->vision_bytes);
  camera->trust = state->trust;
  camera->dull = state->dull;
  return MFAB_OK;
}

void learnt_restore(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  camera->trust = camera->dull = 0;
  if (!site->learnt)
    return;
  camera->saving = (saving_t){0};
  put_off(&camera->saving);
  load(site, site->names[source], camera, adopt_camera);
}

static void note_trouble(site_t *site, mfab_status_t status) {
  if (status >= 0 || now_s() < site->learnt->quiet_until_s)
    return;
  site->learnt->quiet_until_s = now_s() + WARNING_GAP_S;
  site_warn(site, "%s; the state that was saved last is kept", mfab_last_error());
}

/* Takes over `state`, unless `status` is an error; then it frees it. */
static void hand_in(site_t *site, const char *name, state_header_t *state, mfab_status_t status) {
  char *path = status < 0 ? NULL : state_path(site->options.state, name);
  if (path) {
    status = saver_add(site->learnt->saver, path, state);
  } else {
    free(state);
    status = status < 0 ? status : out_of_host_memory();
  }
  note_trouble(site, status);
}

static mfab_status_t export_camera(site_t *site, uint32_t source, state_header_t **state) {
  state_header_t header;
  uint32_t count = 0;
  mfab_status_t status = describe(site, source, &header);
  if (status >= 0)
    status = mfab_rounds_get_producers(site->rounds, UINT64_MAX, site->producers, site->capacity, &count);
  if (status < 0)
    return status;
  for (const mfab_producer_state_t *producer = site->producers; producer < site->producers + count;
       producer++) {
    header.trust = producer->id == source ? producer->terms.trust : header.trust;
    header.dull = producer->id == source ? producer->terms.dull : header.dull;
  }
  *state = malloc(state_bytes(&header));
  if (!*state)
    return out_of_host_memory();
  **state = header;
  if (site->detection)
    places_export(detection_places(site, source), (char *)(*state + 1) + header.vision_bytes);
  return mfab_vision_export(site->vision, source, *state + 1, header.vision_bytes, site->signal_stream);
}

/* A camera that has given no frame since has nothing new, and one that never did may have a size that was
 * only assumed. */
void learnt_save(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  if (!site->learnt || !camera->has_learnt)
    return;
  camera->has_learnt = false;
  put_off(&camera->saving);
  state_header_t *state = NULL;
  mfab_status_t status = export_camera(site, source, &state);
  hand_in(site, site->names[source], state, status);
}

static void save_skills(site_t *site) {
  float skills[MFAB_MAX_OBSERVERS];
  put_off(&site->learnt->observers);
  if (site->detection || site->rank != site->writer)
    return;
  state_header_t *state = calloc(1, sizeof *state);
  mfab_status_t status = state ? mfab_rounds_get_skills(site->rounds, skills) : out_of_host_memory();
  if (status >= 0)
    memcpy(state->skills, skills, sizeof state->skills);
  hand_in(site, NULL, state, status);
}

void learnt_step(site_t *site) {
  learnt_t *learnt = site->learnt;
  if (!learnt || now_s() < learnt->look_at_s)
    return;
  learnt->look_at_s = now_s() + LOOK_AGAIN_S;
  note_trouble(site, saver_take_error(learnt->saver));
  if (!saver_is_idle(learnt->saver))
    return;
  const camera_t *oldest = NULL;
  for (uint32_t own = 0; own < site->own_count; own++) {
    const camera_t *camera = &site->cameras[site->own[own]];
    if (camera->has_learnt && (!oldest || camera->saving.due_s < oldest->saving.due_s))
      oldest = camera;
  }
  if (oldest && now_s() > oldest->saving.due_s)
    learnt_save(site, (uint32_t)(oldest - site->cameras));
  if (now_s() > learnt->observers.due_s)
    save_skills(site);
}

/* The peers wait for this rank meanwhile, so it gives up first. The close writes what is left. */
void learnt_finish(site_t *site) {
  if (!site->learnt)
    return;
  for (uint32_t own = 0; own < site->own_count; own++)
    learnt_save(site, site->own[own]);
  save_skills(site);
  for (double end_s = now_s() + site->device_info.timeout_s / 2;
       !saver_is_idle(site->learnt->saver) && now_s() < end_s;)
    nap_ns(NAP_NS);
  note_trouble(site, saver_take_error(site->learnt->saver));
}
