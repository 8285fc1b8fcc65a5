/* The totals of a run, as text and as JSON. */
#include "launch/command/commands.h"
#include "launch/command/job.h"
#include "launch/video/secret.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS_IN_TEXT = 16 };

typedef struct rank_totals {
  work_totals_t work;
  mfab_traffic_stats_t traffic;
  mfab_rounds_stats_t rounds;
} rank_totals_t;

typedef struct summary {
  job_t *job;
  rank_totals_t *ranks;
  rank_totals_t sum; /* the tile counts in `rounds` are the whole job's already */
  uint64_t frames;
  uint64_t dropped_frames;
  uint64_t dropped_records;
  uint64_t boxes;
  double centres;
  double random_centres;
  bool reported;
} summary_t;

static void add_up(summary_t *summary) {
  const job_t *job = summary->job;
  rank_totals_t *sum = &summary->sum;
  sum->rounds = summary->ranks[job->rank].rounds;
  sum->rounds.signals_pushed = sum->rounds.signals_ignored = 0;
  for (const rank_totals_t *rank = summary->ranks; rank < summary->ranks + job->ranks; rank++) {
    sum->work.wrong += rank->work.wrong;
    sum->work.edges += rank->work.edges;
    sum->traffic.records_received += rank->traffic.records_received;
    sum->traffic.bytes_zero_copy += rank->traffic.bytes_zero_copy;
    sum->traffic.bytes_device_copy += rank->traffic.bytes_device_copy;
    sum->traffic.bytes_through_host += rank->traffic.bytes_through_host;
    sum->rounds.signals_pushed += rank->rounds.signals_pushed;
    sum->rounds.signals_ignored += rank->rounds.signals_ignored;
  }
  const uint32_t tiles_per_record = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS;
  for (const camera_t *camera = job->cameras; camera < job->cameras + job->camera_count; camera++) {
    summary->frames += camera->facts.frames;
    summary->dropped_frames += camera->facts.dropped;
    uint64_t records = (camera->tiles + tiles_per_record - 1) / tiles_per_record;
    summary->dropped_records += camera->facts.dropped * records;
    if (summary->ranks[(camera - job->cameras) % job->ranks].rounds.size == 0) /* its home gave no totals */
      sum->rounds.signals_pushed += camera->facts.frames * records;
  }
}

/* The chance that random tiles, on the same budget, cover a point of this frame. */
static double chance_in(const job_t *job, uint64_t frame) {
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < job->camera_count; i++)
    tiles += frame < job->cameras[i].facts.frames ? job->cameras[i].tiles : 0;
  return job->options->focus < tiles ? (double)job->options->focus / (double)tiles : 1;
}

static void score_recall(summary_t *summary) {
  const job_t *job = summary->job;
  double chance = 0;
  for (size_t i = 0; i < job->truth.count; i++) {
    const box_t *box = &job->truth.boxes[i];
    if (i == 0 || box->frame != box[-1].frame)
      chance = chance_in(job, box->frame);
    const camera_facts_t *facts = box->source < job->camera_count ? &job->cameras[box->source].facts : NULL;
    if (!facts || box->frame >= facts->frames)
      continue;
    summary->boxes++;
    summary->centres += box->covered;
    if (box->centre_x >= 0 && box->centre_x < facts->width && box->centre_y >= 0 &&
        box->centre_y < facts->height)
      summary->random_centres += chance;
  }
  summary->centres /= summary->boxes > 0 ? (double)summary->boxes : 1;
  summary->random_centres /= summary->boxes > 0 ? (double)summary->boxes : 1;
}

/* The ids are the job's own, so none of these calls can fail. */
static float trust_of(const job_t *job, mfab_trust_kind_t kind, uint32_t id) {
  float trust = 0;
  (void)mfab_rounds_get_trust(job->rounds, kind, id, &trust);
  return trust;
}

static uint64_t analysed_by(const job_t *job, int rank) {
  uint64_t analysed = 0;
  (void)mfab_rounds_get_analysed(job->rounds, rank, &analysed);
  return analysed;
}

static mfab_link_kind_t link_between(const job_t *job, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  (void)mfab_fabric_get_link(job->fabric, from, to, &link);
  return link.kind;
}

