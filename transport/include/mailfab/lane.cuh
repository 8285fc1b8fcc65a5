/* Push to a p2p peer, and pop from it, in your own kernels. Header-only: it needs C++17, and no -rdc.
 *
 * A lane is a one-way ring with one writer and one reader, so one group of threads at a time may push, and
 * one may pop. A group is made of whole warps. Only plain stores cross the link, since PCIe has no atomics.
 *
 * No call waits. Bound any loop that retries: the peer may not be running. */
#ifndef MAILFAB_LANE_CUH
#define MAILFAB_LANE_CUH

#include <mailfab/detail/groups.cuh>
#include <mailfab/detail/lane_end.h>
#include <mailfab/detail/words.cuh>
#include <mailfab/link.h>

#include <cooperative_groups.h>

namespace mfab {

/* Every thread of a cooperative launch makes the same call. */
struct grid {
  MFAB_INLINE size_t rank() const { return cooperative_groups::this_grid().thread_rank(); }
  MFAB_INLINE size_t size() const { return cooperative_groups::this_grid().size(); }
  MFAB_INLINE void sync() const { cooperative_groups::this_grid().sync(); }
};

/* Each thread makes its own from the view. It remembers where its last call ended, so make a new one before
 * a single push or pop if other threads have pushed or popped since. */
class lane {
public:
  /* Takes a view from mfab_fabric_attach_lane, and reads where both directions stand. */
  MFAB_INLINE explicit lane(const mfab_lane_view_t &view)
      : view_(view), pushed_(mfab_load(&view.here->pushed)), popped_(mfab_load(&view.here->popped)) {}

  /* The size of each record: 128 or 256. */
  MFAB_INLINE uint32_t record_bytes() const { return view_.record_bytes; }
  /* The records that each direction holds. */
  MFAB_INLINE uint64_t capacity() const { return view_.capacity; }

  /* Records are whole, aligned to 16 bytes, and in global or shared memory. False when the lane is full.
   * It has no fence, so the reader may not yet see other memory that was written before; after a bulk push,
   * it does. */
  MFAB_INLINE bool try_push(warp group, const void *record) {
    uint64_t window = mfab_min(view_.capacity, MFAB_LANE_CELLS);
    group.sync();
    if (pushed_ - freed_ >= window)
      freed_ = read_freed();
    if (pushed_ - freed_ >= window || crosses_era({pushed_, 1}))
      return try_push_bulk(group, record, 1) == 1;
    write_cell(static_cast<const uint32_t *>(record));
    pushed_++;
    if (mfab_lane() == 0)
      view_.here->pushed = pushed_;
    group.sync();
    return true;
  }

  /* False when the lane is empty, and `record` is then left as it was. */
  MFAB_INLINE bool try_pop(warp group, void *record) {
    uint64_t published = mfab_load_system(&view_.here->published);
    if (!read_cell(popped_, static_cast<uint32_t *>(record)))
      return __any_sync(~0U, published > popped_) && try_pop_bulk(group, record, 1) == 1;
    popped_++;
    if (mfab_lane() == 0) {
      view_.here->popped = popped_;
      /* No release: each word that was read proved by its tag that it was this record's. */
      mfab_store_system(&view_.there->freed, popped_);
    }
    group.sync();
    return true;
  }

  /* Pushes the first records that fit, and gives their number to every thread. The group is a warp, a block
   * or a grid. */
  template <class Group>
  MFAB_INLINE uint64_t try_push_bulk(Group group, const void *records, uint64_t count) {
    mfab_lane_run_t run = decide(group, &view_.here->to_push, [&] { return claim_room(count); });
    const uint4 *from = static_cast<const uint4 *>(records);
    detail::copy_words(
        run.count * record_words(), group.rank(), group.size(), [&](size_t i) { return from[i]; },
        [&](size_t i, uint4 word) { *slot_word(view_.there, run.first, i) = word; });
    pushed_ = run.first + run.count;
    if (crosses_era(run))
      age_cells(group);
    group.sync();
    if (group.rank() == 0 && run.count > 0) /* release [published]: pairs with claim_records */
      mfab_store_release_system(&view_.there->published, pushed_);
    return run.count;
  }

  /* Pops up to `most` records, and gives their number to every thread. */
  template <class Group>
  MFAB_INLINE uint64_t try_pop_bulk(Group group, void *records, uint64_t most) {
    uint4 *to = static_cast<uint4 *>(records);
    mfab_lane_run_t run = decide(group, &view_.here->to_pop, [&] { return claim_records(to, most); });
    uint64_t count = run.count & ~COPIED;
    detail::copy_words(
        run.count & COPIED ? 0 : count * record_words(), group.rank(), group.size(),
        [&](size_t i) { return detail::load_slot(slot_word(view_.here, run.first, i)); },
        [&](size_t i, uint4 word) { to[i] = word; });
    popped_ = run.first + count;
    group.sync();
    if (group.rank() == 0 && count > 0) /* release [freed]: pairs with read_freed */
      mfab_store_release_system(&view_.there->freed, popped_);
    return count;
  }

private:
  /* A cell's tag has 32 bits. Each era starts by ageing every tag, so that none lives to match again. */
  static constexpr unsigned ERA_BITS = 30;
  static constexpr uint64_t COPIED = 1ULL << 63; /* in a run's count: it came from the cells */

