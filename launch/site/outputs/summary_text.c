#include "launch/site/outputs/summary.h"
#include "launch/site/outputs/words.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_RANKS = 16, MOST_SOURCES = 8 };

static void print_links(const totals_t *totals) {
  const job_t *job = totals->job;
  unsigned pairs[MFAB_LINK_SELF + 1] = {0};
  for (int from = 0; from < job->ranks; from++)
    for (int to = 0; to < from; to++)
      pairs[totals_link(totals, from, to)]++;
  printf("  links    ");
  for (mfab_link_kind_t kind = MFAB_LINK_P2P; kind < MFAB_LINK_SELF; kind++)
    if (pairs[kind] > 0)
      printf("%u %s, ", pairs[kind], mfab_link_name(kind));
  printf("with tiles of %.1f MB zero-copy, %.1f MB by device copy and %.1f MB through the host\n  by rank ",
         (double)totals->sum.bytes_zero_copy / 1e6, (double)totals->sum.bytes_device_copy / 1e6,
         (double)totals->sum.bytes_through_host / 1e6);
  for (int rank = 0; rank < job->ranks && rank < MOST_RANKS; rank++)
    printf(" %" PRIu64, totals->agreed.ranks[rank].analysed);
  printf("%s tiles\n", job->ranks > MOST_RANKS ? " ..." : "");
}

static void print_latency(const totals_t *totals) {
  for (mailbox_class_t kind = 0; kind < MAILBOX_CLASSES; kind++)
    printf("%s%s p50 %s, p99 %s", kind ? "; " : "  latency  ", kind == MAILBOX_FOCUS ? "tiles" : "signals",
           duration_words(totals->mailboxes[kind].latency_p50_us / 1e6).text,
           duration_words(totals->mailboxes[kind].latency_p99_us / 1e6).text);
  printf("\n");
}

static void print_troubled_sources(const totals_t *totals) {
  uint32_t troubled = 0;
  for (uint32_t id = 0; id < totals->job->camera_count; id++) {
    const camera_facts_t *facts = &totals->sources[id];
    if ((facts->outages > 0 || facts->dropped > 0) && troubled++ < MOST_SOURCES)
      printf("  source %u %s: %" PRIu64 " outage%s, %" PRIu64 " frame%s dropped; now %s\n", id,
             totals->names[id], facts->outages, plural(facts->outages), facts->dropped,
             plural(facts->dropped), totals_health(totals, id));
  }
  if (troubled > MOST_SOURCES)
    printf("  and %u more with outages or dropped frames\n", troubled - MOST_SOURCES);
}

void summary_print(const totals_t *totals) {
  const job_t *job = totals->job;
  const mfab_telemetry_t *agreed = &totals->agreed;
  const recall_t *recall = &totals->recall;
  printf("%s %" PRIu64 " frames of %u source%s in %.2f s (%.0f frames/s), on %d rank%s (%s)\n",
         job->interrupted ? "Stopped after" : "Played", totals->sum.frames, job->camera_count,
         plural(job->camera_count), totals->seconds, totals_rate(totals, totals->sum.frames), job->ranks,
         plural((uint64_t)job->ranks), job->device_info.name);
  printf("  signals  %" PRIu64 " records, %" PRIu64 " dropped\n",
         totals->mailboxes[MAILBOX_PERIPHERAL].pushed, totals->sum.dropped_records);
  printf("  tiles    %" PRIu64 " chosen: %" PRIu64 " analysed, %" PRIu64 " expired, %" PRIu64
         " demoted, %" PRIu64 " lost",
         agreed->chosen, agreed->analysed, agreed->expired, agreed->demoted_no_slot + agreed->demoted_no_room,
         agreed->lost);
  if (job->options->verify)
    printf("; verified, %" PRIu64 " wrong", totals->sum.work.wrong);
  printf("\n");
  print_latency(totals);
  if (job->ranks > 1)
    print_links(totals);
  print_troubled_sources(totals);
  if (job->options->truth)
    printf("  recall   %.3f of %" PRIu64
           " box centres, against %.3f for random tiles: %.1f times the insight; %.3f of the boxes whole%s\n",
           recall->centres, recall->boxes, recall->random_centres, recall->gain, recall->whole,
           strcmp(job->options->analyser, "truth") == 0 ? " (simulated detector)" : "");
}
