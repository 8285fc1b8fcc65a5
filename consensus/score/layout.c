#include "consensus/score/layout.h"

#include "local/device/backend.h"
#include "local/device/carve.h"
#include "local/error.h"

static void lay_out(mfab_layout_t *layout, const mfab_terms_t *terms, mfab_carver_t *on_device,
                    mfab_carver_t *pinned) {
  mfab_pass_t *pass = &layout->pass;
  uint32_t tiles = pass->field.tiles;
  uint32_t listed = (terms->focus < tiles ? terms->focus : tiles) + 1;
  uint32_t groups = mfab_group_sets(listed - 1) * MFAB_GROUPS_PER_SET;
  pass->sheets = mfab_carve(on_device, MFAB_SHEETS * mfab_sheet_words(pass), sizeof *pass->sheets);
  pass->keys = mfab_carve(on_device, tiles, sizeof *pass->keys);
  pass->survivors = mfab_carve(on_device, tiles, sizeof *pass->survivors);
  pass->maxima = mfab_carve(on_device, groups + mfab_strands(groups, tiles), sizeof *pass->maxima);
  pass->staged = mfab_carve(on_device, listed, MFAB_LIST_BYTES_PER_TILE);
  layout->device_plots = mfab_carve(on_device, pass->field.plot_count, sizeof *layout->plots);
  layout->device_plot_of = mfab_carve(on_device, MFAB_MAX_PRODUCERS, sizeof *layout->plot_of);
  layout->pins = terms->pin ? mfab_carve(on_device, tiles, sizeof *layout->pins) : NULL;
  layout->holds = mfab_carve(on_device, terms->no_hold ? 0 : tiles, sizeof *layout->holds);

  layout->plots = mfab_carve(pinned, pass->field.plot_count, sizeof *layout->plots);
  layout->plot_of = mfab_carve(pinned, MFAB_MAX_PRODUCERS, sizeof *layout->plot_of);
  layout->pin_changes = mfab_carve(pinned, terms->pin ? listed : 0, sizeof *layout->pin_changes);
  layout->hold_changes = mfab_carve(pinned, listed, sizeof *layout->hold_changes);
  layout->shortlists[0] = mfab_carve(pinned, listed, MFAB_LIST_BYTES_PER_TILE);
  layout->shortlists[1] = mfab_carve(pinned, listed, MFAB_LIST_BYTES_PER_TILE);

  pass->field.plots = layout->device_plots;
  pass->field.plot_of = layout->device_plot_of;
  pass->field.pins = layout->pins;
}

mfab_status_t mfab_layout_reserve(mfab_layout_t *layout, mfab_device_t *device, const mfab_terms_t *terms,
                                  uint32_t room) {
  mfab_layout_t largest = {.pass = {.rules.observers = terms->observers,
                                    .field = {.tiles = room, .plot_count = MFAB_MAX_PRODUCERS}}};
  mfab_carver_t on_device = {0};
  mfab_carver_t pinned = {0};
  lay_out(&largest, terms, &on_device, &pinned);
  mfab_status_t status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, on_device.bytes, &layout->on_device);
  if (status != MFAB_OK)
    return status;
  return mfab_memory_alloc(device, MFAB_MEMORY_PINNED, pinned.bytes, &layout->pinned);
}

mfab_status_t mfab_layout_upload_plots(const mfab_layout_t *layout, mfab_device_t *device,
                                       mfab_stream_t stream) {
  size_t bytes = layout->pass.field.plot_count * sizeof *layout->plots;
  return bytes ? device->ops.copy(layout->device_plots, layout->plots, bytes, stream) : MFAB_OK;
}

static mfab_status_t survey(mfab_layout_t *layout, mfab_device_t *device, const mfab_config_t *config,
                            const uint32_t *own) {
  for (uint32_t id = 0; id < MFAB_MAX_PRODUCERS; id++)
    layout->plot_of[id] = mfab_config_knows(config, id) ? MFAB_ELSEWHERE : MFAB_UNKNOWN_PRODUCER;
  uint32_t first = 0;
  for (uint32_t i = 0; i < layout->pass.field.plot_count; i++) {
    layout->plots[i] = mfab_config_plot(config, own[i], first);
    layout->plot_of[own[i]] = (int16_t)i;
    first += layout->plots[i].tiles;
  }
  mfab_status_t status = mfab_layout_upload_plots(layout, device, device->setup_stream);
  if (status == MFAB_OK)
    status = device->ops.copy(layout->device_plot_of, layout->plot_of,
                              MFAB_MAX_PRODUCERS * sizeof *layout->plot_of, device->setup_stream);
  return status == MFAB_OK ? mfab_stream_drain(device, device->setup_stream) : status;
}

mfab_status_t mfab_layout_build(mfab_layout_t *layout, mfab_device_t *device, const mfab_config_t *config,
                                const uint32_t *own, uint32_t own_count) {
  layout->pass.rules.observers = config->terms.observers;
  layout->pass.field = (mfab_field_t){.plot_count = own_count};
  for (uint32_t i = 0; i < own_count; i++)
    layout->pass.field.tiles += config->tiles_of[own[i]];
  mfab_carver_t on_device = {layout->on_device, 0};
  lay_out(layout, &config->terms, &on_device, &(mfab_carver_t){layout->pinned, 0});
  mfab_status_t status = device->ops.fill(on_device.base, 0, on_device.bytes, device->setup_stream);
  return status == MFAB_OK ? survey(layout, device, config, own) : status;
}

mfab_status_t mfab_layout_free(mfab_layout_t *layout, mfab_device_t *device) {
  mfab_status_t status = mfab_memory_free(device, MFAB_MEMORY_DEVICE, layout->on_device);
  return mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, layout->pinned));
}

/* Tiles that lie together in both layouts. */
typedef struct run {
  uint32_t to;
  uint32_t from;
  uint32_t tiles;
} run_t;

static mfab_status_t copy_run(const mfab_layout_t *layout, const mfab_layout_t *from, mfab_device_t *device,
                              run_t run, mfab_stream_t stream) {
  mfab_status_t status = MFAB_OK;
  if (run.tiles && layout->pins)
    status = device->ops.copy(layout->pins + run.to, from->pins + run.from, run.tiles * sizeof *from->pins,
                              stream);
  if (status == MFAB_OK && run.tiles && from->pass.field.holds)
    status = device->ops.copy(layout->holds + run.to, from->holds + run.from, run.tiles * sizeof *from->holds,
                              stream);
  return status;
}

mfab_status_t mfab_layout_inherit(mfab_layout_t *layout, const mfab_layout_t *from, mfab_device_t *device,
                                  const mfab_config_t *config, mfab_stream_t stream) {
  run_t run = {0};
  layout->pass.field.holds = from->pass.field.holds ? layout->holds : NULL;
  for (const mfab_plot_t *plot = layout->plots; plot < layout->plots + layout->pass.field.plot_count;
       plot++) {
    if (!mfab_config_keeps(config, plot->producer))
      continue;
    uint32_t first = from->plots[from->plot_of[plot->producer]].first;
    if (plot->first != run.to + run.tiles || first != run.from + run.tiles) {
      mfab_status_t status = copy_run(layout, from, device, run, stream);
      if (status != MFAB_OK)
        return status;
      run = (run_t){plot->first, first, 0};
    }
    run.tiles += plot->tiles;
  }
  return copy_run(layout, from, device, run, stream);
}
