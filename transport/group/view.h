/* Who is in a group that heals. Each rank has a generation that only grows: absent, entering, present, absent
 * again. A rank whose view changes sends it to every peer before anything else, and views merge by the
 * greater generation. So whoever hears from a rank knows all that it knew, and two ranks in one epoch have
 * the same ranks in the job. The carrier decides when a change is due. */
#ifndef MFAB_TRANSPORT_VIEW_H
#define MFAB_TRANSPORT_VIEW_H

#include "transport/group/group.h"

typedef enum mfab_stage {
  MFAB_STAGE_ABSENT,
  MFAB_STAGE_ENTERING,
  MFAB_STAGE_PRESENT,
  MFAB_STAGES
} mfab_stage_t;

typedef struct mfab_view_entry {
  uint64_t incarnation;
  uint32_t generation;
  uint32_t loss; /* why it is absent, as a mfab_member_change_kind_t */
} mfab_view_entry_t;

/* MFAB_MESSAGE_VIEW. */
typedef struct mfab_view {
  uint64_t job; /* 0 while this rank is outside any */
  mfab_view_entry_t ranks[];
} mfab_view_t;

static inline mfab_stage_t mfab_view_stage(const mfab_view_t *view, int rank) {
  return (mfab_stage_t)(view->ranks[rank].generation % MFAB_STAGES);
}

/* Of two halves, the one with the lowest rank is the majority. */
static inline bool mfab_is_majority(int votes, int voters, bool has_lowest) {
  return 2 * votes > voters || (2 * votes == voters && has_lowest);
}

/* Makes a view with every peer absent. */
mfab_status_t mfab_view_open(mfab_group_t *group, uint64_t incarnation);
/* Each founder lists the others, and then founds the job. */
void mfab_view_list_founder(mfab_group_t *group, int rank, uint64_t incarnation);
void mfab_view_found(mfab_group_t *group, uint64_t job);

/* These prepare a change, and mfab_view_commit makes all that are prepared at once. */
void mfab_view_remove(mfab_group_t *group, int rank, mfab_member_change_kind_t loss);
void mfab_view_add(mfab_group_t *group, int rank, uint64_t incarnation);
mfab_status_t mfab_view_commit(mfab_group_t *group);

mfab_status_t mfab_view_hear(mfab_group_t *group, int peer, const void *body, size_t bytes);

#endif
