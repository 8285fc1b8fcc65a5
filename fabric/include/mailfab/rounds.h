/* Rounds: all ranks agree on the best K tiles, and on the rank that gets each.
 *
 * For each round, every rank pushes its signals, closes the round, takes the decision, and hands over the
 * chosen tiles that it is home to. Workers pop them from the focus mailbox and release them with insight.
 * The threading rule is the fabric's. */
#ifndef MAILFAB_ROUNDS_H
#define MAILFAB_ROUNDS_H

#include <mailfab/decision.h>
#include <mailfab/fabric.h>
#include <mailfab/proposal.h>
#include <mailfab/signal.h>

MFAB_BEGIN_DECLS

/* Rounds that may be signalled beyond the last decision taken. */
#define MFAB_OPEN_ROUNDS 2

#define MFAB_DEFAULT_MAX_TILES 4096

/* This rank's part in a job's rounds. */
typedef struct mfab_rounds mfab_rounds_t;

/* A source of tiles, such as a camera. */
typedef struct mfab_producer {
  uint32_t id; /* unique in the job, and below MFAB_MAX_PRODUCERS */
  uint32_t tiles;
  uint32_t reserved[2]; /* zero */
} mfab_producer_t;

/* Gives 64 bits that travel with a tile: to every rank in its choice, and to its worker in its item. It runs
 * on the home for each tile that may be chosen, within mfab_progress or a call on the rounds, once the work
 * that the round was closed after is done. It must not call the fabric or the rounds. */
typedef uint64_t (*mfab_labeller_t)(void *context, uint32_t producer, uint32_t tile, uint64_t round);

/* Gives 64 bits that say how far a producer has come in `round`, or 0 to leave its mark as it is. The mark is
 * agreed with that round's decision, so whoever takes the producer over knows where to go on. It runs as a
 * labeller does, for each producer of this rank. */
typedef uint64_t (*mfab_marker_t)(void *context, uint32_t producer, uint64_t round);

/* All ranks give the same values, but for their producers, those producers' terms, their labeller and marker.
 */
typedef struct mfab_rounds_options {
  size_t size;
  const mfab_producer_t *producers; /* those whose home is this rank */
  uint32_t producer_count;
  uint32_t focus;                /* K, the most tiles chosen in a round */
  uint32_t observers;            /* default 1 */
  const float *observer_weights; /* one each; default: equal */
  float min_score;               /* a tile is chosen for its score only above this */
  uint32_t cap;                  /* the most slots for one producer; 0 is no cap */
  uint32_t floor;                /* the slots kept for each producer that has tiles above min_score */
  uint32_t pin;                  /* rounds for which a chosen tile is favoured, and stays with its rank */
  uint32_t ttl;                  /* rounds that a tile may wait for its worker, when live */
  uint32_t revisit;              /* the longest gap between looks at a tile; 0 is off */
  bool live;                     /* never wait for a worker: shed the lowest tiles instead */
  bool no_hold;                  /* by default a tile stays in focus while its insight is 0.5 or more */
  mfab_labeller_t label;         /* without one, this rank's tiles have the label 0 */
  void *label_context;
  mfab_bundler_t bundle; /* on every rank or on none */
  void *bundle_context;
  const mfab_producer_terms_t *producer_terms; /* NULL, or one for each of `producers` */
  const float *observer_skills; /* NULL, or one each to start from, as mfab_rounds_get_skills gave them */
  /* Proposals may bring a rank up to this many tiles, or as many as it began with; it sizes the mailbox of
   * signals and the board. A rank that began with more allocates once, at the first proposal that is
   * accepted. Default MFAB_DEFAULT_MAX_TILES. */
  uint32_t max_tiles;
  mfab_marker_t mark; /* may be NULL */
  void *mark_context;
} mfab_rounds_options_t;

/* The tile counts are for the whole job, and the same on every rank.
 * chosen = analysed + expired + demoted + lost + in_flight */
