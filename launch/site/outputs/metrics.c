#include "launch/site/outputs/metrics.h"
#include "launch/gpu.h"
#include "launch/output.h"
#include "launch/replace.h"
#include "launch/site/outputs/sheet.h"
#include "launch/site/outputs/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void text_label(sheet_t *sheet, const char *name, const char *text) {
  output_print(sheet->to, ",%s=\"", name);
  text_print_label(sheet->to, text);
  output_print(sheet->to, "\"");
}

/* Leaves the braces open. */
static void begin_source(sheet_t *sheet, uint32_t id, bool with_name) {
  output_print(sheet->to, "mailfab_%s{source=\"%u\"", sheet->family, id);
  if (with_name || snapshot_has_names(sheet->totals->site))
    text_label(sheet, "name", sheet->totals->site->names[id]);
}

static void source_sample(sheet_t *sheet, uint32_t id, double value) {
  begin_source(sheet, id, false);
  output_print(sheet->to, "} %.15g\n", value);
}

static void write_run(sheet_t *sheet) {
  const totals_t *totals = sheet->totals;
  const snapshot_t *site = totals->site;
  const mfab_telemetry_t *agreed = &totals->agreed;
  sheet_family(sheet, "info", "The build, and how the job runs.");
  output_print(sheet->to, "mailfab_info{version=\"%s\",backend=\"%s\"", mfab_version(),
               backend_name(site->device_info.backend));
  text_label(sheet, "analyser", site->analyser);
  output_print(sheet->to, "} 1\n");
  sheet_single(sheet, "running", "1 until the job has ended in order.", !totals->final);
  sheet_single(sheet, "updated_timestamp_seconds", "When this was written.", (double)time(NULL));
  sheet_single(sheet, "run_seconds", "How long the job has run.", totals_age_s(totals));
  sheet_single(sheet, "rounds_total", "Rounds that had frames.", (double)site->rounds_played);
  sheet_write_tiles(sheet, agreed);
  sheet_single(sheet, "tiles_wrong_total", "Tiles that failed --verify.", (double)totals->sum.work.wrong);
  sheet_single(sheet, "signals_dropped_total", "Signal records of dropped frames.",
               (double)totals->sum.frames.dropped_records);
  sheet_single(sheet, "signals_ignored_total", "Bad scores and records.", (double)totals->sum.ignored);
  sheet_write_bytes(sheet, totals->sum.bytes_zero_copy, totals->sum.bytes_device_copy,
                    totals->sum.bytes_through_host, totals->sum.gpu_share);
  sheet_family(sheet, "observer_trust", "Trust, from 0 to 1.");
  for (uint32_t id = 0; id < MFAB_VISION_OBSERVERS; id++)
    sheet_sample(sheet, agreed->observer_trust[id], "observer=\"%s\"", mfab_vision_observer_name(id));
}

static void write_service(sheet_t *sheet) {
  const struct sums *sum = &sheet->totals->sum;
  sheet_single(sheet, "sources", "The cameras that the site has now.", sheet->totals->present_count);
  sheet_single(sheet, "frames_total", "Frames of all cameras, removed ones too.", (double)sum->frames.given);
  sheet_single(sheet, "dropped_frames_total", "Those that were dropped.", (double)sum->frames.dropped);
  sheet_family(sheet, "output_lost_lines_total", "Lines that a full disk or a slow reader has cost.");
  sheet_sample(sheet, (double)sum->lost_lines.decisions, "output=\"decisions\"");
  sheet_sample(sheet, (double)sum->lost_lines.detections, "output=\"detections\"");
}

static void write_recall(sheet_t *sheet) {
  const recall_t *recall = &sheet->totals->site->recall;
  sheet_family(sheet, "recall", "The part of the truth's boxes that was in focus.");
  sheet_sample(sheet, recall->centres, "of=\"centres\"");
  sheet_sample(sheet, recall->whole, "of=\"whole\"");
  sheet_sample(sheet, recall->random_centres, "of=\"random_centres\"");
  sheet_single(sheet, "insight_gain", "Recall of centres, over that of random tiles.", recall->gain);
}

