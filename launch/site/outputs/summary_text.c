#include "launch/site/outputs/summary.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/words.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 16, MOST_SOURCES = 8, MOST_REASONS = 3, MOST_LABELS = 6 };

static void print_links(const totals_t *totals, output_t *to) {
  const snapshot_t *site = totals->site;
  unsigned pairs[MFAB_LINK_ZMQ + 1] = {0};
  for (int from = 0; from < site->ranks; from++)
    for (int peer = 0; peer < from; peer++)
      pairs[totals_link(totals, from, peer)]++;
  output_print(to, "  links    ");
  for (mfab_link_kind_t kind = MFAB_LINK_P2P; kind <= MFAB_LINK_ZMQ; kind++)
    if (pairs[kind] > 0)
      output_print(to, "%u %s, ", pairs[kind], mfab_link_name(kind));
  output_print(
      to, "with %ss of %.1f MB zero-copy, %.1f MB by device copy and %.1f MB through the host\n  by rank ",
      snapshot_part_name(site), (double)totals->sum.bytes_zero_copy / 1e6,
      (double)totals->sum.bytes_device_copy / 1e6, (double)totals->sum.bytes_through_host / 1e6);
  for (int rank = 0; rank < site->ranks && rank < MOST_RANKS; rank++)
    output_print(to, " %" PRIu64, totals->agreed.ranks[rank].analysed);
  output_print(to, "%s %ss\n", site->ranks > MOST_RANKS ? " ..." : "", snapshot_part_name(site));
}

static void print_latency(const totals_t *totals, output_t *to) {
  mailbox_class_t first = totals->tally ? MAILBOX_FOCUS : 0; /* a detector's signals are not timed */
  for (mailbox_class_t kind = first; kind < MAILBOX_CLASSES; kind++)
    output_print(to, "%s%ss p50 %s, p99 %s", kind > first ? "; " : "  latency  ",
                 kind == MAILBOX_FOCUS ? snapshot_part_name(totals->site) : "signal",
                 duration_words(totals->mailboxes[kind].latency_p50_us / 1e6).text,
                 duration_words(totals->mailboxes[kind].latency_p99_us / 1e6).text);
  if (totals->tally && totals->tally->timed_frames > 0)
    output_print(to, "; packet to detection p50 %s, p99 %s",
                 duration_words(tally_latency_s(totals->tally, 0.5)).text,
                 duration_words(tally_latency_s(totals->tally, 0.99)).text);
  output_print(to, "\n");
}

static void print_trouble(const totals_t *totals, uint32_t id, output_t *to) {
  const source_facts_t *facts = &totals->sources[id];
  output_print(to, "  source %u %s: %" PRIu64 " outage%s, %" PRIu64 " frame%s dropped", id,
               totals->site->names[id], facts->outages, plural(facts->outages), facts->dropped,
               plural(facts->dropped));
  if (facts->lost_frames > 0)
    output_print(to, ", %" PRIu64 " lost", facts->lost_frames);
  if (facts->damaged_frames > 0)
    output_print(to, ", %" PRIu64 " damaged", facts->damaged_frames);
  output_print(to, "; now %s\n", totals_health(totals, id));
}

static void print_troubled_sources(const totals_t *totals, output_t *to) {
  uint32_t troubled = 0;
  for (uint32_t at = 0; at < totals->present_count; at++) {
    uint32_t id = totals->present[at];
    const source_facts_t *facts = &totals->sources[id];
    if (facts->outages + facts->dropped + facts->lost_frames + facts->damaged_frames == 0)
      continue;
    if (troubled++ < MOST_SOURCES)
      print_trouble(totals, id, to);
  }
  if (troubled > MOST_SOURCES)
    output_print(to, "  and %u more with outages, or dropped, lost or damaged frames\n",
                 troubled - MOST_SOURCES);
}

/* Gives each reason once, with the first source that has it. */
static void print_decoders(const totals_t *totals, output_t *to) {
  uint32_t counts[DECODED_ON_GPU + 1] = {0};
  uint32_t examples[MOST_REASONS];
  uint32_t reasons = 0;
  for (uint32_t at = 0; at < totals->present_count; at++) {
    uint32_t id = totals->present[at];
    const source_facts_t *facts = &totals->sources[id];
    counts[facts->decoder]++;
    bool is_new = facts->decoder == DECODED_ON_CPU && *facts->decoder_reason && reasons < MOST_REASONS;
    for (uint32_t i = 0; is_new && i < reasons; i++)
      is_new = strcmp(facts->decoder_reason, totals->sources[examples[i]].decoder_reason) != 0;
    if (is_new)
      examples[reasons++] = id;
  }
  if (counts[DECODED_ON_GPU] + counts[DECODED_ON_CPU] == 0)
    return;
  output_print(to, "  decoded  %u source%s on the GPU, %u on the CPU", counts[DECODED_ON_GPU],
               plural(counts[DECODED_ON_GPU]), counts[DECODED_ON_CPU]);
  for (uint32_t i = 0; i < reasons; i++) {
    output_print(to, "; source %u", examples[i]);
    if (snapshot_has_names(totals->site))
      output_print(to, " %s", totals->site->names[examples[i]]);
    output_print(to, ": %s", totals->sources[examples[i]].decoder_reason);
  }
  output_print(to, "\n");
}

