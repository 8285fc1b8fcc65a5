/* The worker: pops tiles from the focus mailbox, analyses them on its device, and releases them. */
#include "launch/measure.h"
#include "launch/now.h"
#include "launch/plug_in.h"
#include "launch/site/site_state.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH = 256 };

typedef struct scratch {
  mfab_tile_t tiles[BATCH];
  measure_t measures[BATCH];
  float insights[BATCH];
} scratch_t;

struct worker {
  site_t *site;
  mfab_analyser_t analyser; /* empty for edges, which the measures give */
  void *state;
  bool opened;
  mfab_stream_t stream;
  mfab_event_t analysed;
  scratch_t *scratch; /* pinned */
  mfab_lease_t leases[BATCH];
  uint32_t count;
  double free_at_us; /* when the simulated work ends; 0 after a wait for tiles */
  work_totals_t totals;
};

/* A simulated perfect detector: it finds an object in the tile that holds its centre. */
static mfab_status_t consult_truth(void *state, const mfab_tile_t *tiles, uint32_t count, float *insights,
                                   mfab_stream_t stream) {
  (void)stream;
  for (uint32_t i = 0; i < count; i++)
    insights[i] = truth_find(state, tiles[i].source, tiles[i].frame, tiles[i].rect, false) > 0 ? 1.0F : 0.0F;
  return MFAB_OK;
}

static mfab_status_t load_plug_in(worker_t *worker, const char *name) {
  const void *found = NULL;
  mfab_status_t status = plug_in_find(name, "mfab_analyser", &found);
  if (status == MFAB_EMPTY)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "--analyser takes edges, truth or a shared library, and there is no file %s", name);
  if (status < 0)
    return mfab_fail(status, "cannot load the analyser: %s", mfab_last_error());
  if (found && mfab_options_read(&worker->analyser, sizeof worker->analyser, found) < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: %s", name, mfab_last_error());
  if (!worker->analyser.analyse)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s defines no mfab_analyser with an analyse function", name);
  const site_t *site = worker->site;
  status = worker->analyser.open ? worker->analyser.open(site->device, &worker->state) : MFAB_OK;
  worker->opened = status >= 0;
  if (worker->opened && worker->analyser.attention)
    status = mfab_fabric_report_attention(site->fabric, worker->analyser.attention, site->tile_width,
                                          site->tile_height);
  return status < 0 ? mfab_fail(status, "%s: %s", name, mfab_last_error()) : MFAB_OK;
}

mfab_status_t worker_open(site_t *site, worker_t **worker) {
  const char *name = site->options.analyser;
  worker_t *made = *worker = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the worker");
  made->site = site;
  mfab_status_t status = mfab_stream_create(site->device, MFAB_STREAM_FOCUS, &made->stream);
  if (status >= 0)
    status = mfab_event_create(site->device, &made->analysed);
  if (status >= 0)
    status =
        mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, sizeof *made->scratch, (void **)&made->scratch);
  if (status < 0 || strcmp(name, "edges") == 0)
    return status;
  if (strcmp(name, "truth") != 0)
    return load_plug_in(made, name);
  made->analyser.analyse = consult_truth;
  made->state = &site->truth;
  return MFAB_OK;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void worker_close(worker_t *worker) {
  if (!worker)
    return;
  mfab_device_t *device = worker->site->device;
  if (worker->stream)
    (void)mfab_stream_finish(device, worker->stream);
  if (worker->opened && worker->analyser.close)
    worker->analyser.close(worker->state);
  (void)mfab_memory_free(device, MFAB_MEMORY_PINNED, worker->scratch);
  (void)mfab_event_destroy(device, worker->analysed);
  (void)mfab_stream_destroy(device, worker->stream);
  free(worker);
}

static mfab_status_t start_batch(worker_t *worker) {
  site_t *site = worker->site;
  scratch_t *scratch = worker->scratch;
  uint64_t work_us = site->interrupted ? 0 : site->options.work_us;
  /* Simulated work takes a tile at a time, so that the rest stay in the mailbox, where they can expire. */
  mfab_status_t status = mfab_ftm_try_pop_bulk(mfab_fabric_focus(site->fabric), worker->leases,
                                               work_us ? 1 : BATCH, &worker->count, worker->stream);
  if (status != MFAB_OK) {
    worker->free_at_us = 0;
    return status;
  }
  if (work_us > 0)
    worker->free_at_us = (worker->free_at_us > 0 ? worker->free_at_us : now_us()) + (double)work_us;
  for (uint32_t i = 0; status >= 0 && i < worker->count; i++) {
    const mfab_item_t *item = &worker->leases[i].item;
    status = site_locate_tile(site, item->producer, item->label, &scratch->tiles[i]);
    scratch->tiles[i].pixels = item->tensor;
    /* Its camera may have another size by now. */
    scratch->tiles[i].rect.height = (uint32_t)item->tensor.shape[1];
    scratch->tiles[i].rect.width = (uint32_t)item->tensor.shape[2];
    scratch->insights[i] = MFAB_NO_INSIGHT;
  }
  if (status >= 0 && (site->options.verify || !worker->analyser.analyse))
    status = measure_tiles(site->device_info.backend, scratch->tiles, worker->count, scratch->measures,
                           worker->stream);
  if (status < 0)
    return status;
  if (worker->analyser.analyse && worker->analyser.analyse(worker->state, scratch->tiles, worker->count,
                                                           scratch->insights, worker->stream) < 0)
    return mfab_fail(MFAB_ERR_STATE, "the analyser failed: %s", mfab_last_error());
  return mfab_event_record(site->device, worker->analysed, worker->stream);
}

static mfab_status_t finish_batch(worker_t *worker) {
  site_t *site = worker->site;
  const scratch_t *scratch = worker->scratch;
  mfab_status_t status = mfab_event_query(site->device, worker->analysed);
  if (status != MFAB_OK)
    return status < 0 ? status : MFAB_EMPTY;
  if (worker->free_at_us > 0 && !site->interrupted && now_us() < worker->free_at_us)
    return MFAB_QUEUED;
  uint32_t count = worker->count;
  for (uint32_t i = 0; i < count; i++) {
    worker->totals.edges += scratch->measures[i].edges;
    /* The first is told at once, since this rank may not live to give its totals. */
    if (site->options.verify && scratch->measures[i].checksum != worker->leases[i].item.tag &&
        worker->totals.wrong++ == 0)
      site_warn(site, "a tile reached rank %d with a wrong checksum", site->rank);
  }

  worker->count = 0;
  status = mfab_ftm_release_bulk(mfab_fabric_focus(site->fabric), worker->leases, count, scratch->insights,
                                 worker->stream);
  return status == MFAB_LOST ? MFAB_OK : status;
}

mfab_status_t worker_step(worker_t *worker) {
  if (worker->count > 0)
    return finish_batch(worker);
  mfab_status_t status = start_batch(worker);
  if (status != MFAB_OK)
    return status;
  status = finish_batch(worker);
  return status < 0 ? status : MFAB_OK;
}

work_totals_t worker_totals(const worker_t *worker) {
  return worker->totals;
}