  MFAB_INLINE static bool crosses_era(mfab_lane_run_t run) {
    return (run.first ^ (run.first + run.count)) >> ERA_BITS != 0;
  }

  MFAB_INLINE static uint64_t cell_word(uint64_t position, uint32_t data) {
    return (position + 1) << 32 | data;
  }

  MFAB_INLINE unsigned record_words() const { return view_.record_bytes / sizeof(uint4); }

  MFAB_INLINE uint4 *slot_word(mfab_lane_end_t *end, uint64_t position, size_t word) const {
    return reinterpret_cast<uint4 *>(end + 1) +
           ((position * record_words() + word) & (view_.capacity * record_words() - 1));
  }

  /* The group's first warp runs `job`, and every thread gets its result. The caller syncs once more. */
  template <class Group, class Job>
  MFAB_INLINE static mfab_lane_run_t decide(Group group, mfab_lane_run_t *, Job job) {
    group.sync();
    mfab_lane_run_t run = group.decide([&](mfab_team_t) { return job(); });
    group.sync();
    return run;
  }

  template <class Job>
  MFAB_INLINE static mfab_lane_run_t decide(grid group, mfab_lane_run_t *board, Job job) {
    if (group.rank() < 32) {
      mfab_lane_run_t run = job();
      if (group.rank() == 0)
        *board = run;
    }
    group.sync();
    return *board;
  }

  MFAB_INLINE static uint64_t first_lanes(uint64_t value) { return __shfl_sync(~0U, value, 0); }

  MFAB_INLINE uint64_t read_freed() const { /* acquire [freed] */
    uint64_t freed = first_lanes(mfab_load_acquire_system(&view_.here->freed));
    __syncwarp();
    return freed;
  }

  MFAB_INLINE mfab_lane_run_t claim_room(uint64_t count) const {
    uint64_t first = first_lanes(mfab_load(&view_.here->pushed));
    count = mfab_min(count, view_.capacity - (first - read_freed()));
    if (mfab_lane() == 0)
      view_.here->pushed = first + count;
    return {first, count};
  }

  MFAB_INLINE mfab_lane_run_t claim_records(uint4 *to, uint64_t most) const {
    uint64_t first = first_lanes(mfab_load(&view_.here->popped));
    uint64_t published =
        first_lanes(mfab_load_acquire_system(&view_.here->published)); /* acquire [published] */
    uint64_t count = mfab_min(most, mfab_excess(published, first));
    bool from_cells = count == 0;
    while (from_cells && count < most &&
           read_cell(first + count, reinterpret_cast<uint32_t *>(to + count * record_words())))
      count++;
    if (mfab_lane() == 0)
      view_.here->popped = first + count;
    return {first, from_cells ? count | COPIED : count};
  }

  /* The slot is filled too, because a later release of `published` covers this position. */
  MFAB_INLINE void write_cell(const uint32_t *record) const {
    uint64_t *cell = view_.there->cells[pushed_ % MFAB_LANE_CELLS];
    uint32_t *slot = reinterpret_cast<uint32_t *>(slot_word(view_.there, pushed_, 0));
    for (unsigned word = mfab_lane(); word < view_.record_bytes / 4; word += 32) {
      uint32_t data = record[word];
      mfab_store_system(cell + word, cell_word(pushed_, data));
      slot[word] = data;
    }
  }

  MFAB_INLINE bool read_cell(uint64_t position, uint32_t *record) const {
    const uint64_t *cell = view_.here->cells[position % MFAB_LANE_CELLS] + mfab_lane();
    uint64_t tag = cell_word(position, 0);
    bool wide = view_.record_bytes > 128;
    uint64_t low = mfab_load_system(cell);
    uint64_t high = wide ? mfab_load_system(cell + 32) : tag;
    if (!__all_sync(~0U, ((low ^ tag) | (high ^ tag)) >> 32 == 0))
      return false;
    record[mfab_lane()] = static_cast<uint32_t>(low);
    if (wide)
      record[mfab_lane() + 32] = static_cast<uint32_t>(high);
    return true;
  }

  /* A record that is still unread in a cell is not lost: this push publishes its slot. */
  template <class Group>
  MFAB_INLINE void age_cells(Group group) const {
    for (size_t i = group.rank(); i < MFAB_LANE_CELLS * MFAB_LANE_CELL_WORDS; i += group.size())
      mfab_store_system(&view_.there->cells[i / MFAB_LANE_CELL_WORDS][i % MFAB_LANE_CELL_WORDS],
                        cell_word(pushed_ - (1ULL << ERA_BITS), 0));
  }

  mfab_lane_view_t view_;
  uint64_t pushed_;
  uint64_t popped_;
  uint64_t freed_ = 0; /* as last read, so never above the truth */
};

} // namespace mfab
#endif
