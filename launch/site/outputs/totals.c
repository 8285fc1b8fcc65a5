#include "launch/site/outputs/totals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct part {
  rank_totals_t rank;
  source_facts_t sources[]; /* those that it is home to */
} part_t;

static size_t part_bytes(const snapshot_t *site, int rank) {
  return sizeof(part_t) + snapshot_sources_of(site, rank) * sizeof(source_facts_t);
}

static mfab_status_t read_part(void *context, int from, const void *body, size_t bytes) {
  totals_t *totals = context;
  const snapshot_t *site = totals->site;
  const part_t *part = body;
  if (bytes != part_bytes(site, from))
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent malformed totals", from);
  if (totals->final) /* it was overtaken by the gather */
    return MFAB_OK;
  totals->ranks[from] = part->rank;
  totals->heard_at[from] = totals->seconds;
  for (uint32_t i = (uint32_t)from; i < site->source_count; i += (uint32_t)site->ranks)
    totals->sources[i] = part->sources[i / (uint32_t)site->ranks];
  return MFAB_OK;
}

mfab_status_t totals_open(totals_t *totals, const snapshot_t *site, mfab_fabric_t *fabric,
                          messenger_t *messenger) {
  *totals = (totals_t){.site = site,
                       .fabric = fabric,
                       .messenger = messenger,
                       .ranks = calloc((size_t)site->ranks, sizeof *totals->ranks),
                       .sources = calloc(site->source_count, sizeof *totals->sources),
                       .heard_at = calloc((size_t)site->ranks, sizeof *totals->heard_at)};
  if (!totals->ranks || !totals->sources || !totals->heard_at)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the summary");
  memcpy(totals->sources, site->sources, site->source_count * sizeof *totals->sources);
  messenger_listen(messenger, MESSAGE_TOTALS, read_part, totals);
  return MFAB_OK;
}

void totals_close(totals_t *totals) {
  free(totals->ranks);
  free(totals->sources);
  free(totals->heard_at);
}

static mfab_status_t own_totals(const totals_t *totals, rank_totals_t *mine) {
  *mine = (rank_totals_t){totals->site->work, {.size = sizeof mine->telemetry}};
  mfab_status_t status = mfab_fabric_get_telemetry(totals->fabric, &mine->telemetry);
  mine->telemetry.producers = NULL;
  mine->telemetry.ranks = NULL;
  return status;
}

mfab_status_t totals_send(const totals_t *totals, int writer) {
  const snapshot_t *site = totals->site;
  part_t *part = malloc(part_bytes(site, site->rank));
  if (!part)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the metrics");
  for (uint32_t i = (uint32_t)site->rank; i < site->source_count; i += (uint32_t)site->ranks)
    part->sources[i / (uint32_t)site->ranks] = site->sources[i];
  mfab_status_t status = own_totals(totals, &part->rank);
  if (status >= 0)
    status = messenger_send(totals->messenger, writer, MESSAGE_TOTALS, part, part_bytes(site, site->rank));
  free(part);
  return status;
}

mfab_status_t totals_gather(totals_t *totals) {
  const snapshot_t *site = totals->site;
  rank_totals_t mine;
  totals->final = true;
  totals->seconds = site->seconds;
  for (int rank = 0; rank < site->ranks; rank++)
    totals->heard_at[rank] = site->lost[rank] ? totals->heard_at[rank] : site->seconds;
  mfab_status_t status = own_totals(totals, &mine);
  if (status < 0)
    return mfab_fabric_abort(totals->fabric, status);
  return mfab_fabric_allgather(totals->fabric, &mine, sizeof mine, totals->ranks);
}

static void add_mailbox(mfab_mailbox_telemetry_t *sum, const mfab_mailbox_telemetry_t *mailbox) {
  sum->pushed += mailbox->pushed;
  sum->popped += mailbox->popped;
  sum->refused += mailbox->refused;
  sum->depth += mailbox->depth;
  sum->capacity += mailbox->capacity;
  sum->timed += mailbox->timed;
  sum->latency_p50_us = fmax(sum->latency_p50_us, mailbox->latency_p50_us);
  sum->latency_p95_us = fmax(sum->latency_p95_us, mailbox->latency_p95_us);
  sum->latency_p99_us = fmax(sum->latency_p99_us, mailbox->latency_p99_us);
}

