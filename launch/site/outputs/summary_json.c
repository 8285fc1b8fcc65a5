#include "launch/gpu.h"
#include "launch/site/outputs/summary.h"

#include <inttypes.h>
#include <string.h>

static const char *truth_value(bool value) {
  return value ? "true" : "false";
}

static void write_mailboxes(const totals_t *totals, const rank_totals_t *rank, output_t *to) {
  output_print(to, "\"mailboxes\":{");
  for (mailbox_class_t kind = 0; kind < MAILBOX_CLASSES; kind++) {
    const mfab_mailbox_telemetry_t *mailbox = rank ? mailbox_of(rank, kind) : &totals->mailboxes[kind];
    output_print(to,
                 "%s\"%s\":{\"pushed\":%" PRIu64 ",\"popped\":%" PRIu64 ",\"refused\":%" PRIu64
                 ",\"per_second\":%.3f,\"depth\":%" PRIu64 ",\"capacity\":%" PRIu64
                 ",\"latency_us\":{\"p50\":%.2f,\"p95\":%.2f,\"p99\":%.2f}}",
                 kind ? ",\n   " : "", mailbox_name(kind), mailbox->pushed, mailbox->popped, mailbox->refused,
                 totals_rate(totals, mailbox->pushed), mailbox->depth, mailbox->capacity,
                 mailbox->latency_p50_us, mailbox->latency_p95_us, mailbox->latency_p99_us);
  }
  output_print(to, "}");
}

static void write_links(const totals_t *totals, output_t *to) {
  const char *separator = "";
  output_print(to, " \"links\":[");
  for (int from = 0; from < totals->site->ranks; from++)
    for (int peer = 0; peer < totals->site->ranks; peer++)
      if (peer != from) {
        output_print(to, "%s{\"from\":%d,\"to\":%d,\"kind\":\"%s\"}", separator, from, peer,
                     mfab_link_name(totals_link(totals, from, peer)));
        separator = ",";
      }
  output_print(to, "],\n");
}

static void write_ranks(const totals_t *totals, output_t *to) {
  output_print(to, " \"per_rank\":[");
  for (int rank = 0; rank < totals->site->ranks; rank++) {
    const mfab_rank_telemetry_t *agreed = &totals->agreed.ranks[rank];
    const mfab_telemetry_t *told = &totals->ranks[rank].telemetry;
    output_print(to,
                 "%s{\"rank\":%d,\"analysed\":%" PRIu64 ",\"share\":%.4f,\"signals_heard\":%" PRIu64
                 ",\"trust\":%.4f,\"attention\":",
                 rank ? ",\n  " : "", rank, agreed->analysed, agreed->share, told->signals_heard,
                 agreed->trust);
    if (*told->attention_mode) {
      output_print(to, "{\"mode\":");
      output_print_string(to, told->attention_mode);
      output_print(to, ",\"tile_width\":%u,\"tile_height\":%u}", told->attention_tile_width,
                   told->attention_tile_height);
    }
    output_print(to, "%s,\n   ", *told->attention_mode ? "" : "null");
    write_mailboxes(totals, &totals->ranks[rank], to);
    output_print(to, "}");
  }
  output_print(to, "],\n");
}

static void write_sources(const totals_t *totals, output_t *to) {
  output_print(to, " \"observers\":[");
  for (uint32_t id = 0; id < MFAB_VISION_OBSERVERS; id++)
    output_print(to, "%s{\"name\":\"%s\",\"trust\":%.4f}", id ? "," : "", mfab_vision_observer_name(id),
                 totals->agreed.observer_trust[id]);
  output_print(to, "],\n \"sources\":[");
  for (uint32_t id = 0; id < totals->site->source_count; id++) {
    const source_facts_t *facts = &totals->sources[id];
    const mfab_producer_telemetry_t *agreed = &totals->agreed.producers[id];
    output_print(to, "%s{\"source\":%u,\"name\":", id ? ",\n  " : "", id);
    output_print_string(to, totals->site->names[id]);
    output_print(to,
                 ",\"width\":%u,\"height\":%u,\"frames\":%" PRIu64 ",\"dropped\":%" PRIu64
                 ",\"chosen\":%" PRIu64
                 ",\"share\":%.4f,\"trust\":%.4f,\"health\":\"%s\",\"outages\":%" PRIu64
                 ",\"retries\":%" PRIu64 ",\"lost\":%s}",
                 facts->width, facts->height, facts->frames, facts->dropped, agreed->chosen, agreed->share,
                 agreed->trust, totals_health(totals, id), facts->outages, facts->retries,
                 truth_value(totals_source_is_lost(totals, id)));
  }
  output_print(to, "]");
}

