/* The report's sections on ranks, links, mailboxes and drops. */
#include "launch/site/outputs/chart.h"
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/words.h"

#include <math.h>

enum { MOST_RANK_ROWS = 64, MOST_BINS = 48, ROUNDS_A_BIN = 8 };

static void begin_section(const char *id, const char *title, const char *text, output_t *to) {
  output_print(to, "<section id=\"%s\"><div class=\"heading\"><div><h2>%s</h2>\n<p>%s</p></div></div>\n", id,
               title, text);
}

/* Rates over spans that each hold some rounds, or the chart would show only when rounds happened to end. */
static void fill_rates(chart_t *chart, const totals_t *totals, const history_t *history, bool shed) {
  double bins = fmin(MOST_BINS, fmax(1, (double)totals->site->rounds_played / ROUNDS_A_BIN));
  double least = totals->seconds / bins;
  const sample_t *last = &history->samples[history->count - 1];
  const sample_t *from = &(sample_t){0};
  chart->stacked = true;
  chart->points = 1;
  for (const sample_t *sample = history->samples; sample <= last; sample++) {
    double span = sample->seconds - from->seconds;
    if (span <= 0 || (sample < last && (span < least || last->seconds - sample->seconds < least / 2)))
      continue;
    for (int i = 0; i < chart->series; i++)
      chart->values[chart->points][i] =
          (double)(shed ? sample->shed[i] - from->shed[i] : sample->analysed[i] - from->analysed[i]) / span;
    chart->seconds[chart->points++] = sample->seconds;
    from = sample;
  }
}

static void write_rank_charts(const totals_t *totals, const history_t *history, output_t *to) {
  int ranks = history->ranks;
  chart_t load = {.id = "load", .title = "Load", .unit = "tiles analysed a second"};
  chart_name_ranks(&load, ranks);
  chart_t trust = load;
  trust.id = "trust";
  trust.title = "Trust";
  trust.unit = ranks > HISTORY_BANDS ? "the lowest in each band of ranks" : "from 0 to 1";
  for (; trust.points < history->count; trust.points++) {
    trust.seconds[trust.points] = history->samples[trust.points].seconds;
    for (int band = 0; band < trust.series; band++)
      trust.values[trust.points][band] = history->samples[trust.points].trust[band];
  }
  fill_rates(&load, totals, history, false);
  output_print(to, "<div class=\"pair\">\n");
  chart_write(&load, to);
  chart_write(&trust, to);
  output_print(to, "</div>\n");
}

static void write_rank_row(const totals_t *totals, int rank, output_t *to) {
  const mfab_rank_telemetry_t *agreed = &totals->agreed.ranks[rank];
  const mfab_telemetry_t *told = &totals->ranks[rank].telemetry;
  mfab_rank_info_t info = {.size = sizeof info};
  (void)mfab_fabric_get_rank_info(totals->site->fabric, rank, &info); /* the rank is the job's own */
  output_print(to, "<tr><th>");
  chart_write_swatch(rank_colour(rank / band_size(totals->site->ranks, HISTORY_BANDS)), to);
  output_print(to, "%d%s</th><td class=\"text\">", rank,
               totals->site->lost[rank] ? " <span class=\"state lost\">died</span>" : "");
  text_print_html(to, info.device);
  output_print(to, " on ");
  text_print_html(to, info.host);
  if (*told->attention_mode) {
    output_print(to, ", attention <bdi data-figure=\"per_rank.%d.attention.mode\">", rank);
    text_print_html(to, told->attention_mode);
    output_print(to, "</bdi> on %u&times;%u", told->attention_tile_width, told->attention_tile_height);
  }
  output_print(
      to,
      "</td><td data-figure=\"per_rank.%d.analysed\">%s</td><td data-figure=\"per_rank.%d.share\">%s</td>"
      "<td data-figure=\"per_rank.%d.trust\">%.2f</td>",
      rank, count_words(agreed->analysed).text, rank, share_words(agreed->share).text, rank, agreed->trust);
  if (told->focus.timed > 0)
    output_print(to, "<td data-figure=\"per_rank.%d.mailboxes.focus.latency_us.p99\">%s</td></tr>\n", rank,
                 duration_words(told->focus.latency_p99_us / 1e6).text);
  else
    output_print(to, "<td>&ndash;</td></tr>\n");
}

