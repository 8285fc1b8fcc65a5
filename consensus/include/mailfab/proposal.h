/* The reconfigure motion: what a rank proposes, and what every rank hears of it in a decision.
 *
 * Proposals go by age and then by rank, and each has its verdict once the one before it is in force. One that
 * does not fit at its turn is refused whole: an id that is taken or unknown, a home that is lost, more tiles
 * on a rank than `max_tiles`, or revisits that find no gap, as may happen when they nearly fill K. After a
 * death the survivors have one verdict, or none if the proposer died before any of them had it.
 *
 * Tiles in flight end and are counted as usual. If their producer was removed, moved or resized, their
 * insight moves only the trust in observers. A producer that is added or resized has its revisits placed
 * where the fewest tiles are due. A rank or a job may have no producer, but must still close rounds, or no
 * proposal can pass. */
#ifndef MAILFAB_PROPOSAL_H
#define MAILFAB_PROPOSAL_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

/* What the decision of round r accepts holds from round r + MFAB_RECONFIGURE_LAG, which no rank can have
 * signalled by then. */
#define MFAB_RECONFIGURE_LAG 4

#define MFAB_MAX_CHANGES (1U << 15)
#define MFAB_MAX_NOTE_BYTES (1U << 20)

/* As a producer's cap or floor: it has none, whatever the job's is. */
#define MFAB_EXEMPT 0xffffffffU

/* What one producer has in place of the job's settings. All zeros are the defaults. */
typedef struct mfab_producer_terms {
  uint32_t cap;         /* default: the job's */
  uint32_t floor;       /* default: the job's */
  float trust;          /* up to 1; default: what it has earned, or 1 for a new producer */
  float dull;           /* its dull level, a score; it counts only with `trust` */
  uint32_t reserved[2]; /* zero */
} mfab_producer_terms_t;

/* What a change does to its producer. */
typedef enum mfab_change_kind {
  MFAB_CHANGE_ADD,    /* the id must be free, and inherits nothing from an earlier use */
  MFAB_CHANGE_REMOVE, /* reads only the id */
  MFAB_CHANGE_UPDATE, /* sets every field, and keeps its trust; new tiles or a new home end holds and pins */
} mfab_change_kind_t;

/* One change to the job's producers. */
typedef struct mfab_change {
  mfab_change_kind_t kind;
  uint32_t id;
  uint32_t tiles;
  int32_t home;
  mfab_producer_terms_t terms;
} mfab_change_t;

/* Changes that apply in order, and all or none. So a removal and an addition of one id replace a producer. */
typedef struct mfab_proposal {
  size_t size;
  const mfab_change_t *changes;
  uint32_t change_count; /* may be 0 */
  uint32_t note_bytes;
  const void *note; /* any bytes, for every rank */
  uint64_t version; /* unless 0, it is refused if it would not make exactly this version */
} mfab_proposal_t;

/* The verdict on a proposal, which is the same on every rank. */
typedef struct mfab_reconfiguration {
  mfab_status_t status; /* MFAB_OK, or the error for which it was refused; then nothing changes */
  int32_t proposer;
  const char *refusal; /* the error's text, or "" */
  uint64_t round;      /* the first that has the changes; 0 if refused */
  uint64_t version;    /* the proposals accepted so far, with this one if it was */
  const mfab_change_t *changes;
  uint32_t change_count;
  uint32_t note_bytes;
  const void *note; /* aligned to 8 bytes */
} mfab_reconfiguration_t;

MFAB_END_DECLS
#endif