static void write_counts(const totals_t *totals, output_t *to) {
  const struct sums *sum = &totals->sum;
  const mfab_telemetry_t *agreed = &totals->agreed;
  output_print(to,
               " \"peripheral\":{\"pushed\":%" PRIu64 ",\"dropped\":%" PRIu64 ",\"carried\":%" PRIu64
               ",\"ignored\":%" PRIu64 "},\n",
               totals->mailboxes[MAILBOX_PERIPHERAL].pushed, sum->dropped_records, sum->carried,
               sum->ignored);
  output_print(to,
               " \"focus\":{\"chosen\":%" PRIu64 ",\"analysed\":%" PRIu64 ",\"expired\":%" PRIu64
               ",\"demoted\":%" PRIu64 ",\"demoted_no_slot\":%" PRIu64 ",\"demoted_no_room\":%" PRIu64
               ",\"lost\":%" PRIu64 ",\"wrong\":%" PRIu64 ",\"churn\":%" PRIu64 "},\n",
               agreed->chosen, agreed->analysed, agreed->expired,
               agreed->demoted_no_slot + agreed->demoted_no_room, agreed->demoted_no_slot,
               agreed->demoted_no_room, agreed->lost, sum->work.wrong, agreed->churn);
  output_print(to,
               " \"tile_bytes\":{\"zero_copy\":%" PRIu64 ",\"device_copy\":%" PRIu64
               ",\"through_host\":%" PRIu64 "},\"gpu_share\":%.4f,\n ",
               sum->bytes_zero_copy, sum->bytes_device_copy, sum->bytes_through_host, sum->gpu_share);
  write_mailboxes(totals, NULL, to);
  output_print(to, ",\n");
}

void summary_write_json(const totals_t *totals, output_t *to) {
  const snapshot_t *site = totals->site;
  const recall_t *recall = &totals->site->recall;
  if (!to->path)
    return;
  output_print(to,
               "{\"ranks\":%d,\"backend\":\"%s\",\"frames\":%" PRIu64 ",\"dropped_frames\":%" PRIu64
               ",\"rounds\":%" PRIu64 ",\"seconds\":%.4f,\"interrupted\":%s,\"lost_ranks\":[",
               site->ranks, backend_name(site->device_info.backend), totals->sum.frames,
               totals->sum.dropped_frames, site->rounds_played, totals->seconds,
               truth_value(site->interrupted));
  for (int rank = 0, listed = 0; rank < site->ranks; rank++)
    if (site->lost[rank])
      output_print(to, "%s%d", listed++ ? "," : "", rank);
  output_print(to, "],\n");
  write_counts(totals, to);
  output_print(to, " \"analyser\":{\"name\":");
  output_print_string(to, site->analyser);
  if (strcmp(site->analyser, "edges") == 0)
    output_print(to, ",\"edge_energy\":%" PRIu64, totals->sum.work.edges);
  output_print(to, ",\"simulated\":%s},\n", truth_value(strcmp(site->analyser, "truth") == 0));
  if (site->has_truth)
    output_print(to,
                 " \"recall\":{\"boxes\":%" PRIu64
                 ",\"centres\":%.4f,\"whole\":%.4f,\"random_centres\":%.4f,\"gain\":%.2f},\n",
                 recall->boxes, recall->centres, recall->whole, recall->random_centres, recall->gain);
  write_links(totals, to);
  write_ranks(totals, to);
  write_sources(totals, to);
  output_print(to, "}\n");
}
