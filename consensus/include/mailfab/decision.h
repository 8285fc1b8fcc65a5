/* What the ranks agree on in a round. */
#ifndef MAILFAB_DECISION_H
#define MAILFAB_DECISION_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

#define MFAB_MAX_FOCUS (1U << 17)
#define MFAB_MAX_TILES (1U << 23) /* on one rank */

/* In a lossless run, the decision of round r + MFAB_INSIGHT_LAG waits for the insight of round r, which
 * moves trust from then on. So the focus mailbox needs room for that many rounds of tiles. */
#define MFAB_INSIGHT_LAG 4

/* Why a tile was chosen. One that its merit alone would have put in focus has MFAB_REASON_SCORE or
 * MFAB_REASON_HOLD, whatever else favours it. */
typedef enum mfab_reason {
  MFAB_REASON_SCORE,
  MFAB_REASON_PIN,
  MFAB_REASON_FLOOR,
  MFAB_REASON_REVISIT,
  MFAB_REASON_EXPLORE,
  MFAB_REASON_HOLD, /* it keeps giving insight, and its merit is that of its hold */
} mfab_reason_t;

/* A static text, such as "score" or "pin", or "unknown". */
MFAB_API const char *mfab_reason_name(mfab_reason_t reason);

/* One chosen tile, and the rank that gets it. */
typedef struct mfab_choice {
  uint32_t producer;
  uint32_t tile;
  float score; /* the fused score, weighed by the trust in its producer */
  int32_t home;
  int32_t rank; /* its worker; -1 when the tile is demoted because no rank has a free slot */
  mfab_reason_t reason;
  uint64_t label; /* what its home's labeller gave it */
  uint64_t reserved;
} mfab_choice_t;

/* A round's choices, which are the same on every rank. Valid until the next decision is taken. */
typedef struct mfab_decision {
  uint64_t round;
  uint32_t flags; /* the OR of the flags with which the ranks closed the round */
  uint32_t count;
  const mfab_choice_t *choices; /* best first */
} mfab_decision_t;

#define MFAB_NO_BUNDLE 0xffffffffU

/* Fits a round's tiles to a budget other than their number. `offer` has the top K, with no ranks yet, and
 * each of `bundles` starts as MFAB_NO_BUNDLE. A tile that is left so drops out of the decision. Tiles that
 * are given the same number, below K, go to one rank. Every rank runs it when it takes the decision, and must
 * give the same answer. It must not call the fabric or the rounds. A bundle is placed as its best tile would
 * be, and the ranks' shares then count bundles. If a worker dies, a bundle's tiles may go to different ranks.
 */
typedef void (*mfab_bundler_t)(void *context, const mfab_decision_t *offer, uint32_t *bundles);

MFAB_END_DECLS
#endif
