/* The kernels of fabric.tile_latency. They end by `timeout_ns`, and add what they missed to `*device_wrong`.
 */
#ifndef MAILFAB_BENCH_FABRIC_TILES_H
#define MAILFAB_BENCH_FABRIC_TILES_H

#include "launch/bench/fabric_kernels.h"

#include <mailfab/tiles.h>

MFAB_BEGIN_DECLS

enum { FABRIC_TILE_BYTES = 4096, FABRIC_TILE_SLOTS = 16 };

/* Each pulse is a tile of `memory`, which has one for each slot. */
mfab_status_t fabric_lend_pulses(mfab_tiles_view_t view, int peer, void *memory, fabric_pulses_t pulses,
                                 mfab_stream_t stream);
mfab_status_t fabric_borrow_pulses(mfab_tiles_view_t view, fabric_pulses_t pulses, mfab_stream_t stream);

MFAB_END_DECLS
#endif
