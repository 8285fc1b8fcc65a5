#include "launch/site/outputs/panels.h"

#include "launch/site/outputs/chart.h"
#include "launch/site/outputs/report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SPARK_SAMPLES = 40, SPARK_HEIGHT = 30 };

static const char style[] = {
#include "dashboard_css.inc"
};

void panels_begin_page(output_t *to) {
  output_print(to, "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                   "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                   "<link rel=\"icon\" href=\"data:,\"><title>mailfab</title>\n<style>\n");
  report_write_style(to);
  output_append(to, style, sizeof style);
  output_print(to, ":root {");
  for (int rank = -1; rank < RANK_COLOURS; rank++) {
    pixel_t colour = rank_colour(rank);
    output_print(to, " --rank%d: #%02x%02x%02x;", rank, colour.red, colour.green, colour.blue);
  }
  output_print(
      to,
      " }\n</style></head>\n<body class=\"live\">\n"
      "<p id=\"offline\" class=\"alert\" role=\"alert\" hidden>The job does not answer. These are its last "
      "figures.</p>\n");
}

void panels_end_page(output_t *to) {
  output_print(to,
               "<footer>mailfab %s &middot; <a href=\"metrics\">metrics</a> &middot; <a "
               "href=\"api/summary\">summary</a> "
               "&middot; <a href=\"healthz\">health</a></footer>\n<script "
               "src=\"dashboard.js\"></script></body></html>\n",
               mfab_version());
}

void panels_begin_status(const char *state, const char *words, double seconds, output_t *to) {
  words_t up = duration_words(fmax(round(seconds), 1));
  if (seconds >= 2 * 86400)
    (void)snprintf(up.text, sizeof up.text, "%.0f days", floor(seconds / 86400));
  output_print(
      to,
      "<header class=\"panel\" id=\"status\"><h1><svg viewBox=\"0 0 22 22\" aria-hidden=\"true\">"
      "<rect width=\"10\" height=\"10\" rx=\"2.5\"/><rect x=\"12\" width=\"10\" height=\"10\" rx=\"2.5\"/>"
      "<rect y=\"12\" width=\"10\" height=\"10\" rx=\"2.5\"/><rect x=\"12\" y=\"12\" width=\"10\" "
      "height=\"10\" rx=\"2.5\"/></svg>mailfab</h1><span class=\"pill state %s\">%s</span><p>up %s &middot; ",
      state, words, up.text);
}

void panels_end_status(output_t *to) {
  output_print(to, "</p></header>\n");
}

static double value_at(const trend_t *trend, uint32_t place, size_t offset) {
  float value = 0;
  memcpy(&value, (const char *)trend_sample(trend, place) + offset, sizeof value);
  return value;
}

static void write_spark(const trend_t *trend, size_t offset, output_t *to) {
  uint32_t end = trend_length(trend);
  uint32_t first = end > SPARK_SAMPLES ? end - SPARK_SAMPLES : 0;
  double top = 0;
  for (uint32_t i = first; i < end; i++)
    top = fmax(top, value_at(trend, i, offset));
  if (end < 2)
    return;
  output_print(to,
               "<svg class=\"spark\" viewBox=\"0 0 %u %d\" preserveAspectRatio=\"none\" aria-hidden=\"true\">"
               "<path d=\"M-1 %d",
               end - first - 1, SPARK_HEIGHT, SPARK_HEIGHT + 2);
  for (uint32_t i = first; i < end; i++) {
    long y = lround(SPARK_HEIGHT - 1 - (top > 0 ? (SPARK_HEIGHT - 6) * value_at(trend, i, offset) / top : 0));
    if (i == first)
      output_print(to, "V%ld", y);
    output_print(to, "L%u %ld", i - first, y);
  }
  output_print(to, "h1V%d\"/></svg>", SPARK_HEIGHT + 2);
}

void panels_write_headline(const trend_t *trend, const headline_t *headline, output_t *to) {
  output_print(to, "<div class=\"card\"><dt>%s</dt><dd><b>%s</b><span>%s</span>", headline->title,
               headline->value.text, headline->remark);
  if (headline->offset > 0)
    write_spark(trend, headline->offset, to);
  output_print(to, "</dd></div>\n");
}

