/* Kernels whose PTX lane-ptx reads. */
#include <mailfab/lane.cuh>

extern "C" __global__ void push_one(mfab_lane_view_t view, void *record) {
  mfab::lane(view).try_push(mfab::warp(), record);
}

extern "C" __global__ void pop_one(mfab_lane_view_t view, void *record) {
  mfab::lane(view).try_pop(mfab::warp(), record);
}

extern "C" __global__ void push_bulk(mfab_lane_view_t view, void *records, uint64_t count) {
  mfab::lane(view).try_push_bulk(mfab::block(), records, count);
}

extern "C" __global__ void pop_bulk(mfab_lane_view_t view, void *records, uint64_t most) {
  mfab::lane(view).try_pop_bulk(mfab::block(), records, most);
}