static void add_ranks(totals_t *totals) {
  struct sums *sum = &totals->sum;
  double bytes = 0;
  for (const rank_totals_t *rank = totals->ranks; rank < totals->ranks + totals->site->ranks; rank++) {
    const mfab_telemetry_t *told = &rank->telemetry;
    double sent = (double)(told->bytes_zero_copy + told->bytes_device_copy + told->bytes_through_host);
    for (mailbox_class_t mailbox = 0; mailbox < MAILBOX_CLASSES; mailbox++)
      add_mailbox(&totals->mailboxes[mailbox], mailbox_of(rank, mailbox));
    sum->work.wrong += rank->work.wrong;
    sum->work.edges += rank->work.edges;
    sum->work.passes += rank->work.passes;
    sum->work.detector_us += rank->work.detector_us;
    sum->carried +=
        told->signals_heard > told->signals.popped ? told->signals_heard - told->signals.popped : 0;
    sum->ignored += told->signals_ignored;
    sum->bytes_zero_copy += told->bytes_zero_copy;
    sum->bytes_device_copy += told->bytes_device_copy;
    sum->bytes_through_host += told->bytes_through_host;
    sum->gpu_share += told->gpu_share * sent;
    bytes += sent;
  }
  sum->gpu_share /= fmax(bytes, 1);
}

static void add_sources(totals_t *totals) {
  const snapshot_t *site = totals->site;
  for (uint32_t i = 0; i < site->source_count; i++) {
    const source_facts_t *facts = &totals->sources[i];
    uint64_t records = site->sources[i].records;
    totals->sum.frames += facts->frames;
    totals->sum.dropped_frames += facts->dropped;
    totals->sum.lost_frames += facts->lost_frames;
    totals->sum.damaged_frames += facts->damaged_frames;
    totals->sum.dropped_records += facts->dropped * records;
    if (totals->final && totals->ranks[i % (uint32_t)site->ranks].telemetry.size == 0) /* its home died */
      totals->mailboxes[MAILBOX_PERIPHERAL].pushed += facts->frames * records;
  }
}

mfab_status_t totals_add_up(totals_t *totals) {
  const snapshot_t *site = totals->site;
  for (uint32_t i = 0; totals->final && i < site->source_count; i++)
    totals->sources[i] = site->sources[i];
  totals->sum = (struct sums){0};
  memset(totals->mailboxes, 0, sizeof totals->mailboxes);
  add_ranks(totals);
  add_sources(totals);
  if (totals->final && totals->tally && site->has_truth)
    totals->accuracy = tally_accuracy(totals->tally);
  totals->agreed = (mfab_telemetry_t){.size = sizeof totals->agreed};
  return mfab_fabric_get_telemetry(totals->fabric, &totals->agreed);
}

const char *mailbox_name(mailbox_class_t mailbox) {
  return mailbox == MAILBOX_FOCUS ? "focus" : "peripheral";
}

const mfab_mailbox_telemetry_t *mailbox_of(const rank_totals_t *rank, mailbox_class_t mailbox) {
  return mailbox == MAILBOX_FOCUS ? &rank->telemetry.focus : &rank->telemetry.signals;
}

double totals_rate(const totals_t *totals, uint64_t count) {
  return totals->seconds > 0 ? (double)count / totals->seconds : 0;
}

double totals_passes_a_round(const totals_t *totals) {
  return (double)totals->sum.work.passes / fmax((double)totals->site->rounds_played, 1);
}

bool totals_source_is_lost(const totals_t *totals, uint32_t source) {
  return totals->site->lost[source % (uint32_t)totals->site->ranks];
}

const char *totals_health(const totals_t *totals, uint32_t source) {
  return totals_source_is_lost(totals, source) ? "lost" : health_name(totals->sources[source].health);
}

mfab_link_kind_t totals_link(const totals_t *totals, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  (void)mfab_fabric_get_link_info(totals->fabric, from, to, &link); /* the ranks are the job's own */
  return link.kind;
}
