/* The groups of threads that can push or pop together. Include <mailfab/device.cuh>. */
#ifndef MAILFAB_DETAIL_GROUPS_CUH
#define MAILFAB_DETAIL_GROUPS_CUH

#include <mailfab/detail/team.h>

namespace mfab {
namespace detail {

MFAB_INLINE unsigned block_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

MFAB_INLINE unsigned block_size() {
  return blockDim.x * blockDim.y * blockDim.z;
}

/* A block's last warp may be short. */
MFAB_INLINE mfab_team_t whole_warp() {
  unsigned size = min(block_size() - (block_rank() & ~31U), 32U);
  return {~0U >> (32 - size), block_rank() & 31, size, false, true};
}

/* A group offers rank, size and sync; `lead` runs a function in one team of it, and `decide` also gives
 * the result to all. */
struct lanes {
  mfab_team_t team;

  MFAB_INLINE unsigned rank() const { return team.rank; }
  MFAB_INLINE unsigned size() const { return team.size; }
  MFAB_INLINE void sync() const { mfab_team_sync(team); }
  template <class Job>
  MFAB_INLINE void lead(Job job) const {
    job(team);
  }
  template <class Job>
  MFAB_INLINE auto decide(Job job) const {
    return job(team);
  }
};

} // namespace detail

/* One thread, which may be in divergent code. */
struct thread : detail::lanes {
  MFAB_INLINE thread() : lanes{{0, 0, 1, true}} {}
};

/* Every thread of the warp makes the same call. */
struct warp : detail::lanes {
  MFAB_INLINE warp() : lanes{detail::whole_warp()} {}
};

/* Every thread of the block makes the same call. */
struct block {
  MFAB_INLINE unsigned rank() const { return detail::block_rank(); }
  MFAB_INLINE unsigned size() const { return detail::block_size(); }
  MFAB_INLINE void sync() const { __syncthreads(); }
  template <class Job>
  MFAB_INLINE void lead(Job job) const {
    if (rank() < 32)
      job(detail::whole_warp());
  }
  template <class Job>
  MFAB_INLINE auto decide(Job job) const {
    __shared__ decltype(job(mfab_team_t{})) shared;
    lead([&](mfab_team_t team) {
      auto result = job(team);
      if (team.rank == 0)
        shared = result;
    });
    sync();
    auto result = shared;
    sync();
    return result;
  }
};

} // namespace mfab
#endif
