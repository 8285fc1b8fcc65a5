/* A home's memory of the tiles in which its workers keep finding something. Whoever stands still fades from
 * every score of motion, so such a tile is held in focus until a look at it finds nothing. What
 * has long shown no change needs only an occasional look, so its hold then rests. */
#ifndef MFAB_CONSENSUS_HOLDS_H
#define MFAB_CONSENSUS_HOLDS_H

#include "consensus/config.h"

MFAB_BEGIN_DECLS

/* Insight comes rounds late, and most objects have moved on by then. So until a tile has had finds for this
 * many beats, with hardly a frame left out, its hold takes only a slot that no score wants. */
enum { MFAB_BEATS_FOR_FIRM_HOLD = 16 };

/* What a worker made of a tile. */
typedef struct mfab_look {
  uint64_t round;
  uint32_t producer;
  uint32_t tile;
  uint32_t merit; /* that its score had earned; 0 if it was held */
  bool found;
} mfab_look_t;

typedef struct mfab_holds mfab_holds_t;

mfab_status_t mfab_holds_create(const mfab_config_t *config, uint32_t home, mfab_holds_t **holds);
void mfab_holds_destroy(mfab_holds_t *holds);
/* New holds take over what `from`, which has the config before theirs, knows of the tiles that stay. */
void mfab_holds_inherit(mfab_holds_t *holds, const mfab_holds_t *from, uint32_t home);

/* From one round to the next, up to MFAB_MOST_INTERVAL_MS. Until it is given, every frame counts as a beat.
 */
void mfab_holds_set_interval(mfab_holds_t *holds, uint32_t interval_ms);

/* While this is false, a look that found nothing teaches nothing. */
bool mfab_holds_any(const mfab_holds_t *holds);
void mfab_holds_learn(mfab_holds_t *holds, mfab_look_t look);

/* Takes a tile whose hold has changed since it was last taken, and gives the hold as mfab_field_t has it.
 * False when there is none. */
bool mfab_holds_take_change(mfab_holds_t *holds, uint32_t *producer, uint32_t *tile, uint32_t *hold);

MFAB_END_DECLS
#endif