void report_write_ranks(const totals_t *totals, const history_t *history, output_t *to) {
  begin_section("ranks", "Ranks", "A rank that returns its tiles late loses trust, and is given fewer.", to);
  write_rank_charts(totals, history, to);
  output_print(
      to, "<div class=\"card\"><table><thead><tr><th>Rank</th><th class=\"text\">Device</th><th>Analysed</th>"
          "<th>Share</th><th>Trust</th><th>A tile's wait, p99</th></tr></thead><tbody>\n");
  for (int rank = 0; rank < history->ranks && rank < MOST_RANK_ROWS; rank++)
    write_rank_row(totals, rank, to);
  output_print(to, "</tbody></table>%s</div></section>\n",
               history->ranks > MOST_RANK_ROWS ? "<p class=\"note\">The summary has the other ranks.</p>"
                                               : "");
}

/* Within a band, the link to itself counts only if the band is one rank. */
static const char *link_between_bands(const totals_t *totals, int from_band, int to_band) {
  int ranks = totals->site->ranks;
  int size = band_size(ranks, MATRIX_BANDS);
  mfab_link_kind_t found = MFAB_LINK_SELF;
  for (int from = from_band * size; from < (from_band + 1) * size && from < ranks; from++)
    for (int to = to_band * size; to < (to_band + 1) * size && to < ranks; to++) {
      mfab_link_kind_t kind = from == to ? found : totals_link(totals, from, to);
      if (found != MFAB_LINK_SELF && kind != found)
        return "mixed";
      found = kind;
    }
  return mfab_link_name(found);
}

void report_write_matrix(const totals_t *totals, const double *values, words_t (*words)(double),
                         output_t *to) {
  int bands = band_count(totals->site->ranks, MATRIX_BANDS);
  double most = 1;
  output_print(to, "<table id=\"matrix\"><thead><tr><th>home &darr; worker &rarr;</th>");
  for (int worker = 0; worker < bands; worker++) {
    output_print(to, "<th>%s</th>", band_words(totals->site->ranks, MATRIX_BANDS, worker).text);
    for (int home = 0; home < bands; home++)
      most = fmax(most, values[home * MATRIX_BANDS + worker]);
  }
  output_print(to, "</tr></thead><tbody>\n");
  for (int home = 0; home < bands; home++) {
    output_print(to, "<tr><th>%s</th>", band_words(totals->site->ranks, MATRIX_BANDS, home).text);
    for (int worker = 0; worker < bands; worker++)
      output_print(to, "<td style=\"--load:%.2f\"><b>%s</b><span>%s</span></td>",
                   values[home * MATRIX_BANDS + worker] / most,
                   words(values[home * MATRIX_BANDS + worker]).text,
                   link_between_bands(totals, home, worker));
    output_print(to, "</tr>\n");
  }
  output_print(to, "</tbody></table>\n");
}

static words_t tile_words(double count) {
  return count_words((uint64_t)count);
}

static void write_matrix(const totals_t *totals, const history_t *history, output_t *to) {
  double tiles[MATRIX_BANDS * MATRIX_BANDS];
  for (int home = 0; home < MATRIX_BANDS; home++)
    for (int worker = 0; worker < MATRIX_BANDS; worker++)
      tiles[home * MATRIX_BANDS + worker] = (double)history->sent[home][worker];
  output_print(to, "<div class=\"card\">");
  report_write_matrix(totals, tiles, tile_words, to);
  output_print(to, "</div>\n");
}

static void write_bar_row(const char *name, const char *figure, uint64_t count, double whole,
                          words_t (*words)(uint64_t), output_t *to) {
  output_print(
      to,
      "<tr%s><th>%s</th><td class=\"wide\"><div class=\"meter\"><i style=\"width:%.1f%%\"></i></div></td>"
      "<td data-figure=\"%s\">%s</td></tr>\n",
      count > 0 ? "" : " class=\"none\"", name, 100 * (double)count / fmax(whole, 1), figure,
      words(count).text);
}

void report_write_links(const totals_t *totals, const history_t *history, output_t *to) {
  const struct sums *sum = &totals->sum;
  double bytes = (double)(sum->bytes_zero_copy + sum->bytes_device_copy + sum->bytes_through_host);
  begin_section("links", "Links", "The tiles that each home gave to each worker, and the link between them.",
                to);
  output_print(to, "<div class=\"%s\">\n", history->ranks > 6 ? "stack" : "pair");
  write_matrix(totals, history, to);
  output_print(to, "<div class=\"card\"><table><thead><tr><th colspan=\"2\">How the tiles "
                   "travelled</th><th>Bytes</th></tr></thead><tbody>\n");
  write_bar_row("Zero-copy", "tile_bytes.zero_copy", sum->bytes_zero_copy, bytes, bytes_words, to);
  write_bar_row("Device copy", "tile_bytes.device_copy", sum->bytes_device_copy, bytes, bytes_words, to);
  write_bar_row("Through the host", "tile_bytes.through_host", sum->bytes_through_host, bytes, bytes_words,
                to);
  output_print(to,
               "</tbody></table><p class=\"note\"><b data-figure=\"gpu_share\">%s</b> stayed in GPU "
               "memory%s.</p></div></div></section>\n",
               share_words(sum->gpu_share).text,
               totals->site->device_info.backend == MFAB_BACKEND_CPU ? ": this is the CPU backend" : "");
}

