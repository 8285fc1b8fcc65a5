#include "launch/site/outputs/fabric_pages.h"

#include "launch/first_error.h"
#include "launch/gpu.h"
#include "launch/site/outputs/panels.h"
#include "launch/site/outputs/sheet.h"
#include "launch/site/outputs/summary.h"
#include "launch/site/outputs/text.h"

#include <stdlib.h>

mfab_status_t fabric_pages_open(fabric_pages_t *pages, mfab_fabric_t *fabric) {
  size_t ranks = (size_t)mfab_fabric_ranks(fabric);
  *pages = (fabric_pages_t){.rank = mfab_fabric_rank(fabric),
                            .ranks = (int)ranks,
                            .info = {.size = sizeof pages->info},
                            .totals = calloc(ranks, sizeof *pages->totals),
                            .producers = calloc(MFAB_MAX_PRODUCERS, sizeof *pages->producers),
                            .rank_figures = calloc(ranks, sizeof *pages->rank_figures)};
  if (!pages->totals || !pages->producers || !pages->rank_figures)
    return out_of_host_memory();
  mfab_status_t status = mfab_fabric_get_rank_info(fabric, pages->rank, &pages->info);
  return status < 0 ? status : trend_open(pages->ranks, &pages->trend);
}

void fabric_pages_close(fabric_pages_t *pages) {
  trend_close(pages->trend);
  free(pages->totals);
  free(pages->producers);
  free(pages->rank_figures);
}

static void copy_telemetry(void *context, const mfab_telemetry_t *telemetry) {
  fabric_pages_t *pages = context;
  pages->telemetry = *telemetry;
  pages->telemetry.producers = pages->producers;
  pages->telemetry.ranks = pages->rank_figures;
  for (uint32_t i = 0; i < telemetry->producer_count; i++)
    pages->producers[i] = telemetry->producers[i];
  for (uint32_t i = 0; i < telemetry->rank_count; i++)
    pages->rank_figures[i] = telemetry->ranks[i];
}

mfab_status_t fabric_pages_renew(fabric_pages_t *pages, mfab_fabric_t *fabric, bool adds_sample) {
  mfab_status_t status = mfab_fabric_read_telemetry(fabric, copy_telemetry, pages);
  pages->totals[pages->rank].telemetry = pages->telemetry;
  if (status >= 0 && adds_sample)
    trend_add(pages->trend, pages->totals, &pages->telemetry, pages->telemetry.seconds);
  return status;
}

static void write_rounds(const mfab_telemetry_t *telemetry, sheet_t *sheet) {
  sheet_single(sheet, "rounds_total", "Rounds decided.", (double)telemetry->rounds);
  sheet_write_tiles(sheet, telemetry);
  sheet_family(sheet, "rank_analysed_total", "Tiles that the rank analysed.");
  for (uint32_t rank = 0; rank < telemetry->rank_count; rank++)
    sheet_sample(sheet, (double)telemetry->ranks[rank].analysed, "rank=\"%u\"", rank);
  sheet_family(sheet, "rank_trust", "Trust, from 0 to 1.");
  for (uint32_t rank = 0; rank < telemetry->rank_count; rank++)
    sheet_sample(sheet, telemetry->ranks[rank].trust, "rank=\"%u\"", rank);
  sheet_family(sheet, "source_chosen_total", "The producer's tiles that were chosen.");
  for (uint32_t i = 0; i < telemetry->producer_count; i++)
    sheet_sample(sheet, (double)telemetry->producers[i].chosen, "source=\"%u\"", telemetry->producers[i].id);
  sheet_family(sheet, "source_trust", "Trust, from 0 to 1.");
  for (uint32_t i = 0; i < telemetry->producer_count; i++)
    sheet_sample(sheet, telemetry->producers[i].trust, "source=\"%u\"", telemetry->producers[i].id);
}