static void write_counts(sheet_t *sheet, bool objects) {
  const tally_t *tally = sheet->totals->tally;
  const char *help = objects ? "Objects, each counted once." : "Objects, counted in each frame.";
  sheet_single(sheet, objects ? "objects_total" : "detections_total", help,
               (double)(objects ? tally->all.objects : tally->all.detections));
  sheet_family(sheet, objects ? "label_objects_total" : "label_detections_total", help);
  for (uint32_t id = 0; id < tally->class_count; id++) {
    const counts_t *counts = &tally->classes[id];
    if (counts->detections == 0)
      continue;
    output_print(sheet->to, "mailfab_%s{class=\"%u\"", sheet->family, id);
    text_label(sheet, "label", labels_name(tally->labels, id));
    output_print(sheet->to, "} %" PRIu64 "\n", objects ? counts->objects : counts->detections);
  }
  sheet_family(sheet, objects ? "source_objects_total" : "source_detections_total", help);
  for (uint32_t at = 0; at < sheet->totals->present_count; at++) {
    uint32_t id = sheet->totals->present[at];
    source_sample(sheet, id, (double)(objects ? tally->sources[id].objects : tally->sources[id].detections));
  }
}

static void write_detector(sheet_t *sheet) {
  const totals_t *totals = sheet->totals;
  const detector_facts_t *detector = &totals->site->detector;
  sheet_family(sheet, "detector_info", "The model, what runs it, and the size of its pictures.");
  output_print(sheet->to, "mailfab_%s{width=\"%u\",height=\"%u\"", sheet->family, detector->model.width,
               detector->model.height);
  text_label(sheet, "name", detector->name);
  text_label(sheet, "runtime", detector->model.runtime ? detector->model.runtime : "");
  output_print(sheet->to, "} 1\n");
  sheet_single(sheet, "detector_budget", "The most passes in a round.", detector->passes);
  sheet_single(sheet, "detector_passes_total", "Pictures through the detector.",
               (double)totals->sum.work.passes);
  sheet_single(sheet, "detector_passes_per_round", "The mean since the start.",
               totals_passes_a_round(totals));
  sheet_single(sheet, "detector_seconds_total", "Time in the model, over all ranks.",
               (double)totals->sum.work.detector_us / 1e6);
  write_counts(sheet, false);
  write_counts(sheet, true);
  if (totals->tally->timed_frames == 0)
    return;
  sheet_family(sheet, "detection_latency_seconds",
               "Percentiles of the time from a frame's packet to its objects.");
  sheet_sample(sheet, tally_latency_s(totals->tally, 0.5), "percentile=\"50\"");
  sheet_sample(sheet, tally_latency_s(totals->tally, 0.99), "percentile=\"99\"");
}

static void write_accuracy(sheet_t *sheet) {
  const accuracy_t *accuracy = &sheet->totals->accuracy;
  const char *scored = tally_scored_class(sheet->totals->tally);
  sheet_family(sheet, "detector_accuracy", "The detections against the truth, at an IoU of 0.5.");
  sheet_sample(sheet, accuracy->ap, "measure=\"ap50\",scored=\"%s\"", scored);
  sheet_sample(sheet, accuracy->recall, "measure=\"recall\",scored=\"%s\"", scored);
  sheet_sample(sheet, accuracy->precision, "measure=\"precision\",scored=\"%s\"", scored);
}

static bool is_heard(const totals_t *totals, int rank) {
  return totals->ranks[rank].telemetry.size > 0 && !totals->site->lost[rank];
}

static void write_mailboxes(sheet_t *sheet) {
  const totals_t *totals = sheet->totals;
  sheet_mailbox_t *mailboxes = calloc((size_t)totals->site->ranks * MAILBOX_CLASSES, sizeof *mailboxes);
  size_t count = 0;
  for (int rank = 0; mailboxes && rank < totals->site->ranks; rank++)
    for (mailbox_class_t kind = 0; is_heard(totals, rank) && kind < MAILBOX_CLASSES; kind++)
      mailboxes[count++] =
          (sheet_mailbox_t){rank, mailbox_name(kind), mailbox_of(&totals->ranks[rank], kind)};
  sheet->to->out_of_memory |= !mailboxes;
  sheet_write_mailboxes(sheet, mailboxes, count, totals_age_s(totals));
  free(mailboxes);
}

