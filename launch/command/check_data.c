/* The data that mailfab check sends, and its waits. */
#include "launch/command/check.h"
#include "launch/nap.h"
#include "launch/now.h"

#include <sched.h>

#define PATIENCE 0.75 /* of the deadline, so that a dead link is named before any other rank times out */
#define YIELDING_S 1e-3
enum { NAP_NS = 50000 };

const char *traffic_name(traffic_t traffic) {
  static const char *const names[] = {
      "records",      "records by kernels", "broadcasts",   "broadcasts by kernels",
      "lent tensors", "copied tensors",     "kernel lanes", "tiles by kernels",
      "round"};
  _Static_assert(sizeof names / sizeof *names == TRAFFIC_KINDS, "each kind has a name");
  return names[traffic];
}

void check_write_records(uint64_t *records, size_t count, link_pattern_t pattern) {
  for (size_t word = 0; word < count * LINK_RECORD_WORDS; word++)
    records[word] = link_word(pattern, word);
}

void check_count_record(check_t *check, int peer, traffic_t traffic, const uint64_t *record,
                        link_pattern_t pattern) {
  check->findings[peer].checked[traffic]++;
  check->findings[peer].wrong[traffic] += link_record_is_wrong(record, pattern, 0);
}

mfab_status_t check_fill(check_t *check, uint64_t *words, size_t bytes, link_pattern_t pattern) {
#if MAILFAB_HAS_CUDA
  if (check->on_gpu)
    return link_fill_cuda(words, bytes / sizeof *words, pattern, check->stream);
#else
  (void)check;
#endif
  check_write_records(words, bytes / CHECK_RECORD_BYTES, pattern);
  return MFAB_OK;
}

mfab_status_t check_compare(check_t *check, const uint64_t *words, size_t bytes, link_pattern_t pattern) {
#if MAILFAB_HAS_CUDA
  if (check->on_gpu)
    return link_check_cuda(words, bytes / sizeof *words, pattern, check->tally, check->stream);
#endif
  uint64_t wrong = 0;
  for (size_t word = 0; word < bytes / sizeof *words; word += LINK_RECORD_WORDS)
    wrong += link_record_is_wrong(words + word, pattern, word);
  *check->tally += wrong;
  return MFAB_OK;
}

mfab_status_t check_settle(check_t *check, int peer, traffic_t traffic, size_t bytes) {
  mfab_status_t status =
      mfab_memory_copy(check->device, check->moved, check->tally, sizeof *check->tally, check->stream);
  if (status >= 0)
    status = mfab_memory_fill(check->device, check->tally, 0, sizeof *check->tally, check->stream);
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  if (status < 0)
    return status;
  check->findings[peer].checked[traffic] += (uint32_t)(bytes / CHECK_RECORD_BYTES);
  check->findings[peer].wrong[traffic] += (uint32_t)*check->moved;
  return MFAB_OK;
}

static mfab_status_t fail_dead_link(const check_t *check, int peer, const char *awaited) {
  mfab_link_info_t link = {.size = sizeof link};
  mfab_status_t status = mfab_fabric_get_link_info(check->fabric, check->rank, peer, &link);
  return status < 0 ? status
                    : mfab_fail(MFAB_ERR_TIMEOUT,
                                "the %s link between ranks %d and %d is dead: rank %d waited %g s for %s",
                                mfab_link_name(link.kind), check->rank, peer, check->rank,
                                check->info.timeout_s * PATIENCE, awaited);
}

mfab_status_t check_pause(check_t *check, double since_s, int peer, const char *awaited) {
  mfab_status_t status = mfab_progress(check->fabric);
  double waited_s = now_s() - since_s;
  if (status < 0)
    return status;
  if (mfab_fabric_is_lost(check->fabric, peer))
    return mfab_fail(MFAB_ERR_PEER, "rank %d died during the check", peer);
  if (waited_s > check->info.timeout_s * PATIENCE)
    return fail_dead_link(check, peer, awaited);
  if (waited_s < YIELDING_S)
    (void)sched_yield(); /* cannot fail on Linux */
  else
    nap_ns(NAP_NS);
  return MFAB_OK;
}

mfab_status_t check_barrier(check_t *check) {
  return mfab_fabric_agree(check->fabric, MFAB_OK);
}