static void write_mailbox(const totals_t *totals, mailbox_class_t kind, output_t *to) {
  const mfab_mailbox_telemetry_t *mailbox = &totals->mailboxes[kind];
  const char *name = mailbox_name(kind);
  double latencies[] = {mailbox->latency_p50_us, mailbox->latency_p95_us, mailbox->latency_p99_us};
  output_print(
      to,
      "<div class=\"card\"><table><thead><tr><th colspan=\"2\">%s</th><th>Wait</th></tr></thead><tbody>\n",
      kind == MAILBOX_FOCUS ? "Focus mailbox: tiles" : "Peripheral mailbox: signal records");
  for (int i = 0; i < 3; i++) {
    int percentile = (const int[]){50, 95, 99}[i];
    output_print(
        to,
        "<tr><th>p%d</th><td class=\"wide\"><div class=\"meter\"><i style=\"width:%.1f%%\"></i></div></td>"
        "<td data-figure=\"mailboxes.%s.latency_us.p%d\">%s</td></tr>\n",
        percentile, 100 * latencies[i] / fmax(latencies[2], 1e-3), name, percentile,
        duration_words(latencies[i] / 1e6).text);
  }
  output_print(to,
               "</tbody></table><p class=\"note\"><b data-figure=\"mailboxes.%s.pushed\">%s</b> pushed, at "
               "<span data-figure=\"mailboxes.%s.per_second\">%s</span> a second; room for "
               "<span data-figure=\"mailboxes.%s.capacity\">%s</span>.</p></div>\n",
               name, count_words(mailbox->pushed).text, name,
               amount_words(totals_rate(totals, mailbox->pushed)).text, name,
               count_words(mailbox->capacity).text);
}

void report_write_mailboxes(const totals_t *totals, output_t *to) {
  begin_section("latency", "Latency",
                "From push to pop. Each percentile is that of the rank where it is highest.", to);
  output_print(to, "<div class=\"pair\">\n");
  for (mailbox_class_t kind = 0; kind < MAILBOX_CLASSES; kind++)
    write_mailbox(totals, kind, to);
  output_print(to, "</div></section>\n");
}

void report_write_drops(const totals_t *totals, const history_t *history, output_t *to) {
  const mfab_telemetry_t *agreed = &totals->agreed;
  double chosen = (double)agreed->chosen;
  bool shed = agreed->analysed < agreed->chosen;
  begin_section("drops", "Drops",
                shed ? "What became of the chosen tiles." : "Every chosen tile was analysed.", to);
  output_print(to,
               "<div class=\"%s\"><div class=\"card\"><table><thead><tr><th "
               "colspan=\"2\">Outcome</th><th>Tiles</th></tr></thead><tbody>\n",
               shed ? "pair" : "stack");
  write_bar_row("Analysed", "focus.analysed", agreed->analysed, chosen, count_words, to);
  write_bar_row("Expired while waiting", "focus.expired", agreed->expired, chosen, count_words, to);
  write_bar_row("Demoted: no free worker", "focus.demoted_no_slot", agreed->demoted_no_slot, chosen,
                count_words, to);
  write_bar_row("Demoted: link or mailbox full", "focus.demoted_no_room", agreed->demoted_no_room, chosen,
                count_words, to);
  write_bar_row("Lost with a rank", "focus.lost", agreed->lost, chosen, count_words, to);
  output_print(
      to,
      "</tbody></table><p class=\"note\"><b data-figure=\"dropped_frames\">%s</b> frames were dropped, with "
      "<span data-figure=\"peripheral.dropped\">%s</span> signal records; "
      "<span data-figure=\"peripheral.ignored\">%s</span> bad scores were ignored.</p></div>\n",
      count_words(totals->sum.frames.dropped).text, count_words(totals->sum.frames.dropped_records).text,
      count_words(totals->sum.ignored).text);
  if (shed) {
    chart_t chart = {.id = "shed", .title = "Shed", .unit = "tiles a second"};
    chart_name_shed_causes(&chart);
    fill_rates(&chart, totals, history, true);
    chart_write(&chart, to);
  }
  output_print(to, "</div></section>\n");
}
