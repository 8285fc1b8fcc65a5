/* The checks on an item, and its refusal, for every call that takes one. */
#ifndef MFAB_LOCAL_ITEM_H
#define MFAB_LOCAL_ITEM_H

#include "local/device/pool_holds.h"

#include <mailfab/ftm.h>

/* What an owner is to be told, and the hold to give up afterwards. */
typedef struct mfab_ending {
  mfab_owner_t owner;
  mfab_item_t item;
  mfab_outcome_t outcome;
  float insight;
  mfab_block_t block;
} mfab_ending_t;

/* A message travels as its tensors, the parts, and then one empty item, the head. Their first reserved word
 * holds one of these marks, and the second the message's number among those from its rank to that peer. */
enum { MFAB_MARK_PART = 0x4d465054, MFAB_MARK_HEAD = 0x4d464844 };

/* Whether more of the item's message follows it. */
static inline bool mfab_item_is_part(const mfab_item_t *item) {
  return item->reserved[0] == MFAB_MARK_PART;
}

static inline bool mfab_item_is_marked(const mfab_item_t *item) {
  return item->reserved[0] == MFAB_MARK_PART || item->reserved[0] == MFAB_MARK_HEAD;
}

static inline void mfab_item_unmark(mfab_item_t *item) {
  item->reserved[0] = 0;
  item->reserved[1] = 0;
}

/* The bytes of the elements of an item that has been checked. */
uint64_t mfab_item_bytes(const mfab_item_t *item);

/* Checks an item's fields and tensor. It does not look at where the memory is. */
mfab_status_t mfab_item_check_fields(const mfab_item_t *item, mfab_extent_t *extent);
/* The same, and finds its pool block. */
mfab_status_t mfab_item_check(mfab_device_t *device, const mfab_item_t *item, mfab_extent_t *extent,
                              mfab_block_t *block);
/* Refuses memory that this device's kernels cannot read. Call within the device's scope. */
mfab_status_t mfab_item_check_location(mfab_device_t *device, const mfab_item_t *item);
/* Checks the fields, finds the block, and checks the location of memory that is in no pool. */
mfab_status_t mfab_item_check_all(mfab_device_t *device, const mfab_item_t *item, mfab_block_t *block);

/* Tells the owner of the items that were not taken, and returns MFAB_OK or MFAB_FULL. */
mfab_status_t mfab_refuse_rest(const mfab_item_t *items, uint32_t count, uint32_t taken, mfab_owner_t owner);

#endif