static void write_ranks(sheet_t *sheet) {
  static const char *const families[][2] = {{"rank_up", "0 once the rank has died."},
                                            {"rank_silent_seconds", "The age of the rank's own figures."},
                                            {"rank_analysed_total", "Tiles that the rank analysed."},
                                            {"rank_trust", "Trust, from 0 to 1."}};
  const totals_t *totals = sheet->totals;
  for (size_t which = 0; which < sizeof families / sizeof *families; which++) {
    sheet_family(sheet, families[which][0], families[which][1]);
    for (int rank = 0; rank < totals->site->ranks; rank++) {
      double values[] = {!totals->site->lost[rank], totals->seconds - totals->heard_at[rank],
                         (double)totals->agreed.ranks[rank].analysed, totals->agreed.ranks[rank].trust};
      sheet_sample(sheet, values[which], "rank=\"%d\"", rank);
    }
  }
  sheet_family(sheet, "rank_attention_info",
               "The attention mode and tile size that the rank's worker reported.");
  for (int rank = 0; rank < totals->site->ranks; rank++) {
    const mfab_telemetry_t *told = &totals->ranks[rank].telemetry;
    if (!is_heard(totals, rank) || !*told->attention_mode)
      continue;
    output_print(sheet->to, "mailfab_%s{rank=\"%d\"", sheet->family, rank);
    text_label(sheet, "mode", told->attention_mode);
    output_print(sheet->to, ",tile_width=\"%u\",tile_height=\"%u\"} 1\n", told->attention_tile_width,
                 told->attention_tile_height);
  }
}

static void write_sources(sheet_t *sheet) {
  static const char *const families[][2] = {
      {"source_frames_total", "Frames that the source gave."},
      {"source_dropped_frames_total", "Those that were dropped."},
      {"source_lost_frames_total", "Frames that were missing from its stream."},
      {"source_damaged_frames_total", "Frames that were decoded with errors."},
      {"source_outages_total", "Times that it stalled, froze or went down."},
      {"source_retries_total", "Times that it was opened again."},
      {"source_chosen_total", "Its tiles that were chosen."},
      {"source_share", "Its part of all chosen tiles."},
      {"source_trust", "Trust, from 0 to 1."}};
  const totals_t *totals = sheet->totals;
  const uint32_t *end = totals->present + totals->present_count;
  sheet_family(sheet, "source_info", "The name of the source.");
  for (const uint32_t *id = totals->present; id < end; id++) {
    begin_source(sheet, *id, true);
    output_print(sheet->to, "} 1\n");
  }
  sheet_family(sheet, "source_decoder_info", "Where the source is decoded, and why that is the CPU.");
  for (const uint32_t *id = totals->present; id < end; id++) {
    begin_source(sheet, *id, false);
    text_label(sheet, "decoder", decoder_name(totals->sources[*id].decoder));
    text_label(sheet, "reason", totals->sources[*id].decoder_reason);
    output_print(sheet->to, "} 1\n");
  }
  for (size_t which = 0; which < sizeof families / sizeof *families; which++) {
    sheet_family(sheet, families[which][0], families[which][1]);
    for (const uint32_t *id = totals->present; id < end; id++) {
      const source_facts_t *facts = &totals->sources[*id];
      const mfab_producer_telemetry_t *agreed = &totals->producers[*id];
      double values[] = {(double)facts->frames,         (double)facts->dropped, (double)facts->lost_frames,
                         (double)facts->damaged_frames, (double)facts->outages, (double)facts->retries,
                         (double)agreed->chosen,        agreed->share,          agreed->trust};
      source_sample(sheet, *id, values[which]);
    }
  }
  sheet_family(sheet, "source_health", "1 for the state that the source is in, and 0 for the others.");
  for (const uint32_t *id = totals->present; id < end; id++)
    for (int health = HEALTH_OK; health <= HEALTH_ENDED + 1; health++) {
      const char *state = health <= HEALTH_ENDED ? health_name((health_t)health) : "lost";
      begin_source(sheet, *id, false);
      output_print(sheet->to, ",state=\"%s\"} %d\n", state, strcmp(state, totals_health(totals, *id)) == 0);
    }
}

void metrics_print(const totals_t *totals, output_t *to) {
  sheet_t sheet = {.totals = totals, .to = to};
  write_run(&sheet);
  if (totals->site->service)
    write_service(&sheet);
  if (totals->final && totals->site->has_truth)
    write_recall(&sheet);
  if (totals->tally)
    write_detector(&sheet);
  if (totals->tally && totals->final && totals->site->has_truth)
    write_accuracy(&sheet);
  write_mailboxes(&sheet);
  write_ranks(&sheet);
  write_sources(&sheet);
}

mfab_status_t metrics_write(const totals_t *totals, const char *path) {
  output_t text;
  output_stand_by(&text, path);
  metrics_print(totals, &text);
  mfab_status_t status = text.out_of_memory ? mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", path)
                                            : replace_file(path, text.text, text.length);
  free(text.text);
  return status;
}
