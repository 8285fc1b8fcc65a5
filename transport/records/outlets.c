/* How the host learns what has been pushed. A push rings a bell in host memory, and the host then has the
 * device count. Neither is on the records' way to a p2p or shm peer. */
#include "local/ring/relay.h"
#include "transport/records/channel_state.h"

void mfab_outlet_learn(mfab_channel_t *channel, mfab_outlet_t *outlet, uint64_t published,
                       uint64_t since_ns) {
  outlet->claimed = mfab_max(outlet->claimed, published);
  if (published <= outlet->published)
    return;
  outlet->published = published;
  outlet->since_ns = since_ns;
  channel->has_news = true;
}

static void end_count(mfab_channel_t *channel, mfab_outlet_t *outlet) {
  const mfab_ring_answer_t *answer = outlet->answer;
  if (!outlet->counting || mfab_load_acquire(&answer->serial) != outlet->counts)
    return;
  outlet->counting = false;
  outlet->pause_ns = answer->published > outlet->published ? 0 : mfab_longer_pause(outlet->pause_ns);
  outlet->claimed = mfab_max(outlet->claimed, answer->claimed);
  if (outlet->flush_count == outlet->counts) {
    outlet->flush_count = 0;
    outlet->flush_records = answer->claimed;
  }
  mfab_outlet_learn(channel, outlet, answer->published, outlet->counted_ns);
}

static bool should_count(const mfab_outlet_t *outlet) {
  if (outlet->counting)
    return false;
  if (outlet->flush_count > 0 || mfab_load(outlet->bell))
    return true;
  return outlet->claimed > outlet->published && mfab_clock_ns() - outlet->counted_ns >= outlet->pause_ns;
}

static mfab_status_t count(mfab_channel_t *channel, mfab_outlet_t *outlet) {
  end_count(channel, outlet);
  if (!should_count(outlet))
    return MFAB_OK;
  __atomic_exchange_n(outlet->bell, 0, __ATOMIC_SEQ_CST);
  mfab_ring_query_t query = {.ring = *outlet->ring,
                             .question = MFAB_RING_COUNT,
                             .serial = ++outlet->counts,
                             .answer = outlet->answer};
  outlet->counting = true;
  outlet->counted_ns = mfab_clock_ns();
  mfab_group_note_movement(channel->mesh->group);
  mfab_status_t status = channel->set.rings.outbox->ops->query(&query, channel->mesh->peripheral_stream);
  end_count(channel, outlet);
  return status;
}

static mfab_status_t redeem_vouchers(mfab_channel_t *channel) {
  while (channel->vouchers.count > 0) {
    const mfab_voucher_t *voucher = mfab_fifo_front(&channel->vouchers);
    mfab_status_t status = mfab_mark_query(&channel->marks, voucher->mark);
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
    mfab_outlet_learn(channel, &channel->outbox, voucher->total, voucher->started_ns);
    mfab_mark_drop(&channel->marks, voucher->mark);
    mfab_fifo_drop(&channel->vouchers, 1);
  }
  return MFAB_OK;
}

mfab_status_t mfab_outlets_progress(mfab_channel_t *channel) {
  uint64_t caught_up_ns = 0;
  mfab_outlet_t *outbox = &channel->outbox;
  mfab_status_t status = mfab_relays_progress(
      channel->set.rings.outbox, outbox->claimed > outbox->published ? UINT64_MAX : 0, &caught_up_ns);
  if (status >= 0)
    status = redeem_vouchers(channel);
  if (status >= 0 && outbox->bell && channel->listeners > 0)
    status = count(channel, outbox);
  for (int i = 0; status >= 0 && i < channel->attached_count; i++)
    status = count(channel, &channel->peers[channel->attached[i]].direct);
  return status;
}

mfab_status_t mfab_channel_vouch(mfab_channel_t *channel, uint64_t total, const mfab_stream_t *stream) {
  mfab_voucher_t voucher = {total, mfab_clock_ns(), NULL};
  if (total <= channel->outbox.published || channel->listeners == 0)
    return MFAB_OK;
  if (!stream) {
    mfab_outlet_learn(channel, &channel->outbox, total, voucher.started_ns);
    return MFAB_OK;
  }
  mfab_status_t status = channel->vouchers.count >= MFAB_MOST_NOTES ? redeem_vouchers(channel) : MFAB_OK;
  if (status >= 0)
    status = mfab_mark_place(&channel->marks, *stream, &voucher.mark);
  return status < 0 ? status : mfab_fifo_push(&channel->vouchers, &voucher);
}

void mfab_channel_begin_flush(mfab_channel_t *channel, uint64_t total) {
  total += channel->first_broadcast;
  channel->outbox.flush_records = total;
  channel->outbox.claimed = mfab_max(channel->outbox.claimed, total);
  channel->flush_sends = channel->sends_ended + channel->direct_sends.count;
  for (int rank = 0; rank < channel->mesh->size; rank++) {
    mfab_outlet_t *direct = &channel->peers[rank].direct;
    direct->flush_records = direct->claimed;
    if (direct->bell) /* a finished push may not have rung, so the device must count */
      direct->flush_count = direct->counts + 1;
  }
}
