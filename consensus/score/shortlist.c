#include "consensus/score/shortlist.h"

/* Puts `key` in place of the least of a heap. */
static void replace_least(uint64_t *heap, uint32_t size, uint64_t key) {
  uint32_t at = 0;
  for (uint32_t child = 1; child < size; child = 2 * at + 1) {
    child += child + 1 < size && heap[child + 1] < heap[child];
    if (heap[child] >= key)
      break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = key;
}

/* Leaves a heap of the `most` highest keys, padded with zeros, whose least comes first. */
static void keep_highest(const uint64_t *keys, uint32_t count, uint32_t most, uint64_t *heap) {
  for (uint32_t i = 0; i < most; i++)
    heap[i] = 0;
  for (uint32_t i = 0; i < count; i++)
    if (keys[i] > heap[0])
      replace_least(heap, most, keys[i]);
}

/* The bound that the `most` highest keys reach, and no others. */
static uint64_t bound_of(const uint64_t *keys, uint32_t count, uint32_t most, uint64_t *heap) {
  if (most >= count)
    return 1;
  keep_highest(keys, count, most, heap);
  return heap[0] ? heap[0] : 1;
}

static void limit_producer(const mfab_rules_t *rules, const mfab_plot_t *plot, uint64_t *keys,
                           uint64_t *heap) {
  uint32_t promotions = mfab_promotions(rules, plot);
  uint64_t kept = plot->cap ? bound_of(keys, plot->tiles, plot->cap, heap) : 1;
  uint64_t promoted = promotions ? bound_of(keys, plot->tiles, promotions, heap) : UINT64_MAX;
  for (uint32_t tile = 0; tile < plot->tiles; tile++)
    keys[tile] = mfab_limit_key(rules, plot, keys[tile], kept, promoted);
}

mfab_list_t mfab_shortlist(const mfab_rules_t *rules, const mfab_field_t *field, uint64_t *keys,
                           uint64_t *heap, uint64_t *memory, uint64_t *ignored) {
  uint64_t bad = 0;
  for (uint32_t index = 0; index < field->tiles; index++) {
    uint32_t reading = mfab_fuse(rules, field, index);
    bad += !reading && field->map && mfab_score_is_bad(field->map[index]);
    keys[index] = mfab_tile_key(rules, field, index, reading);
  }
  *ignored += bad;
  for (uint32_t i = 0; mfab_rules_limit_producers(rules) && i < field->plot_count; i++)
    limit_producer(rules, &field->plots[i], keys + field->plots[i].first, heap);

  uint32_t size = rules->focus < field->tiles ? rules->focus : field->tiles;
  if (size)
    keep_highest(keys, field->tiles, size, heap);
  uint32_t count = 0;
  for (uint32_t i = 0; i < size; i++)
    count += heap[i] != 0;
  mfab_list_t list = mfab_list_in(memory, count);
  for (; size; size--) {
    if (heap[0])
      mfab_enlist(rules, field, list, size - 1, heap[0]);
    replace_least(heap, size - 1, heap[size - 1]);
  }
  return list;
}
