/* A board's memory for one config. A board has two, which take turns, so that the signals of the rounds on
 * both sides of a reconfiguration can be heard at once. Call it within the device's scope. */
#ifndef MFAB_CONSENSUS_LAYOUT_H
#define MFAB_CONSENSUS_LAYOUT_H

#include "consensus/config.h"
#include "consensus/score/pass.h"

MFAB_BEGIN_DECLS

/* It starts zeroed. */
typedef struct mfab_layout {
  void *on_device; /* NULL until it is reserved */
  void *pinned;
  mfab_pass_t pass;   /* the layout fills in its field and its arrays */
  mfab_plot_t *plots; /* pinned, as are the next four */
  int16_t *plot_of;
  mfab_pin_change_t *pin_changes;
  mfab_hold_change_t *hold_changes;
  uint64_t *shortlists[2];
  mfab_plot_t *device_plots;
  int16_t *device_plot_of;
  mfab_pin_t *pins;
  uint32_t *holds;
} mfab_layout_t;

/* Allocates for any config that gives this home up to `room` tiles. */
mfab_status_t mfab_layout_reserve(mfab_layout_t *layout, mfab_device_t *device, const mfab_terms_t *terms,
                                  uint32_t room);
/* `own` has the ids of this home's producers, in the order of a map's scores. The layout must have room for
 * them, and no work may be using it. */
mfab_status_t mfab_layout_build(mfab_layout_t *layout, mfab_device_t *device, const mfab_config_t *config,
                                const uint32_t *own, uint32_t own_count);
mfab_status_t mfab_layout_free(mfab_layout_t *layout, mfab_device_t *device);

mfab_status_t mfab_layout_upload_plots(const mfab_layout_t *layout, mfab_device_t *device,
                                       mfab_stream_t stream);
/* Copies the pins and holds of the tiles that `config`, which is the layout's own, has left as they were. */
mfab_status_t mfab_layout_inherit(mfab_layout_t *layout, const mfab_layout_t *from, mfab_device_t *device,
                                  const mfab_config_t *config, mfab_stream_t stream);

MFAB_END_DECLS
#endif