typedef struct mfab_rounds_stats {
  size_t size;
  uint64_t rounds;
  uint64_t chosen;
  uint64_t analysed;
  uint64_t expired;
  uint64_t demoted;
  uint64_t lost;
  uint64_t in_flight;
  uint64_t churn;           /* chosen tiles that the round before had not chosen */
  uint64_t signals_pushed;  /* records, on this rank */
  uint64_t signals_heard;   /* records from any rank, on this rank */
  uint64_t signals_ignored; /* bad scores and records, on this rank */
  uint64_t ballot_bytes;    /* received by this rank */
} mfab_rounds_stats_t;

/* A producer as the decisions have left it. */
typedef struct mfab_producer_state {
  uint32_t id;
  uint32_t tiles;
  int32_t home;
  uint32_t first;              /* where its scores start in this rank's map; 0 if its home is elsewhere */
  mfab_producer_terms_t terms; /* its own cap and floor as given, and its trust and dull level now */
} mfab_producer_state_t;

/* A rank's part in the rounds. But for `is_seated`, it is as of the last decision, and the same on every
 * rank. */
typedef struct mfab_seat {
  size_t size;
  uint64_t since;  /* the first round of its present stay: 0, unless it has joined later */
  bool is_agreed;  /* it cast a ballot for that decision, or was seated by it */
  bool is_leaving; /* it gets no more tiles */
  bool is_seated;  /* false from the moment that this rank learns of its loss */
} mfab_seat_t;

/* Collective. A fabric has one at a time, and destroys it when it closes.
 *
 * A guest (see <mailfab/members.h>) calls it alone, and waits until a decision of the running rounds seats
 * it, which admits it too. Its first round is its seat's `since`. It has the producers that the job still has
 * at this rank: those of `producers` first, and then the rest by id. A rank whose options differ refuses it,
 * and names the option. It starts once all that remain have sent it the same state, so never from a decision
 * that only a lost rank had taken.
 *
 * Signals between a rank that joined late and the others go through the hosts, and only to their producer's
 * home. Some may be missed in its first two rounds, or if an observer overfills the mailbox while a call is
 * emptying it.
 *
 * A floor above the cap is refused, and so are revisits that need more slots than K or the cap. */
MFAB_API mfab_status_t mfab_rounds_create(mfab_fabric_t *fabric, const mfab_rounds_options_t *options,
                                          mfab_rounds_t **rounds);
/* Collective, unless mfab_rounds_try_leave has let this rank go. Tiles that are out still return to their
 * owners. */
MFAB_API mfab_status_t mfab_rounds_destroy(mfab_rounds_t *rounds);

/* The seconds from one round to the next, by which trust and holds count time. A tenth at first. This rank's
 * holds go by its own, and trust by the mean over the ranks that have given one. Revisits, pins, `ttl`,
 * exploration and the trust in ranks count rounds. */
MFAB_API mfab_status_t mfab_rounds_set_interval(mfab_rounds_t *rounds, float interval_s);

/* Where this rank's observers push mfab_signal_t records. It has room for the open rounds' signals for this
 * rank's tiles; an observer of other ranks' tiles may meet MFAB_FULL, and retries after mfab_progress. A
 * record for a round that is not open is counted and ignored. For three rounds after a death, a home may fuse
 * its scores before the last signals from other ranks have come. */
MFAB_API mfab_pbm_t *mfab_rounds_signals(mfab_rounds_t *rounds);

/* Closes this rank's next round; they count from 0. `signals` records were pushed for it, by the end of the
 * work now on `stream`. MFAB_FULL while MFAB_OPEN_ROUNDS closed rounds await their decisions. */
MFAB_API mfab_status_t mfab_round_close(mfab_rounds_t *rounds, uint64_t signals, uint32_t flags,
                                        mfab_stream_t stream);
/* The same with a trust map in place of signals: a score in device memory for each of this rank's tiles, in
 * the order of its producers. It must stay unchanged until the round's decision is taken. Ranks may mix the
 * two ways, and a map then replaces the signals for its tiles. */
MFAB_API mfab_status_t mfab_round_close_scores(mfab_rounds_t *rounds, const float *scores, uint32_t flags,
                                               mfab_stream_t stream);

