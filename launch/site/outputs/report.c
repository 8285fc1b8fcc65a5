/* The page's frame, and its headline figures. */
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/words.h"

#include <math.h>
#include <string.h>
#include <time.h>

static const char style[] = {
#include "report_css.inc"
};

void report_write_style(output_t *to) {
  output_append(to, style, sizeof style);
}

void report_write_budget(const snapshot_t *site, output_t *to) {
  if (site->detector.name) {
    output_print(to, "up to %s pass%s a round &middot; detector <bdi>",
                 count_words(site->detector.passes).text, site->detector.passes == 1 ? "" : "es");
    text_print_html(to, site->detector.name);
    output_print(to, "</bdi>");
    return;
  }
  output_print(to, "up to %s %s of %u&times;%u a round &middot; analyser <bdi>",
               count_words(site->focus).text, site->crops ? "crops" : "tiles", site->tile_width,
               site->tile_height);
  text_print_html(to, site->analyser);
  output_print(to, "</bdi>%s", strcmp(site->analyser, "truth") == 0 ? " (simulated)" : "");
}

static void write_title(const totals_t *totals, output_t *to) {
  const snapshot_t *site = totals->site;
  char date[64] = "";
  struct tm parts;
  time_t now = time(NULL);
  if (!localtime_r(&now, &parts) || !strftime(date, sizeof date, "%Y-%m-%d %H:%M %Z", &parts))
    *date = '\0';
  output_print(to, "<header><p class=\"eyebrow\">mailfab run &middot; ");
  text_print_html(to, date);
  output_print(to,
               "</p>\n<h1>%s source%s on <span data-figure=\"ranks\">%d</span> rank%s, in "
               "<span data-figure=\"seconds\">%s</span></h1>\n<p>",
               count_words(totals->present_count).text, plural(totals->present_count), site->ranks,
               plural((uint64_t)site->ranks), duration_words(totals_age_s(totals)).text);
  text_print_html(to, site->device_info.name);
  output_print(to, " &middot; %s &middot; ", site->live ? "live" : "lossless");
  report_write_budget(site, to);
  output_print(to, "</p></header>\n");
}

static void write_alerts(const totals_t *totals, const char *failure, output_t *to) {
  const snapshot_t *site = totals->site;
  uint32_t lost = 0;
  uint32_t troubled = 0;
  for (int rank = 0; rank < site->ranks; rank++)
    lost += site->lost[rank];
  for (uint32_t at = 0; at < totals->present_count; at++)
    troubled += totals->sources[totals->present[at]].outages > 0;
  if (failure) {
    output_print(to, "<p class=\"alert\">The run failed: <bdi>");
    text_print_html(to, failure);
    output_print(to, "</bdi></p>\n");
  }
  if (site->interrupted)
    output_print(to, "<p class=\"alert mild\">The run was stopped by a signal.</p>\n");
  if (lost > 0)
    output_print(to, "<p class=\"alert\">%u rank%s died during the run.</p>\n", lost, plural(lost));
  if (troubled > 0)
    output_print(to, "<p class=\"alert mild\">%u source%s stalled, froze or went down.</p>\n", troubled,
                 plural(troubled));
  if (totals->sum.frames.lost + totals->sum.frames.damaged > 0)
    output_print(to,
                 "<p class=\"alert mild\">Frames lost from their streams: <span "
                 "data-figure=\"lost_frames\">%s</span>. "
                 "Frames damaged: <span data-figure=\"damaged_frames\">%s</span>.</p>\n",
                 count_words(totals->sum.frames.lost).text, count_words(totals->sum.frames.damaged).text);
  if (totals->sum.work.wrong > 0)
    output_print(
        to, "<p class=\"alert\">%s tiles reached their worker with other bytes than they left with.</p>\n",
        count_words(totals->sum.work.wrong).text);
}

static void begin_headline(const char *name, const char *figure, words_t value, output_t *to) {
  output_print(to, "<div class=\"card\"><dt>%s</dt><dd><b", name);
  if (figure)
    output_print(to, " data-figure=\"%s\"", figure);
  output_print(to, ">%s</b>", value.text);
}

