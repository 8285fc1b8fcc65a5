/* Where a rank stands in its job, and how that changes. <mailfab/members.h> has the calls. */
#ifndef MAILFAB_MEMBER_H
#define MAILFAB_MEMBER_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

/* Whether a rank is in the job. */
typedef enum mfab_member_state {
  MFAB_MEMBER_ABSENT,   /* it is lost, or has yet to come */
  MFAB_MEMBER_GUEST,    /* it joined a running job. Its mailboxes work, but it makes no collective call */
  MFAB_MEMBER_WAITING,  /* a guest that is in mfab_fabric_admit */
  MFAB_MEMBER_ADMITTED, /* it founded the job, or has been admitted since */
} mfab_member_state_t;

/* What happened to a rank. */
typedef enum mfab_member_change_kind {
  MFAB_RANK_DIED,    /* or its fabric failed */
  MFAB_RANK_EVICTED, /* for its silence */
  MFAB_RANK_LEAVING, /* it takes no more sends */
  MFAB_RANK_LEFT,
  MFAB_RANK_JOINED,
  MFAB_RANK_WAITING,
  MFAB_RANK_ADMITTED,
} mfab_member_change_kind_t;

/* What this rank knows of another. */
typedef struct mfab_member_info {
  size_t size;
  mfab_member_state_t state;
  bool leaving;
  uint32_t losses;                     /* that this rank has seen */
  mfab_member_change_kind_t last_loss; /* died, evicted or left, if there was one */
  double silent_s; /* since its last sign of life; 0 unless it is present in a fabric that heals */
} mfab_member_info_t;

/* One entry in the fabric's list of changes. */
typedef struct mfab_member_change {
  size_t size;
  mfab_member_change_kind_t kind;
  int rank;
  uint32_t epoch; /* grows with each loss and each return; ranks in one epoch have the same ranks present */
} mfab_member_change_t;

MFAB_END_DECLS
#endif
