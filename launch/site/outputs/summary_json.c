#include "launch/gpu.h"
#include "launch/json.h"
#include "launch/site/outputs/summary.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/trend.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static json_t *count(uint64_t value) {
  return json_integer((json_int_t)value);
}

static json_t *rounded(double value, int decimals) {
  double scale = pow(10, decimals);
  return json_real(isfinite(value) ? round(value * scale) / scale : 0);
}

static json_t *text(const char *bytes) {
  char *valid = text_as_utf8(bytes);
  json_t *string = json_string(valid);
  free(valid);
  return string;
}

typedef struct member {
  const char *key;
  json_t *value; /* the object takes it over */
} member_t;

/* Adds members up to the one without a key. Frees `object` and returns NULL if any is missing. */
static json_t *extend(json_t *object, const member_t *members) {
  for (const member_t *member = members; member->key; member++)
    object = with_key(object, member->key, member->value);
  return object;
}

#define EXTEND(object, ...) extend(object, (const member_t[]){__VA_ARGS__, {NULL, NULL}})
#define OBJECT(...) EXTEND(json_object(), __VA_ARGS__)

static json_t *list_of(const totals_t *totals, uint32_t length, json_t *(*item)(const totals_t *, uint32_t)) {
  json_t *array = json_array();
  for (uint32_t i = 0; array && i < length; i++)
    array = with_element(array, item(totals, i));
  return array;
}

static json_t *list_sources(const totals_t *totals, json_t *(*item)(const totals_t *, uint32_t)) {
  json_t *array = json_array();
  for (uint32_t at = 0; array && at < totals->present_count; at++)
    array = with_element(array, item(totals, totals->present[at]));
  return array;
}

/* clang-format off */
static json_t *describe_mailbox(double seconds, const mfab_mailbox_telemetry_t *mailbox) {
  return OBJECT({"pushed", count(mailbox->pushed)},
                {"popped", count(mailbox->popped)},
                {"refused", count(mailbox->refused)},
                {"per_second", rounded(seconds > 0 ? (double)mailbox->pushed / seconds : 0, 3)},
                {"depth", count(mailbox->depth)},
                {"capacity", count(mailbox->capacity)},
                {"latency_us", OBJECT({"p50", rounded(mailbox->latency_p50_us, 2)},
                                      {"p95", rounded(mailbox->latency_p95_us, 2)},
                                      {"p99", rounded(mailbox->latency_p99_us, 2)})});
}

static json_t *describe_mailboxes(const totals_t *totals, const mfab_mailbox_telemetry_t *peripheral,
                                  const mfab_mailbox_telemetry_t *focus) {
  return OBJECT({mailbox_name(MAILBOX_PERIPHERAL), describe_mailbox(totals_age_s(totals), peripheral)},
                {mailbox_name(MAILBOX_FOCUS), describe_mailbox(totals_age_s(totals), focus)});
}

static json_t *describe_attention(const mfab_telemetry_t *reported) {
  if (!*reported->attention_mode)
    return json_null();
  return OBJECT({"mode", text(reported->attention_mode)},
                {"tile_width", count(reported->attention_tile_width)},
                {"tile_height", count(reported->attention_tile_height)});
}

static json_t *describe_rank(const totals_t *totals, uint32_t rank) {
  const mfab_rank_telemetry_t *agreed = &totals->agreed.ranks[rank];
  const mfab_telemetry_t *reported = &totals->ranks[rank].telemetry;
  return OBJECT({"rank", count(rank)},
                {"analysed", count(agreed->analysed)},
                {"share", rounded(agreed->share, 4)},
                {"signals_heard", count(reported->signals_heard)},
                {"trust", rounded(agreed->trust, 4)},
                {"attention", describe_attention(reported)},
                {"mailboxes", describe_mailboxes(totals, &reported->signals, &reported->focus)});
}

static json_t *describe_observer(const totals_t *totals, uint32_t id) {
  return OBJECT({"name", text(mfab_vision_observer_name(id))},
                {"trust", rounded(totals->agreed.observer_trust[id], 4)});
}

static json_t *describe_source(const totals_t *totals, uint32_t id) {
  const source_facts_t *facts = &totals->sources[id];
  const mfab_producer_telemetry_t *agreed = &totals->producers[id];
  return OBJECT({"source", count(id)},
                {"name", text(totals->site->names[id])},
                {"width", count(facts->width)},
                {"height", count(facts->height)},
                {"frames", count(facts->frames)},
                {"dropped", count(facts->dropped)},
                {"lost_frames", count(facts->lost_frames)},
                {"damaged_frames", count(facts->damaged_frames)},
                {"decoder", text(decoder_name(facts->decoder))},
                {"decoder_reason", text(facts->decoder_reason)},
                {"chosen", count(agreed->chosen)},
                {"share", rounded(agreed->share, 4)},
                {"trust", rounded(agreed->trust, 4)},
                {"health", text(totals_health(totals, id))},
                {"outages", count(facts->outages)},
                {"retries", count(facts->retries)},
                {"lost", json_boolean(totals_source_is_lost(totals, id))});
}

