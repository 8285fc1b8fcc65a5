/* The focus mailbox from a kernel. Include <mailfab/device.cuh>. */
#ifndef MAILFAB_DETAIL_FTM_CUH
#define MAILFAB_DETAIL_FTM_CUH

#include <mailfab/detail/clock.cuh>
#include <mailfab/detail/ftm_ring.h>
#include <mailfab/detail/pbm.cuh>

namespace mfab {

/* A view from mfab_ftm_attach. Each call is by one thread, which may be in divergent code. */
class focus {
public:
  /* Copies the view, and touches no memory. */
  MFAB_INLINE explicit focus(const mfab_ftm_view_t &view)
      : view_(view), in_(detail::only_whole(view.push)), out_(detail::only_whole(view.pop)) {}

  /* False for a view that is empty or of another layout. Every call then gives false. */
  MFAB_INLINE bool attached() const { return in_.attached() && out_.attached(); }

  /* The reader sees what this thread wrote before the call, and what it synchronised with.
   * False when full, over the producer's cap, or for a producer or ndim out of range. */
  MFAB_INLINE bool try_push(const mfab_item_t &item) { return try_push_noticed(item, nullptr); }

  /* Leases the oldest item that has not expired. Its slot, and in time those behind it, stay taken until
   * the release. */
  MFAB_INLINE bool try_pop(mfab_lease_t *lease) {
    for (uint32_t expired = 0; attached() && expired <= view_.pop.capacity; expired++) {
      span slot = out_.claim(thread(), 1);
      if (slot.count == 0)
        break;
      mfab_ftm_record_t *record = record_at(slot);
      if (record->item.ttl != 0 && mfab_load(&counters()->tick) - record->pushed_tick >= record->item.ttl) {
        end(slot, &counters()->expired, MFAB_OUTCOME_EXPIRED, MFAB_NO_INSIGHT);
        continue;
      }
      lease->item = record->item;
      lease->id = record->lease = slot.position + 1;
      mfab_add(&counters()->popped, 1);
      uint64_t waited_ns = mfab_excess(mfab_gpu_clock_ns(), record->pushed_ns);
      mfab_add(&counters()->latency_ns.counts[mfab_histogram_bucket(waited_ns)], 1);
      return true;
    }
    return false;
  }

  /* Synchronise with every thread that read the tensor first. False, and nothing changes, for a lease that
   * is not held or an insight out of range. */
  MFAB_INLINE bool release(uint64_t lease_id, float insight = MFAB_NO_INSIGHT) {
    if (!attached() || lease_id == 0 || (insight != MFAB_NO_INSIGHT && !(insight >= 0 && insight <= 1)))
      return false;
    span slot = mfab_ring_span(&view_.pop, lease_id - 1, 1);
    if (atomicCAS(reinterpret_cast<unsigned long long *>(&record_at(slot)->lease), lease_id, 0) != lease_id)
      return false;
    end(slot, &counters()->released, MFAB_OUTCOME_RELEASED, insight);
    return true;
  }

protected:
  MFAB_INLINE bool try_push_noticed(const mfab_item_t &item, uint64_t *notice) {
    if (!attached())
      return false;
    span slot = {};
    if (item.producer < MFAB_MAX_PRODUCERS && item.tensor.ndim <= MFAB_MAX_DIMS && hold(item.producer)) {
      slot = in_.claim(thread(), 1);
      if (slot.count == 0)
        let_go(item.producer);
    }
    count_offers(slot.count, 1 - slot.count);
    if (slot.count == 0)
      return false;
    *record_at(slot) = {item, 0, mfab_gpu_clock_ns(), mfab_load(&counters()->tick), notice};
    in_.publish(thread(), slot);
    return true;
  }

  MFAB_INLINE void count_offers(uint32_t accepted, uint32_t refused) {
    if (accepted > 0)
      mfab_add(&counters()->accepted, accepted);
    if (refused > 0)
      mfab_add(&counters()->refused, refused);
  }

private:
  MFAB_INLINE mfab_ftm_counters_t *counters() const { return &view_.control->counters; }

  MFAB_INLINE mfab_ftm_record_t *record_at(span slot) const {
    return static_cast<mfab_ftm_record_t *>(in_.record(slot, 0));
  }

  MFAB_INLINE bool hold(uint32_t producer) {
    uint64_t *held = &view_.control->held_by[producer];
    if (view_.producer_cap == 0)
      return true;
    if (mfab_load(held) >= view_.producer_cap)
      return false;
    if (mfab_fetch_add(held, 1) < view_.producer_cap)
      return true;
    let_go(producer);
    return false;
  }

  MFAB_INLINE void let_go(uint32_t producer) {
    if (view_.producer_cap != 0)
      mfab_add(&view_.control->held_by[producer], UINT64_MAX);
  }

  MFAB_INLINE void end(span slot, uint64_t *counter, mfab_outcome_t outcome, float insight) {
    uint64_t *notice = record_at(slot)->notice;
    let_go(record_at(slot)->item.producer);
    out_.release(thread(), slot);
    if (notice)
      mfab_store_release_system(notice,
                                uint64_t(outcome + 1) << MFAB_NOTICE_SHIFT | __float_as_uint(insight));
    mfab_add(counter, 1);
  }

  mfab_ftm_view_t view_;
  producer in_;
  consumer out_;
};

} // namespace mfab
#endif
