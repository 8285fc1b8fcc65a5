/* A team makes one claim together: some lanes of a warp, or one host thread. Not a stable interface. */
#ifndef MAILFAB_DETAIL_TEAM_H
#define MAILFAB_DETAIL_TEAM_H

#include <mailfab/detail/atomics.h>

typedef struct mfab_team {
  unsigned lanes; /* as a mask */
  unsigned rank;  /* 0 leads */
  unsigned size;
  bool alone; /* a constant, by which the compiler drops the talk between members */
  bool whole; /* a constant too: every lane that the warp has */
} mfab_team_t;

#ifdef __CUDACC__

MFAB_INLINE unsigned mfab_lane(void) {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

MFAB_INLINE mfab_team_t mfab_team_of(unsigned lanes) {
  return {lanes, (unsigned)__popc(lanes & ((1U << mfab_lane()) - 1)), (unsigned)__popc(lanes), false, false};
}

/* With a constant mask, a shuffle needs no test of who takes part. A short warp's missing lanes count as
 * exited. */
MFAB_INLINE unsigned mfab_team_mask(mfab_team_t team) {
  return team.whole ? ~0U : team.lanes;
}

MFAB_INLINE void mfab_team_sync(mfab_team_t team) {
  if (!team.alone)
    __syncwarp(mfab_team_mask(team));
}

MFAB_INLINE uint64_t mfab_team_leaders(mfab_team_t team, uint64_t value) {
  return team.alone ? value : __shfl_sync(mfab_team_mask(team), value, __ffs((int)mfab_team_mask(team)) - 1);
}

MFAB_INLINE bool mfab_team_leaders_flag(mfab_team_t team, bool flag) {
  return team.alone ? flag : __any_sync(mfab_team_mask(team), flag && team.rank == 0);
}

MFAB_INLINE bool mfab_team_any(mfab_team_t team, bool flag) {
  return team.alone ? flag : __any_sync(mfab_team_mask(team), flag);
}

/* Sets `*value` to that of the first member that stops, or else of the last. True if one stops. */
MFAB_INLINE bool mfab_team_first_stop(mfab_team_t team, bool stops, uint64_t *value) {
  if (team.alone)
    return stops;
  unsigned stopped = __ballot_sync(mfab_team_mask(team), stops);
  *value = __shfl_sync(mfab_team_mask(team), *value,
                       stopped ? __ffs((int)stopped) - 1 : 31 - __clz((int)team.lanes));
  return stopped != 0;
}

#else

MFAB_INLINE mfab_team_t mfab_team_alone(void) {
  mfab_team_t team = {1, 0, 1, true, false};
  return team;
}

MFAB_INLINE void mfab_team_sync(mfab_team_t team) {
  (void)team;
}

MFAB_INLINE uint64_t mfab_team_leaders(mfab_team_t team, uint64_t value) {
  (void)team;
  return value;
}

MFAB_INLINE bool mfab_team_leaders_flag(mfab_team_t team, bool flag) {
  (void)team;
  return flag;
}

MFAB_INLINE bool mfab_team_any(mfab_team_t team, bool flag) {
  (void)team;
  return flag;
}

MFAB_INLINE bool mfab_team_first_stop(mfab_team_t team, bool stops, uint64_t *value) {
  (void)team;
  (void)value;
  return stops;
}

#endif
#endif