static json_t *describe_focus(const mfab_telemetry_t *agreed, uint64_t wrong) {
  return OBJECT({"chosen", count(agreed->chosen)},
                {"analysed", count(agreed->analysed)},
                {"expired", count(agreed->expired)},
                {"demoted", count(agreed->demoted_no_slot + agreed->demoted_no_room)},
                {"demoted_no_slot", count(agreed->demoted_no_slot)},
                {"demoted_no_room", count(agreed->demoted_no_room)},
                {"lost", count(agreed->lost)},
                {"wrong", count(wrong)},
                {"churn", count(agreed->churn)});
}

static json_t *describe_analyser(const totals_t *totals) {
  const char *name = totals->site->analyser;
  json_t *analyser = OBJECT({"name", text(name)});
  if (strcmp(name, "edges") == 0)
    analyser = EXTEND(analyser, {"edge_energy", count(totals->sum.work.edges)});
  return EXTEND(analyser, {"simulated", json_boolean(strcmp(name, "truth") == 0)});
}

static json_t *describe_recall(const recall_t *recall) {
  return OBJECT({"boxes", count(recall->boxes)},
                {"centres", rounded(recall->centres, 4)},
                {"whole", rounded(recall->whole, 4)},
                {"random_centres", rounded(recall->random_centres, 4)},
                {"gain", rounded(recall->gain, 2)});
}

static json_t *list_labels(const tally_t *tally) {
  json_t *labels = json_array();
  for (uint32_t id = 0; id < tally->class_count; id++)
    if (tally->classes[id].detections > 0)
      labels = with_element(labels, OBJECT({"class", count(id)},
                                           {"label", text(labels_name(tally->labels, id))},
                                           {"detections", count(tally->classes[id].detections)},
                                           {"objects", count(tally->classes[id].objects)}));
  return labels;
}

static json_t *describe_source_objects(const totals_t *totals, uint32_t id) {
  json_t *source = OBJECT({"source", count(id)});
  if (snapshot_has_names(totals->site))
    source = EXTEND(source, {"name", text(totals->site->names[id])});
  return EXTEND(source,
                {"detections", count(totals->tally->sources[id].detections)},
                {"objects", count(totals->tally->sources[id].objects)});
}

static json_t *describe_latency(const tally_t *tally) {
  if (tally->timed_frames == 0)
    return json_null();
  return OBJECT({"p50", rounded(tally_latency_s(tally, 0.5) * 1e6, 2)},
                {"p99", rounded(tally_latency_s(tally, 0.99) * 1e6, 2)});
}

static json_t *describe_accuracy(const totals_t *totals) {
  const accuracy_t *accuracy = &totals->accuracy;
  return OBJECT({"scored", text(tally_scored_class(totals->tally))},
                {"boxes", count(accuracy->boxes)},
                {"ap50", rounded(accuracy->ap, 4)},
                {"recall", rounded(accuracy->recall, 4)},
                {"precision", rounded(accuracy->precision, 4)});
}

static json_t *describe_detector(const totals_t *totals) {
  const snapshot_t *site = totals->site;
  const mfab_model_t *model = &site->detector.model;
  const tally_t *tally = totals->tally;
  json_t *detector = OBJECT({"name", text(site->detector.name)},
                            {"runtime", text(model->runtime ? model->runtime : "")},
                            {"width", count(model->width)},
                            {"height", count(model->height)},
                            {"confidence", rounded(site->detector.confidence, 4)},
                            {"budget", count(site->detector.passes)},
                            {"passes", count(totals->sum.work.passes)},
                            {"passes_per_round", rounded(totals_passes_a_round(totals), 4)},
                            {"seconds", rounded((double)totals->sum.work.detector_us / 1e6, 4)},
                            {"detections", count(tally->all.detections)},
                            {"objects", count(tally->all.objects)},
                            {"latency_us", describe_latency(tally)});
  if (site->has_truth && totals->final)
    detector = EXTEND(detector, {"accuracy", describe_accuracy(totals)});
  return EXTEND(detector, {"labels", list_labels(tally)},
                          {"sources", list_sources(totals, describe_source_objects)});
}

static json_t *list_lost_ranks(const snapshot_t *site) {
  json_t *ranks = json_array();
  for (int rank = 0; rank < site->ranks; rank++)
    if (site->lost[rank])
      ranks = with_element(ranks, json_integer(rank));
  return ranks;
}

static json_t *list_links(const totals_t *totals) {
  json_t *links = json_array();
  for (int from = 0; from < totals->site->ranks; from++)
    for (int to = 0; to < totals->site->ranks; to++)
      if (to != from)
        links = with_element(links, OBJECT({"from", json_integer(from)},
                                           {"to", json_integer(to)},
                                           {"kind", text(mfab_link_name(totals_link(totals, from, to)))}));
  return links;
}