/* Each series is a float, from `offset` on in the samples. */
static void write_chart(chart_t *chart, const trend_t *trend, size_t offset, output_t *to) {
  uint32_t length = trend_length(trend);
  double now = trend_latest(trend)->seconds;
  double kept = length > 0 ? now - trend_sample(trend, 0)->seconds : 0;
  chart->window = kept <= 30 ? 30 : kept <= 60 ? 60 : 120;
  chart->points = 0;
  for (uint32_t i = 0; i < length; i++) {
    double seconds = trend_sample(trend, i)->seconds - now + chart->window;
    if (seconds < 0)
      continue;
    for (int series = 0; series < chart->series; series++)
      chart->values[chart->points][series] = value_at(trend, i, offset + (size_t)series * sizeof(float));
    chart->seconds[chart->points++] = seconds;
  }
  chart_write(chart, to);
}

void panels_write_rank_charts(const trend_t *trend, const char *unit, output_t *to) {
  chart_t chart = {"load", "Load", unit, .stacked = true};
  chart_name_ranks(&chart, trend->rank_count);
  write_chart(&chart, trend, offsetof(trend_sample_t, load), to);
  chart.id = "trust";
  chart.title = "Trust";
  chart.unit = trend->rank_count > HISTORY_BANDS ? "the lowest in each band" : "from 0 to 1";
  chart.stacked = false;
  write_chart(&chart, trend, offsetof(trend_sample_t, trust), to);
}

static void name_drops(chart_t *chart, trend_mailbox_t kind, bool has_rounds) {
  static const char *const of_tensors[SHED_CAUSES] = {"refused", "expired", "dropped", "demoted"};
  static const char *const of_records[SHED_CAUSES] = {"refused", "with a dropped frame"};
  chart_name_shed_causes(chart);
  if (kind == TREND_FOCUS && has_rounds)
    return;
  chart->series = kind == TREND_FOCUS ? SHED_CAUSES : kind == TREND_SIGNALS ? 2 : 1;
  for (int i = 0; i < chart->series; i++)
    (void)snprintf(chart->names[i], sizeof *chart->names, "%s",
                   (kind == TREND_FOCUS ? of_tensors : of_records)[i]);
}

void panels_write_mailbox(const trend_t *trend, trend_mailbox_t kind, const mfab_mailbox_telemetry_t *totals,
                          bool has_rounds, output_t *to) {
  static const char *const titles[TREND_MAILBOXES] = {"Peripheral mailbox", "Focus mailbox", "Outbox",
                                                      "Inbox"};
  static const char *const figures[][3] = {{"pushed", "Pushed", "a second"},
                                           {"depth", "Depth", "waiting"},
                                           {"drops", "Drops", "a second"},
                                           {"latency", "Latency", "mean, from push to pop"}};
  static const size_t offsets[] = {offsetof(mailbox_sample_t, pushed), offsetof(mailbox_sample_t, depth),
                                   offsetof(mailbox_sample_t, drops), offsetof(mailbox_sample_t, latency_s)};
  enum { DROPS = 2, LATENCY = 3 };
  output_print(to, "<div class=\"heading\"><h2>%s</h2><p>%s pushed &middot; room for %s", titles[kind],
               count_words(totals->pushed).text, count_words(totals->capacity).text);
  if (totals->timed > 0)
    output_print(to, " &middot; p50 %s and p99 %s since the start",
                 duration_words(totals->latency_p50_us / 1e6).text,
                 duration_words(totals->latency_p99_us / 1e6).text);
  output_print(to, "</p></div><div class=\"row\">\n");
  for (int figure = 0; figure <= LATENCY; figure++) {
    char id[32];
    (void)snprintf(id, sizeof id, "%s-%s", trend_mailbox_name(kind), figures[figure][0]);
    chart_t chart = {id,
                     figures[figure][1],
                     figures[figure][2],
                     .stacked = true,
                     .series = 1,
                     .colours = {kind == TREND_FOCUS ? (pixel_t){154, 111, 240} : (pixel_t){34, 176, 200}},
                     .holds_durations = figure == LATENCY};
    if (figure == DROPS)
      name_drops(&chart, kind, has_rounds);
    if (figure == LATENCY && totals->timed == 0)
      chart.unit = "nothing has been timed";
    write_chart(&chart, trend,
                offsetof(trend_sample_t, mailboxes) + kind * sizeof(mailbox_sample_t) + offsets[figure], to);
  }
  output_print(to, "</div>\n");
}