static void print_labels(const tally_t *tally, output_t *to) {
  uint32_t ids[MOST_LABELS + 1];
  uint32_t count = tally_top_classes(tally, ids, MOST_LABELS + 1);
  while (count > 0 && tally->classes[ids[count - 1]].objects == 0) /* an id counts under its first label */
    count--;
  for (uint32_t i = 0; i < count && i < MOST_LABELS; i++) {
    output_print(to, i > 0 ? ", " : ": ");
    text_print_plain(to, labels_name(tally->labels, ids[i]));
    output_print(to, " (%" PRIu64 ")", tally->classes[ids[i]].objects);
  }
  if (count > MOST_LABELS)
    output_print(to, ", ...");
}

static void print_detector(const totals_t *totals, output_t *to) {
  const detector_facts_t *detector = &totals->site->detector;
  const work_totals_t *work = &totals->sum.work;
  const tally_t *tally = totals->tally;
  const accuracy_t *accuracy = &totals->accuracy;
  output_print(to, "  detector ");
  text_print_plain(to, detector->name);
  if (detector->model.runtime && *detector->model.runtime) {
    output_print(to, " (");
    text_print_plain(to, detector->model.runtime);
    output_print(to, ")");
  }
  output_print(to, ", on pictures of %ux%u\n", detector->model.width, detector->model.height);
  output_print(to, "  passes   %" PRIu64 ": %.2f a round, of at most %u; %.2f s in the model\n", work->passes,
               totals_passes_a_round(totals), detector->passes, (double)work->detector_us / 1e6);
  output_print(to, "  objects  %" PRIu64 " in %" PRIu64 " detection%s", tally->all.objects,
               tally->all.detections, plural(tally->all.detections));
  print_labels(tally, to);
  output_print(to, "\n");
  if (totals->site->has_truth)
    output_print(to,
                 "  accuracy AP %.3f for %s, on %" PRIu64
                 " true boxes; recall %.3f and precision %.3f at a confidence of 0.5\n",
                 accuracy->ap, tally->scores_people ? "people" : "all classes", accuracy->boxes,
                 accuracy->recall, accuracy->precision);
}

static void print_summary(const totals_t *totals, output_t *to) {
  const snapshot_t *site = totals->site;
  const mfab_telemetry_t *agreed = &totals->agreed;
  const recall_t *recall = &totals->site->recall;
  output_print(to, "%s %" PRIu64 " frames of %u source%s in %.2f s (%.0f frames/s), on %d rank%s (%s)\n",
               site->interrupted ? "Stopped after" : "Played", totals->sum.frames.given,
               totals->present_count, plural(totals->present_count), totals_age_s(totals),
               totals_rate(totals, totals->sum.frames.given), site->ranks, plural((uint64_t)site->ranks),
               site->device_info.name);
  if (!totals->tally)
    output_print(to, "  signals  %" PRIu64 " records, %" PRIu64 " dropped\n",
                 totals->mailboxes[MAILBOX_PERIPHERAL].pushed, totals->sum.frames.dropped_records);
  output_print(to,
               "  %-8s %" PRIu64 " chosen: %" PRIu64 " analysed, %" PRIu64 " expired, %" PRIu64
               " demoted, %" PRIu64 " lost",
               totals->tally ? "regions" : "tiles", agreed->chosen, agreed->analysed, agreed->expired,
               agreed->demoted_no_slot + agreed->demoted_no_room, agreed->lost);
  if (site->verify)
    output_print(to, "; verified, %" PRIu64 " wrong", totals->sum.work.wrong);
  output_print(to, "\n");
  print_latency(totals, to);
  if (site->ranks > 1)
    print_links(totals, to);
  print_decoders(totals, to);
  print_troubled_sources(totals, to);
  const lost_lines_t *lost = &totals->sum.lost_lines;
  if (lost->decisions + lost->detections > 0)
    output_print(to, "  lines    %" PRIu64 " decisions and %" PRIu64 " detections could not be written\n",
                 lost->decisions, lost->detections);
  if (totals->tally)
    print_detector(totals, to);
  else if (site->has_truth)
    output_print(
        to,
        "  recall   %.3f of %" PRIu64
        " box centres, against %.3f for random tiles: %.1f times the insight; %.3f of the boxes whole%s\n",
        recall->centres, recall->boxes, recall->random_centres, recall->gain, recall->whole,
        strcmp(site->analyser, "truth") == 0 ? " (simulated detector)" : "");
}

char *summary_describe(const totals_t *totals) {
  output_t lines;
  output_stand_by(&lines, "the summary");
  print_summary(totals, &lines);
  if (lines.out_of_memory) {
    free(lines.text);
    return NULL;
  }
  lines.text[lines.length - 1] = '\0';
  return lines.text;
}
