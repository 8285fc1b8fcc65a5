/* What holds the space to a peer. Only the peer knows which tensors are leased, so a sender that is held up
 * asks it, the less often the longer nothing returns. */
#include "transport/tensors/sender_state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SHORTEST_PAUSE_NS = 1000000, LONGEST_PAUSE_NS = 50000000, PAUSE_SHARE = 4 };

mfab_status_t mfab_sender_hear_report(void *context, int rank, const void *body, size_t bytes) {
  mfab_sender_t *sender = context;
  peer_t *peer = &sender->peers[rank];
  if (bytes != sizeof peer->stall.report || !peer->queried)
    return mfab_fail_malformed(rank, "its report on what it holds was not asked for");
  peer->queried = false;
  peer->stall.report = *(const mfab_wire_backlog_t *)body;
  peer->stall.reported = true;
  return MFAB_OK;
}

mfab_status_t mfab_sender_note_stall(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  stall_t *stall = &peer->stall;
  if (peer->queried || peer->in_flight == 0)
    return MFAB_OK;
  uint64_t now_ns = mfab_clock_ns();
  if (stall->since_ns == 0) {
    stall->since_ns = now_ns;
    stall->query_ns = now_ns + SHORTEST_PAUSE_NS;
  }
  if (now_ns < stall->query_ns)
    return MFAB_OK;
  stall->query_ns =
      now_ns + mfab_min(SHORTEST_PAUSE_NS + (now_ns - stall->since_ns) / PAUSE_SHARE, LONGEST_PAUSE_NS);
  peer->queried = true;
  return mfab_group_send(sender->mesh->group, rank, MFAB_MESSAGE_BACKLOG_QUERY, NULL, 0);
}

__attribute__((format(printf, 2, 3))) static void append(mfab_tensor_backlog_t *backlog, const char *format,
                                                         ...) {
  size_t used = strlen(backlog->text);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(backlog->text + used, sizeof backlog->text - used, format, arguments);
  va_end(arguments);
}

/* By integers, because %f follows the caller's locale. */
static void append_bytes(mfab_tensor_backlog_t *backlog, uint64_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB"};
  if (bytes < 1024) {
    append(backlog, "%" PRIu64 " bytes", bytes);
    return;
  }
  unsigned unit = 0;
  while (unit + 1 < sizeof units / sizeof *units && bytes >> 10 * (unit + 2) > 0)
    unit++;
  uint64_t tenths = ((bytes >> 10 * unit) * 10 + 512) >> 10;
  append(backlog, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10, tenths % 10, units[unit]);
}

static void append_part(mfab_tensor_backlog_t *backlog, const char *lead, uint64_t tensors, const char *state,
                        uint64_t bytes) {
  append(backlog, "%s%" PRIu64 " %s (", lead, tensors, state);
  append_bytes(backlog, bytes);
  append(backlog, ")");
}

static void write_text(mfab_tensor_backlog_t *backlog, int rank, mfab_refusal_t refusal) {
  uint64_t arrived = backlog->tensors - backlog->unsent_tensors;
  uint64_t arrived_bytes = backlog->bytes - backlog->unsent_bytes;
  append(backlog, "rank %d", rank);
  append_part(backlog, " holds ", arrived, arrived == 1 ? "tensor" : "tensors", arrived_bytes);
  if (arrived > 0 && backlog->reported) {
    append_part(backlog, ": ", backlog->leased_tensors, "leased", backlog->leased_bytes);
    append_part(backlog, " and ", arrived - backlog->leased_tensors, "waiting",
                arrived_bytes - backlog->leased_bytes);
  } else if (arrived > 0) {
    append(backlog, ", and has not said how many are leased");
  }
  if (backlog->unsent_tensors > 0)
    append_part(backlog, "; ", backlog->unsent_tensors, "yet to leave", backlog->unsent_bytes);
  if (backlog->unsent_tensors > 0 && refusal == MFAB_REFUSAL_NO_MEMORY)
    append(backlog, ", for which it has no free memory");
  if (backlog->unsent_tensors > 0 && refusal == MFAB_REFUSAL_UNMAPPED)
    append(backlog, ", since its receive buffer cannot be mapped");
  append(backlog, "; focus_capacity is %" PRIu64 " and focus_bytes ", backlog->most_tensors);
  append_bytes(backlog, backlog->most_bytes);
}

void mfab_sender_describe_backlog(const mfab_sender_t *sender, int rank, mfab_tensor_backlog_t *backlog) {
  const peer_t *peer = &sender->peers[rank];
  *backlog = (mfab_tensor_backlog_t){.tensors = peer->in_flight,
                                     .bytes = peer->bytes,
                                     .most_tensors = sender->credits,
                                     .most_bytes = sender->most_bytes,
                                     .reported = peer->stall.reported};
  /* After a failure the queue's sends have ended, and are in other lists. */
  for (const send_t *send = peer->in_flight > 0 ? STAILQ_FIRST(&peer->queued) : NULL; send;
       send = STAILQ_NEXT(send, link)) {
    backlog->unsent_tensors++;
    backlog->unsent_bytes += send->bytes;
  }
  backlog->leased_tensors =
      mfab_min(peer->stall.report.leased_tensors, backlog->tensors - backlog->unsent_tensors);
  backlog->leased_bytes = mfab_min(peer->stall.report.leased_bytes, backlog->bytes - backlog->unsent_bytes);
  write_text(backlog, rank, mfab_buffers_refusal(sender->buffers, rank));
}
