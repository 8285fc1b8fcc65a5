/* Decides when this rank closes a round and with which frames, and follows the health of its sources. */
#ifndef MAILFAB_SITE_INTAKE_H
#define MAILFAB_SITE_INTAKE_H

#include "launch/site/site_state.h"

/* A round's flags. A decision has those of all ranks. */
enum {
  ROUND_HAS_FRAMES = 1,
  ROUND_STOPS = 2,
  ROUND_INTERRUPTED = 4,
  /* The rest are a live run's. */
  ROUND_EXPECTS = 8,       /* a source in good health has no frame yet */
  ROUND_OUT = 16,          /* one is stalled, frozen or down, and may come back */
  ROUND_ENDED = 32,        /* one has just come to its end */
  ROUND_BEHIND = 64,       /* a stream's frames are piling up */
  ROUND_SILENT = 128,      /* it stops since no frame has come for too long */
  ROUND_RELOADS = 1 << 16, /* past the outputs' flags */
  ROUND_ADOPTS = 1 << 17,  /* a source that has moved is not playing yet */
  ROUND_HURRIES = 1 << 18, /* and it waits only for rounds to pass */
};

typedef struct intake {
  site_t *site;
  double fastest_s; /* the shortest frame interval in the job */
  double closed_at_s;
  uint64_t round;  /* that is being gathered */
  uint32_t unsent; /* flags for the next round */
  double behind_at_s;
  double any_behind_at_s;
  bool paced; /* by other ranks, which have frames or wait for some */
  bool hurried;
  double heard_at_s;
  bool last_heard_an_end;
} intake_t;

/* Sets the readers going. */
void intake_start(intake_t *intake, site_t *site);
/* Call when a service's cameras have changed. */
void intake_follow_sources(intake_t *intake);

/* MFAB_EMPTY until it is time to close `round`. Then uploads its frames, and gives its flags. */
mfab_status_t intake_gather(intake_t *intake, uint64_t round, uint32_t *flags);
/* Call with the flags of each decision. */
void intake_hear(intake_t *intake, uint32_t flags);

#endif