static void write_metrics(const fabric_pages_t *pages, output_t *to) {
  const mfab_telemetry_t *telemetry = &pages->telemetry;
  sheet_t sheet = {.to = to};
  sheet_mailbox_t mailboxes[TREND_MAILBOXES];
  for (trend_mailbox_t kind = 0; kind < TREND_MAILBOXES; kind++)
    mailboxes[kind] =
        (sheet_mailbox_t){pages->rank, trend_mailbox_name(kind), trend_mailbox_of(telemetry, kind)};
  sheet_family(&sheet, "info", "The build, and how the job runs.");
  sheet_sample(&sheet, 1, "version=\"%s\",backend=\"%s\"", mfab_version(), backend_name(pages->info.backend));
  sheet_single(&sheet, "run_seconds", "How long the fabric has been open.", telemetry->seconds);
  sheet_write_bytes(&sheet, telemetry->bytes_zero_copy, telemetry->bytes_device_copy,
                    telemetry->bytes_through_host, telemetry->gpu_share);
  sheet_write_mailboxes(&sheet, mailboxes, TREND_MAILBOXES, telemetry->seconds);
  if (telemetry->rank_count > 0)
    write_rounds(telemetry, &sheet);
}

static void write_headlines(const fabric_pages_t *pages, output_t *to) {
  const trend_sample_t *now = trend_latest(pages->trend);
  const headline_t all[] = {
      {"Tensors pushed", amount_words(now->mailboxes[TREND_FOCUS].pushed), "a second",
       offsetof(trend_sample_t, mailboxes[TREND_FOCUS].pushed)},
      {"Tensors sent", bytes_words((uint64_t)now->bytes), "a second", offsetof(trend_sample_t, bytes)},
      {"Records sent", amount_words(now->mailboxes[TREND_RECORDS].pushed), "a second",
       offsetof(trend_sample_t, mailboxes[TREND_RECORDS].pushed)},
      {"Rounds", amount_words(now->rounds), "a second", offsetof(trend_sample_t, rounds)}};
  output_print(to, "<dl class=\"panel headlines\" id=\"headlines\">\n");
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    panels_write_headline(pages->trend, &all[i], to);
  output_print(to, "</dl>\n");
}

static void write_panels(const fabric_pages_t *pages, output_t *to) {
  static const trend_mailbox_t order[] = {TREND_FOCUS, TREND_RECORDS, TREND_INBOX, TREND_SIGNALS};
  bool has_rounds = pages->telemetry.rank_count > 0;
  panels_begin_status("ok", "Running", pages->telemetry.seconds, to);
  output_print(to, "rank %d of %d &middot; ", pages->rank, pages->ranks);
  text_print_html(to, pages->info.device);
  output_print(to, " on ");
  text_print_html(to, pages->info.host);
  panels_end_status(to);
  write_headlines(pages, to);
  output_print(to, "<section class=\"panel\" id=\"mailboxes\">");
  if (has_rounds) {
    output_print(to, "<div class=\"heading\"><h2>Ranks</h2></div><div class=\"row two\">");
    panels_write_rank_charts(pages->trend, "tiles a second", to);
    output_print(to, "</div>");
  }
  for (size_t i = 0; i < TREND_MAILBOXES && (has_rounds || order[i] != TREND_SIGNALS); i++)
    panels_write_mailbox(pages->trend, order[i], trend_mailbox_of(&pages->telemetry, order[i]), has_rounds,
                         to);
  output_print(to, "</section>\n");
}

void fabric_pages_write(void *pages, route_t route, output_t *to) {
  const fabric_pages_t *own = pages;
  if (route == ROUTE_PAGE) {
    panels_begin_page(to);
    write_panels(own, to);
    panels_end_page(to);
  } else if (route == ROUTE_LIVE) {
    write_panels(own, to);
  } else if (route == ROUTE_HEALTH) {
    output_print(to, "{\"status\":\"ok\",\"rank\":%d,\"ranks\":%d}\n", own->rank, own->ranks);
  } else if (route == ROUTE_METRICS) {
    write_metrics(own, to);
  }
#if MAILFAB_HAS_JANSSON
  if (route == ROUTE_SUMMARY)
    summary_write_telemetry(&own->telemetry, own->rank, own->ranks, to);
#endif
}