static void write_detector_headlines(const totals_t *totals, output_t *to) {
  const tally_t *tally = totals->tally;
  const accuracy_t *accuracy = &totals->accuracy;
  begin_headline("Objects", "detector.objects", count_words(tally->all.objects), to);
  output_print(to, "in <span data-figure=\"detector.detections\">%s</span> detections</dd></div>\n",
               count_words(tally->all.detections).text);
  begin_headline("Passes", "detector.passes", count_words(totals->sum.work.passes), to);
  output_print(
      to, "%s for each frame</dd></div>\n",
      amount_words((double)totals->sum.work.passes / fmax((double)totals->sum.frames.given, 1)).text);
  if (tally->timed_frames > 0) {
    begin_headline("Latency, p99", "detector.latency_us.p99", duration_words(tally_latency_s(tally, 0.99)),
                   to);
    output_print(to, "median %s</dd></div>\n", duration_words(tally_latency_s(tally, 0.5)).text);
  }
  if (!totals->site->has_truth)
    return;
  begin_headline("AP at an IoU of 0.5", "detector.accuracy.ap50", ratio_words(accuracy->ap), to);
  output_print(to, "of %s</dd></div>\n", tally->scores_people ? "people" : "all classes");
  begin_headline("Recall at 0.5", "detector.accuracy.recall", share_words(accuracy->recall), to);
  output_print(to, "precision <span data-figure=\"detector.accuracy.precision\">%s</span></dd></div>\n",
               share_words(accuracy->precision).text);
}

static void write_tile_headlines(const totals_t *totals, output_t *to) {
  const mfab_telemetry_t *agreed = &totals->agreed;
  const mfab_mailbox_telemetry_t *focus = &totals->mailboxes[MAILBOX_FOCUS];
  double chosen = agreed->chosen > 0 ? (double)agreed->chosen : 1;
  begin_headline("Tiles analysed", "focus.analysed", count_words(agreed->analysed), to);
  output_print(to, "of <span data-figure=\"focus.chosen\">%s</span> chosen</dd></div>\n",
               count_words(agreed->chosen).text);
  begin_headline("Churn", NULL, share_words((double)agreed->churn / chosen), to);
  output_print(to, "<span data-figure=\"focus.churn\">%s</span> new to the focus</dd></div>\n",
               count_words(agreed->churn).text);
  begin_headline("A tile's wait, p99", "mailboxes.focus.latency_us.p99",
                 duration_words(focus->latency_p99_us / 1e6), to);
  output_print(to, "median %s</dd></div>\n", duration_words(focus->latency_p50_us / 1e6).text);
  if (totals->site->has_truth) {
    const recall_t *recall = &totals->site->recall;
    begin_headline("Recall of centres", "recall.centres", share_words(recall->centres), to);
    output_print(to, "<span data-figure=\"recall.whole\">%s</span> of boxes whole</dd></div>\n",
                 share_words(recall->whole).text);
    output_print(to,
                 "<div class=\"card\"><dt>Gain in insight</dt><dd><b><span "
                 "data-figure=\"recall.gain\">%.1f</span>&times;</b>"
                 "random gets <span data-figure=\"recall.random_centres\">%s</span></dd></div>\n",
                 recall->gain, share_words(recall->random_centres).text);
  }
}

static void write_headlines(const totals_t *totals, output_t *to) {
  output_print(to, "<dl class=\"headlines\">\n");
  begin_headline("Frames", "frames", count_words(totals->sum.frames.given), to);
  output_print(to, "%s a second</dd></div>\n",
               amount_words(totals_rate(totals, totals->sum.frames.given)).text);
  if (totals->tally)
    write_detector_headlines(totals, to);
  else
    write_tile_headlines(totals, to);
  output_print(to, "</dl>\n");
}

void report_write(const totals_t *totals, const gallery_t *gallery, const specimens_t *specimens,
                  const history_t *history, const char *failure, output_t *to) {
  output_print(
      to,
      "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" "
      "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<link rel=\"icon\" href=\"data:,\"><title>mailfab run</title>\n<style>\n%.*s</style></head>\n<body>\n",
      (int)sizeof style, style);
  write_title(totals, to);
  output_print(to, "<main>\n");
  write_alerts(totals, failure, to);
  write_headlines(totals, to);
  report_write_sources(totals, gallery, to);
  if (totals->tally)
    report_write_detector(totals, specimens, to);
  report_write_ranks(totals, history, to);
  report_write_links(totals, history, to);
  report_write_mailboxes(totals, to);
  report_write_drops(totals, history, to);
  output_print(to, "</main><footer>mailfab %s &middot; trust in the observers:", mfab_version());
  for (uint32_t id = 0; id < MFAB_VISION_OBSERVERS; id++)
    output_print(to, "%s %s <span data-figure=\"observers.%u.trust\">%.2f</span>", id ? "," : "",
                 mfab_vision_observer_name(id), id, totals->agreed.observer_trust[id]);
  output_print(to, "</footer></body></html>\n");
}
