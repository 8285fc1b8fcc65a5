/* Compiled only to PTX, in which orderings.py looks for each release and acquire. */
#define __builtin_expect(value, likely) (value) /* or rare steps move to the end of the text */
#include <mailfab/device.cuh>

extern "C" {

__global__ void push(mfab_pbm_view_t view, const uint4 *record) {
  mfab::producer(view).try_push_bulk(mfab::warp(), record, 1);
}

__global__ void pop(mfab_pbm_view_t view, uint4 *record) {
  view.lossy = 0;
  mfab::consumer(view).try_pop(mfab::warp(), record);
}

__global__ void pop_lossy(mfab_pbm_view_t view, uint4 *record) {
  view.lossy = 1;
  mfab::consumer(view).try_pop(mfab::warp(), record);
}

__global__ void tell_the_host(mfab_ftm_view_t view, uint64_t lease) {
  mfab::focus(view).release(lease);
}

__global__ void publish_to_peers(mfab_pbm_view_t view, mfab_ring_span_t span) {
  mfab_sender_finish(&view, mfab_team_of(~0U), span);
}

__global__ void find_published(mfab_pbm_view_t view, uint64_t *done) {
  *done = mfab_source_frontier(&view, mfab_team_of(~0U));
}

__global__ void credit_the_sender(mfab_pbm_view_t view, mfab_ring_span_t span) {
  mfab_source_finish(&view, mfab_team_of(~0U), span);
}

__global__ void push_lone(mfab_pbm_view_t view, mfab_ring_cursor_t cursor, const uint4 *record) {
  mfab::span slot;
  mfab::detail::push_lone(view, cursor, record, 128, slot);
}

__global__ void pop_lone(mfab_pbm_view_t view, mfab_ring_cursor_t cursor, uint4 *record) {
  mfab::detail::pop_lone(view, cursor, 1, record);
}

__global__ void cross_a_link(const uint64_t *theirs, uint64_t *ours) {
  mfab_store_release_system(ours, mfab_load_acquire_system(theirs));
}
}