static void write_lists(const summary_t *summary, output_t *to) {
  const job_t *job = summary->job;
  const char *separator = "";
  output_print(to, " \"links\":[");
  for (int from = 0; from < job->ranks; from++)
    for (int peer = 0; peer < job->ranks; peer++)
      if (peer != from) {
        output_print(to, "%s{\"from\":%d,\"to\":%d,\"kind\":\"%s\"}", separator, from, peer,
                     mfab_link_name(link_between(job, from, peer)));
        separator = ",";
      }
  output_print(to, "],\n \"per_rank\":[");
  for (int rank = 0; rank < job->ranks; rank++)
    output_print(to, "%s{\"rank\":%d,\"analysed\":%" PRIu64 ",\"signals_heard\":%" PRIu64 ",\"trust\":%.4f}",
                 rank ? "," : "", rank, analysed_by(job, rank), summary->ranks[rank].rounds.signals_heard,
                 trust_of(job, MFAB_TRUST_RANK, (uint32_t)rank));
  output_print(to, "],\n \"observers\":[");
  for (uint32_t id = 0; id < MFAB_VISION_OBSERVERS; id++)
    output_print(to, "%s{\"name\":\"%s\",\"trust\":%.4f}", id ? "," : "", mfab_vision_observer_name(id),
                 trust_of(job, MFAB_TRUST_OBSERVER, id));
  output_print(to, "],\n \"sources\":[");
  for (uint32_t id = 0; id < job->camera_count; id++) {
    const camera_t *camera = &job->cameras[id];
    char *name = job->options->operand_count > 0 ? name_for_display(job->options->operands[id]) : NULL;
    to->out_of_memory |= to->path && job->options->operand_count > 0 && !name;
    output_print(to, "%s{\"source\":%u,\"name\":", id ? ",\n  " : "", id);
    output_print_string(to, name ? name : "the built-in scene");
    output_print(to,
                 ",\"width\":%u,\"height\":%u,\"frames\":%" PRIu64 ",\"chosen\":%" PRIu64
                 ",\"lost\":%s,\"trust\":%.4f}",
                 camera->facts.width, camera->facts.height, camera->facts.frames, camera->chosen,
                 job->lost[id % (uint32_t)job->ranks] ? "true" : "false",
                 trust_of(job, MFAB_TRUST_PRODUCER, id));
    free(name);
  }
  output_print(to, "]");
}

static void write_json(const summary_t *summary, output_t *to) {
  const job_t *job = summary->job;
  const rank_totals_t *sum = &summary->sum;
  output_print(to,
               "{\"ranks\":%d,\"backend\":\"%s\",\"frames\":%" PRIu64 ",\"dropped_frames\":%" PRIu64
               ",\"rounds\":%" PRIu64 ",\"seconds\":%.4f,\"interrupted\":%s,\"lost_ranks\":[",
               job->ranks, backend_name(job->device_info.backend), summary->frames, summary->dropped_frames,
               job->rounds_played, job->seconds, job->interrupted ? "true" : "false");
  for (int rank = 0, listed = 0; rank < job->ranks; rank++)
    if (job->lost[rank])
      output_print(to, "%s%d", listed++ ? "," : "", rank);
  output_print(to, "],\n");
  output_print(to,
               " \"peripheral\":{\"pushed\":%" PRIu64 ",\"dropped\":%" PRIu64 ",\"carried\":%" PRIu64
               ",\"ignored\":%" PRIu64 "},\n",
               sum->rounds.signals_pushed, summary->dropped_records, sum->traffic.records_received,
               sum->rounds.signals_ignored);
  output_print(to,
               " \"focus\":{\"chosen\":%" PRIu64 ",\"analysed\":%" PRIu64 ",\"expired\":%" PRIu64
               ",\"demoted\":%" PRIu64 ",\"lost\":%" PRIu64 ",\"wrong\":%" PRIu64 ",\"churn\":%" PRIu64
               "},\n",
               sum->rounds.chosen, sum->rounds.analysed, sum->rounds.expired, sum->rounds.demoted,
               sum->rounds.lost, sum->work.wrong, sum->rounds.churn);
  output_print(to,
               " \"tile_bytes\":{\"zero_copy\":%" PRIu64 ",\"device_copy\":%" PRIu64
               ",\"through_host\":%" PRIu64 "},\n",
               sum->traffic.bytes_zero_copy, sum->traffic.bytes_device_copy, sum->traffic.bytes_through_host);
  output_print(to, " \"analyser\":{\"name\":");
  output_print_string(to, job->options->analyser);
  if (strcmp(job->options->analyser, "edges") == 0)
    output_print(to, ",\"edge_energy\":%" PRIu64, sum->work.edges);
  output_print(to, ",\"simulated\":%s},\n", strcmp(job->options->analyser, "truth") == 0 ? "true" : "false");
  if (job->options->truth)
    output_print(to, " \"recall\":{\"boxes\":%" PRIu64 ",\"centres\":%.4f,\"random_centres\":%.4f},\n",
                 summary->boxes, summary->centres, summary->random_centres);
  write_lists(summary, to);
  output_print(to, "}\n");
}

