#include "consensus/sort.h"

#include <stdbool.h>

const mfab_ranked_t *mfab_sort(mfab_ranked_t *list, uint32_t count) {
  mfab_ranked_t *merged = list + count;
  for (uint32_t run = 1; run < count; run *= 2) {
    for (uint32_t first = 0; first < count; first += 2 * run) {
      uint32_t middle = first + run < count ? first + run : count;
      uint32_t end = middle + run < count ? middle + run : count;
      for (uint32_t left = first, right = middle, at = first; at < end; at++) {
        bool from_right = left == middle || (right < end && list[right].key > list[left].key);
        merged[at] = list[from_right ? right++ : left++];
      }
    }
    mfab_ranked_t *sorted = merged;
    merged = list;
    list = sorted;
  }
  return list;
}
