#ifndef MFAB_LOCAL_FTM_HOLDINGS_H
#define MFAB_LOCAL_FTM_HOLDINGS_H

#include <mailfab/ftm.h>

typedef struct mfab_holdings {
  uint64_t leased_tensors; /* these two are the owner's */
  uint64_t leased_bytes;
  uint64_t depth;   /* the items of any owner that a pop could take */
  uint64_t misses;  /* pops that passed over waiting items and found nothing, so far */
  bool watch_unmet; /* no item matches some watch, whose reader may be asleep and so never miss */
} mfab_holdings_t;

/* For a mailbox on the host. It looks at every entry, so call it seldom. */
mfab_holdings_t mfab_ftm_get_holdings(mfab_ftm_t *ftm, mfab_owner_t owner);

#endif