/* Makes progress, and takes the next decision; MFAB_EMPTY while it is not agreed. A thread that is also the
 * worker uses this, and works in between. The deadline runs while it is polled. */
MFAB_API mfab_status_t mfab_round_try_decide(mfab_rounds_t *rounds, const mfab_decision_t **decision);
/* Waits for the next decision, up to the deadline. Nothing pops this rank's tiles meanwhile, unless another
 * thread does. */
MFAB_API mfab_status_t mfab_round_decide(mfab_rounds_t *rounds, const mfab_decision_t **decision);

/* Sends the last decision's tiles whose home is this rank: one item for each, in the decision's order, with
 * its tensor and tags. They are ready after the work now on `stream`. `owner` is as for a push, and may be
 * NULL; it hears of a demoted tile within the call. The next decision waits for this, unless this rank is
 * home to none. */
MFAB_API mfab_status_t mfab_round_hand_over(mfab_rounds_t *rounds, const mfab_item_t *items, uint32_t count,
                                            const mfab_owner_t *owner, mfab_stream_t stream);

/* Collective, after the last handover. Makes progress, and returns MFAB_EMPTY until every tile of the job
 * has ended and is counted on every rank; work in between. The deadline runs while no tile ends. */
MFAB_API mfab_status_t mfab_rounds_try_settle(mfab_rounds_t *rounds);

/* Proposes to change the producers; not collective. The proposal is copied, and goes with this rank's ballots
 * until a verdict names this rank as the proposer, so rounds must go on. Proposals take
 * turns, the oldest first. One that is wrong in itself is an error here, and one that does not fit the
 * producers at its turn is refused in that decision. MFAB_FULL while this rank's last one has no verdict.
 *
 * From the agreed round a map has the producers that stayed at this rank, in their order, and then those that
 * came, by rising id. */
MFAB_API mfab_status_t mfab_rounds_propose(mfab_rounds_t *rounds, const mfab_proposal_t *proposal);

/* The verdict on a proposal that came with the last decision taken, or NULL. It lasts as long. */
MFAB_API const mfab_reconfiguration_t *mfab_rounds_verdict(const mfab_rounds_t *rounds);

/* The job's producers in `round`, by rising id, as far as the decisions taken tell. A round that is decided
 * counts as the next to be, and UINT64_MAX gives the newest. `*count` is their number; if that is above
 * `capacity`, the first ones are written and it returns MFAB_FULL. */
MFAB_API mfab_status_t mfab_rounds_get_producers(const mfab_rounds_t *rounds, uint64_t round,
                                                 mfab_producer_state_t *producers, uint32_t capacity,
                                                 uint32_t *count);
/* What has been learnt of each observer, from -1 to 1. The rest of `skills` is set to 0. */
MFAB_API mfab_status_t mfab_rounds_get_skills(const mfab_rounds_t *rounds, float skills[MFAB_MAX_OBSERVERS]);

/* The last mark that a decision had for it. 0 without one, or for an unknown producer. */
MFAB_API uint64_t mfab_rounds_get_mark(const mfab_rounds_t *rounds, uint32_t producer);

/* Any rank's part in the rounds. Not collective, and does not wait. */
MFAB_API mfab_status_t mfab_rounds_get_seat(const mfab_rounds_t *rounds, int rank, mfab_seat_t *seat);

/* Not collective. From the first call this rank is given no more tiles; go on with the rounds, and have its
 * producers moved or keep them silent. MFAB_EMPTY until none of its tiles is out or in hand, and every rank
 * has counted them. It may then destroy the rounds, withdraw from the fabric, and close it, without loss.
 * Some rank must stay. */
MFAB_API mfab_status_t mfab_rounds_try_leave(mfab_rounds_t *rounds);

/* The counts so far. It is cheap enough for every round. <mailfab/telemetry.h> has more, and the trust. */
MFAB_API mfab_status_t mfab_rounds_get_stats(const mfab_rounds_t *rounds, mfab_rounds_stats_t *stats);

MFAB_END_DECLS
#endif
