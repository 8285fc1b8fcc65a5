#include "launch/site/outputs/totals.h"
#include "launch/site/sources/secret.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct part {
  rank_totals_t rank;
  camera_facts_t sources[]; /* those that it is home to */
} part_t;

static size_t part_bytes(const job_t *job, int rank) {
  size_t sources = (job->camera_count + (size_t)(job->ranks - 1 - rank)) / (size_t)job->ranks;
  return sizeof(part_t) + sources * sizeof(camera_facts_t);
}

static mfab_status_t read_part(void *context, int from, const void *body, size_t bytes) {
  totals_t *totals = context;
  const job_t *job = totals->job;
  const part_t *part = body;
  if (bytes != part_bytes(job, from))
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent malformed totals", from);
  if (totals->final) /* it was overtaken by the gather */
    return MFAB_OK;
  totals->ranks[from] = part->rank;
  totals->heard_at[from] = totals->seconds;
  for (uint32_t i = (uint32_t)from; i < job->camera_count; i += (uint32_t)job->ranks)
    totals->sources[i] = part->sources[i / (uint32_t)job->ranks];
  return MFAB_OK;
}

mfab_status_t totals_open(totals_t *totals, job_t *job) {
  *totals = (totals_t){.job = job,
                       .ranks = calloc((size_t)job->ranks, sizeof *totals->ranks),
                       .sources = calloc(job->camera_count, sizeof *totals->sources),
                       .names = calloc(job->camera_count, sizeof *totals->names),
                       .heard_at = calloc((size_t)job->ranks, sizeof *totals->heard_at)};
  bool whole = totals->ranks && totals->sources && totals->names && totals->heard_at;
  for (uint32_t i = 0; whole && i < job->camera_count; i++) {
    totals->sources[i] = job->cameras[i].facts;
    totals->names[i] =
        name_for_display(job->options->operand_count > 0 ? job->options->operands[i] : "the built-in scene");
    whole = totals->names[i];
  }
  post_listen(job->post, LETTER_TOTALS, read_part, totals);
  return whole ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory for the summary");
}

void totals_close(totals_t *totals) {
  for (uint32_t i = 0; totals->names && i < totals->job->camera_count; i++)
    free(totals->names[i]);
  free(totals->names);
  free(totals->ranks);
  free(totals->sources);
  free(totals->heard_at);
}

static mfab_status_t own_totals(const job_t *job, rank_totals_t *mine) {
  *mine = (rank_totals_t){worker_totals(job->worker), {.size = sizeof mine->telemetry}};
  mfab_status_t status = mfab_fabric_get_telemetry(job->fabric, &mine->telemetry);
  mine->telemetry.producers = NULL;
  mine->telemetry.ranks = NULL;
  return status;
}

mfab_status_t totals_send(const totals_t *totals, int writer) {
  const job_t *job = totals->job;
  part_t *part = malloc(part_bytes(job, job->rank));
  if (!part)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the metrics");
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks)
    part->sources[i / (uint32_t)job->ranks] = job->cameras[i].facts;
  mfab_status_t status = own_totals(job, &part->rank);
  if (status >= 0)
    status = post_send(job->post, writer, LETTER_TOTALS, part, part_bytes(job, job->rank));
  free(part);
  return status;
}

mfab_status_t totals_gather(totals_t *totals) {
  job_t *job = totals->job;
  rank_totals_t mine;
  totals->final = true;
  totals->seconds = job->seconds;
  for (int rank = 0; rank < job->ranks; rank++)
    totals->heard_at[rank] = job->lost[rank] ? totals->heard_at[rank] : job->seconds;
  mfab_status_t status = job_share_cameras(job);
  if (status < 0)
    return status;
  if ((status = own_totals(job, &mine)) < 0)
    return mfab_fabric_abort(job->fabric, status);
  return mfab_fabric_allgather(job->fabric, &mine, sizeof mine, totals->ranks);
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
  for (const rank_totals_t *rank = totals->ranks; rank < totals->ranks + totals->job->ranks; rank++) {
    const mfab_telemetry_t *told = &rank->telemetry;
    double sent = (double)(told->bytes_zero_copy + told->bytes_device_copy + told->bytes_through_host);
    for (mailbox_class_t mailbox = 0; mailbox < MAILBOX_CLASSES; mailbox++)
      add_mailbox(&totals->mailboxes[mailbox], mailbox_of(rank, mailbox));
    sum->work.wrong += rank->work.wrong;
    sum->work.edges += rank->work.edges;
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
  const job_t *job = totals->job;
  for (uint32_t i = 0; i < job->camera_count; i++) {
    const camera_facts_t *facts = &totals->sources[i];
    uint64_t records = job->cameras[i].records;
    totals->sum.frames += facts->frames;
    totals->sum.dropped_frames += facts->dropped;
    totals->sum.dropped_records += facts->dropped * records;
    if (totals->final && totals->ranks[i % (uint32_t)job->ranks].telemetry.size == 0) /* its home died */
      totals->mailboxes[MAILBOX_PERIPHERAL].pushed += facts->frames * records;
  }
}

mfab_status_t totals_add_up(totals_t *totals) {
  const job_t *job = totals->job;
  for (uint32_t i = 0; totals->final && i < job->camera_count; i++)
    totals->sources[i] = job->cameras[i].facts;
  totals->sum = (struct sums){0};
  memset(totals->mailboxes, 0, sizeof totals->mailboxes);
  add_ranks(totals);
  add_sources(totals);
  totals->agreed = (mfab_telemetry_t){.size = sizeof totals->agreed};
  return mfab_fabric_get_telemetry(job->fabric, &totals->agreed);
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

bool totals_source_is_lost(const totals_t *totals, uint32_t source) {
  return totals->job->lost[source % (uint32_t)totals->job->ranks];
}

const char *totals_health(const totals_t *totals, uint32_t source) {
  return totals_source_is_lost(totals, source) ? "lost" : health_name(totals->sources[source].health);
}

mfab_link_kind_t totals_link(const totals_t *totals, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  (void)mfab_fabric_get_link_info(totals->job->fabric, from, to, &link); /* the ranks are the job's own */
  return link.kind;
}