static void print_links(const summary_t *summary) {
  const job_t *job = summary->job;
  const mfab_traffic_stats_t *traffic = &summary->sum.traffic;
  unsigned pairs[MFAB_LINK_SELF + 1] = {0};
  for (int from = 0; from < job->ranks; from++)
    for (int to = 0; to < from; to++)
      pairs[link_between(job, from, to)]++;
  printf("  links    ");
  for (mfab_link_kind_t kind = MFAB_LINK_P2P; kind < MFAB_LINK_SELF; kind++)
    if (pairs[kind] > 0)
      printf("%u %s, ", pairs[kind], mfab_link_name(kind));
  printf("with tiles of %.1f MB zero-copy, %.1f MB by device copy and %.1f MB through the host\n  by rank ",
         (double)traffic->bytes_zero_copy / 1e6, (double)traffic->bytes_device_copy / 1e6,
         (double)traffic->bytes_through_host / 1e6);
  for (int rank = 0; rank < job->ranks && rank < MOST_RANKS_IN_TEXT; rank++)
    printf(" %" PRIu64, analysed_by(job, rank));
  printf("%s tiles\n", job->ranks > MOST_RANKS_IN_TEXT ? " ..." : "");
}

static void print_text(const summary_t *summary) {
  const job_t *job = summary->job;
  const mfab_rounds_stats_t *rounds = &summary->sum.rounds;
  printf("%s %" PRIu64 " frames of %u source%s in %.2f s (%.0f frames/s), on %d rank%s (%s)\n",
         job->interrupted ? "Stopped after" : "Played", summary->frames, job->camera_count,
         job->camera_count == 1 ? "" : "s", job->seconds, (double)summary->frames / job->seconds, job->ranks,
         job->ranks == 1 ? "" : "s", job->device_info.name);
  printf("  signals  %" PRIu64 " records, %" PRIu64 " dropped\n", rounds->signals_pushed,
         summary->dropped_records);
  printf("  tiles    %" PRIu64 " chosen: %" PRIu64 " analysed, %" PRIu64 " expired, %" PRIu64
         " demoted, %" PRIu64 " lost",
         rounds->chosen, rounds->analysed, rounds->expired, rounds->demoted, rounds->lost);
  if (job->options->verify)
    printf("; verified, %" PRIu64 " wrong", summary->sum.work.wrong);
  printf("\n");
  if (job->ranks > 1)
    print_links(summary);
  if (job->options->truth)
    printf("  recall   %.3f of %" PRIu64 " box centres, against %.3f for random tiles%s\n", summary->centres,
           summary->boxes, summary->random_centres,
           strcmp(job->options->analyser, "truth") == 0 ? " (simulated detector)" : "");
}

static mfab_status_t report(summary_t *summary) {
  job_t *job = summary->job;
  mfab_status_t status = losses_count_frames(job);
  if (status < 0 || (status = output_close(&job->decisions)) < 0 ||
      (job->rank != 0 && (status = output_open(&job->summary, job->options->summary)) < 0))
    return status;
  add_up(summary);
  score_recall(summary);
  print_text(summary);
  write_json(summary, &job->summary);
  status = output_close(&job->summary);
  if (summary->sum.work.wrong > 0)
    return mfab_fail(MFAB_ERR_STATE,
                     "%" PRIu64 " tiles reached their worker with other bytes than they left with",
                     summary->sum.work.wrong);
  return status;
}

static mfab_status_t gather_totals(summary_t *summary) {
  job_t *job = summary->job;
  rank_totals_t mine = {
      worker_totals(job->worker), {.size = sizeof mine.traffic}, {.size = sizeof mine.rounds}};
  mfab_status_t status = job_share_cameras(job);
  if (status < 0 || (status = mfab_fabric_get_traffic(job->fabric, &mine.traffic)) < 0 ||
      (status = mfab_rounds_get_stats(job->rounds, &mine.rounds)) < 0)
    return status;
  return mfab_fabric_allgather(job->fabric, &mine, sizeof mine, summary->ranks);
}

/* Reports if this rank is the writer, and has not yet. Keeps `so_far` and its text if that is an error. */
static mfab_status_t report_if_due(summary_t *summary, mfab_status_t so_far) {
  char cause[1024];
  (void)snprintf(cause, sizeof cause, "%s", mfab_last_error());
  mfab_status_t status = losses_notice(summary->job);
  if (summary->job->writer == summary->job->rank && !summary->reported) {
    mfab_status_t reported = report(summary);
    status = status < 0 ? status : reported;
    summary->reported = true;
  }
  return so_far < 0 ? mfab_fail(so_far, "%s", cause) : status;
}

mfab_status_t job_summarise(job_t *job, mfab_status_t so_far) {
  summary_t summary = {.job = job, .ranks = calloc((size_t)job->ranks, sizeof *summary.ranks)};
  if (!summary.ranks)
    return mfab_fabric_abort(job->fabric, mfab_fail(MFAB_ERR_MEMORY, "out of memory for the summary"));
  mfab_status_t status = gather_totals(&summary);
  /* The second try is for a writer that died before it could say that it had written. */
  if (status >= 0)
    status = report_if_due(&summary, mfab_fabric_agree(job->fabric, report_if_due(&summary, so_far)));
  free(summary.ranks);
  return status;
}