static json_t *describe_run(const totals_t *totals) {
  const snapshot_t *site = totals->site;
  const struct sums *sum = &totals->sum;
  const mfab_mailbox_telemetry_t *peripheral = &totals->mailboxes[MAILBOX_PERIPHERAL];
  json_t *run = OBJECT({"ranks", json_integer(site->ranks)},
                       {"backend", text(backend_name(site->device_info.backend))},
                       {"frames", count(sum->frames.given)},
                       {"dropped_frames", count(sum->frames.dropped)},
                       {"lost_frames", count(sum->frames.lost)},
                       {"damaged_frames", count(sum->frames.damaged)},
                       {"rounds", count(site->rounds_played)},
                       {"seconds", rounded(totals_age_s(totals), 4)},
                       {"interrupted", json_boolean(site->interrupted)},
                       {"lost_ranks", list_lost_ranks(site)},
                       {"peripheral", OBJECT({"pushed", count(peripheral->pushed)},
                                             {"dropped", count(sum->frames.dropped_records)},
                                             {"carried", count(sum->carried)},
                                             {"ignored", count(sum->ignored)})},
                       {"focus", describe_focus(&totals->agreed, sum->work.wrong)},
                       {"tile_bytes", OBJECT({"zero_copy", count(sum->bytes_zero_copy)},
                                             {"device_copy", count(sum->bytes_device_copy)},
                                             {"through_host", count(sum->bytes_through_host)})},
                       {"gpu_share", rounded(sum->gpu_share, 4)},
                       {"mailboxes", describe_mailboxes(totals, peripheral, &totals->mailboxes[MAILBOX_FOCUS])},
                       {"analyser", describe_analyser(totals)});
  if (totals->tally)
    run = EXTEND(run, {"detector", describe_detector(totals)});
  if (site->service)
    run = EXTEND(run, {"lost_lines", OBJECT({"decisions", count(sum->lost_lines.decisions)},
                                            {"detections", count(sum->lost_lines.detections)})});
  if (site->has_truth && totals->final)
    run = EXTEND(run, {"recall", describe_recall(&site->recall)});
  return EXTEND(run, {"links", list_links(totals)},
                     {"per_rank", list_of(totals, (uint32_t)site->ranks, describe_rank)},
                     {"observers", list_of(totals, MFAB_VISION_OBSERVERS, describe_observer)},
                     {"sources", list_sources(totals, describe_source)});
}

static json_t *describe_rounds(const mfab_telemetry_t *telemetry, json_t *fabric) {
  json_t *ranks = json_array();
  json_t *producers = json_array();
  for (uint32_t rank = 0; rank < telemetry->rank_count; rank++)
    ranks = with_element(ranks, OBJECT({"rank", count(rank)},
                                       {"analysed", count(telemetry->ranks[rank].analysed)},
                                       {"share", rounded(telemetry->ranks[rank].share, 4)},
                                       {"trust", rounded(telemetry->ranks[rank].trust, 4)}));
  for (uint32_t i = 0; i < telemetry->producer_count; i++)
    producers = with_element(producers, OBJECT({"source", count(telemetry->producers[i].id)},
                                               {"chosen", count(telemetry->producers[i].chosen)},
                                               {"share", rounded(telemetry->producers[i].share, 4)},
                                               {"trust", rounded(telemetry->producers[i].trust, 4)}));
  return EXTEND(fabric, {"rounds", count(telemetry->rounds)},
                        {"focus", describe_focus(telemetry, 0)},
                        {"per_rank", ranks},
                        {"sources", producers});
}

static json_t *describe_fabric(const mfab_telemetry_t *telemetry, int rank, int ranks) {
  json_t *mailboxes = json_object();
  for (trend_mailbox_t kind = 0; kind < TREND_MAILBOXES; kind++)
    mailboxes = EXTEND(mailboxes, {trend_mailbox_name(kind),
                                   describe_mailbox(telemetry->seconds, trend_mailbox_of(telemetry, kind))});
  json_t *fabric = OBJECT({"rank", json_integer(rank)},
                          {"ranks", json_integer(ranks)},
                          {"seconds", rounded(telemetry->seconds, 4)},
                          {"tile_bytes", OBJECT({"zero_copy", count(telemetry->bytes_zero_copy)},
                                                {"device_copy", count(telemetry->bytes_device_copy)},
                                                {"through_host", count(telemetry->bytes_through_host)})},
                          {"gpu_share", rounded(telemetry->gpu_share, 4)},
                          {"mailboxes", mailboxes},
                          {"attention", describe_attention(telemetry)});
  return telemetry->rank_count > 0 ? describe_rounds(telemetry, fabric) : fabric;
}
/* clang-format on */

static void write_and_free(json_t *summary, output_t *to) {
  char *json = summary ? json_dumps(summary, JSON_COMPACT | JSON_INDENT(1) | JSON_REAL_PRECISION(15)) : NULL;
  if (json)
    output_print(to, "%s\n", json);
  to->out_of_memory |= !json;
  free(json);
  json_decref(summary);
}

void summary_write_json(const totals_t *totals, output_t *to) {
  if (to->path)
    write_and_free(describe_run(totals), to);
}

void summary_write_telemetry(const mfab_telemetry_t *telemetry, int rank, int ranks, output_t *to) {
  write_and_free(describe_fabric(telemetry, rank, ranks), to);
}
