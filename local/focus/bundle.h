/* What a message holds, at its receiver. One entry of the focus mailbox stands for all of it, so a message is
 * popped, shed and released whole, and the parts of several senders' messages cannot fill the mailbox. */
#ifndef MFAB_LOCAL_BUNDLE_H
#define MFAB_LOCAL_BUNDLE_H

#include <mailfab/ftm.h>

#include <sys/queue.h>

typedef struct mfab_bundle {
  STAILQ_ENTRY(mfab_bundle) link;
  uint32_t number;     /* as its items are marked */
  uint32_t part_count; /* that the sender has announced */
  uint32_t parts_come;
  unsigned char *bytes; /* from malloc, or NULL */
  size_t byte_count;
  uint64_t held_bytes; /* those, and the parts' */
  mfab_tensor_t *tensors;
  mfab_item_t parts[];
} mfab_bundle_t;

/* NULL if there is no memory. */
mfab_bundle_t *mfab_bundle_create(uint32_t number, uint32_t part_count);
/* For a bundle that no mailbox has taken, or NULL. */
void mfab_bundle_free(mfab_bundle_t *bundle);

#endif
