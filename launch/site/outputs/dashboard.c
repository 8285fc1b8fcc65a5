#include "launch/site/outputs/dashboard.h"

#include "launch/first_error.h"
#include "launch/site/outputs/chart.h"
#include "launch/site/outputs/panels.h"
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CAMERAS = 1024, MOST_RANK_CARDS = 64 };
#define RATE_SPAN_S 1.5

typedef struct frame_rate {
  uint64_t frames;
  double at_s; /* by the clock of the camera's home; 0 before the first look */
  double per_second;
} frame_rate_t;

mfab_status_t dashboard_open(dashboard_t *dashboard) {
  const snapshot_t *site = dashboard->totals->site;
  dashboard->rates = calloc((size_t)snapshot_capacity(site) + 1, sizeof *dashboard->rates);
  mfab_status_t status = dashboard->rates ? trend_open(site->ranks, &dashboard->trend) : out_of_host_memory();
  return status < 0 ? status : event_log_open(&dashboard->events);
}

void dashboard_close(dashboard_t *dashboard) {
  event_log_close(&dashboard->events);
  trend_close(dashboard->trend);
  free(dashboard->rates);
}

static void sample_frame_rate(const totals_t *totals, uint32_t source, frame_rate_t *rate) {
  double home_s = totals->ranks[totals->site->homes[source].rank].telemetry.seconds;
  uint64_t frames = totals->sources[source].frames;
  if (rate->at_s == 0 || frames < rate->frames || home_s < rate->at_s)
    *rate = (frame_rate_t){frames, home_s, 0};
  else if (home_s >= rate->at_s + RATE_SPAN_S)
    *rate = (frame_rate_t){frames, home_s, (double)(frames - rate->frames) / (home_s - rate->at_s)};
}

void dashboard_add_sample(dashboard_t *dashboard) {
  const totals_t *totals = dashboard->totals;
  trend_add(dashboard->trend, totals->ranks, &totals->agreed, totals->seconds);
  for (uint32_t at = 0; at < totals->present_count; at++)
    sample_frame_rate(totals, totals->present[at], &dashboard->rates[totals->present[at]]);
  double span = totals->seconds - dashboard->sampled_at;
  for (int home = 0; span > 0 && home < MATRIX_BANDS; home++)
    for (int worker = 0; worker < MATRIX_BANDS; worker++)
      dashboard->traffic[home * MATRIX_BANDS + worker] =
          (double)(dashboard->history->sent[home][worker] - dashboard->sent[home][worker]) / span;
  memcpy(dashboard->sent, dashboard->history->sent, sizeof dashboard->sent);
  dashboard->sampled_at = totals->seconds;
}

static void write_status(const dashboard_t *dashboard, output_t *to) {
  const totals_t *totals = dashboard->totals;
  const snapshot_t *site = totals->site;
  health_counts_t counts = totals_count_healths(totals);
  uint64_t lost_lines = totals->sum.lost_lines.decisions + totals->sum.lost_lines.detections;
  panels_begin_status(counts.is_degraded ? "stalled" : "ok",
                      site->interrupted    ? "Stopping"
                      : counts.is_degraded ? "Degraded"
                                           : "Running",
                      totals_age_s(totals), to);
  output_print(to, "%d rank%s &middot; %s &middot; ", site->ranks, plural((uint64_t)site->ranks),
               site->live ? "live" : "lossless");
  report_write_budget(site, to);
  if (lost_lines > 0)
    output_print(to, " &middot; <em>%s lines could not be written</em>", count_words(lost_lines).text);
  panels_end_status(to);
}

static void write_headlines(const dashboard_t *dashboard, output_t *to) {
  const totals_t *totals = dashboard->totals;
  const trend_sample_t *now = trend_latest(dashboard->trend);
  char cameras[64];
  char dropped[64];
  char objects[64];
  (void)snprintf(cameras, sizeof cameras, "of %s in good health", count_words(totals->present_count).text);
  (void)snprintf(dropped, sizeof dropped, "of %s", amount_words((double)totals->sum.frames.given).text);
  (void)snprintf(objects, sizeof objects, "%s so far",
                 count_words(totals->tally ? totals->tally->all.objects : 0).text);
  const headline_t all[] = {
      {"Cameras", count_words(totals_count_healths(totals).sources_ok), cameras, 0},
      {"Frames", amount_words(now->frames), "a second", offsetof(trend_sample_t, frames)},
      totals->tally
          ? (headline_t){"Objects in view", count_words(dashboard->events.objects), objects, 0}
          : (headline_t){"Rounds", amount_words(now->rounds), "a second", offsetof(trend_sample_t, rounds)},
      totals->tally ? (headline_t){"Detector passes", amount_words(now->passes), "a second",
                                   offsetof(trend_sample_t, passes)}
                    : (headline_t){"Tiles analysed", amount_words(now->analysed), "a second",
                                   offsetof(trend_sample_t, analysed)},
      {"Handed over", bytes_words((uint64_t)now->bytes), "a second", offsetof(trend_sample_t, bytes)},
      {"Frames dropped", count_words(totals->sum.frames.dropped), dropped,
       offsetof(trend_sample_t, dropped_frames)}};
  output_print(to, "<dl class=\"panel headlines\" id=\"headlines\">\n");
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    panels_write_headline(dashboard->trend, &all[i], to);
  output_print(to, "</dl>\n");
}

/* The script tells cameras apart by their ids, and keeps a camera's canvas when its caption is replaced. */
static void write_camera(const dashboard_t *dashboard, uint32_t source, output_t *to) {
  const totals_t *totals = dashboard->totals;
  const source_facts_t *facts = &totals->sources[source];
  const char *health = totals_health(totals, source);
  output_print(
      to,
      "<figure class=\"camera %s\" id=\"camera-%u-%x\" data-source=\"%u\" tabindex=\"0\"><canvas></canvas>"
      "<figcaption><bdi>",
      health, source, (unsigned)totals->names->each[source].hash, source);
  text_print_html(to, totals->site->names[source]);
  output_print(to, "</bdi><span class=\"state %s\">", health);
  if (strcmp(health, "ok") == 0)
    output_print(to, "%ld fps", lround(dashboard->rates[source].per_second));
  else
    output_print(to, "%s", health);
  output_print(to,
               "</span><p>%u&times;%u &middot; home rank %d &middot; decoder %s &middot; %s frames, %s "
               "dropped &middot; "
               "%s outage%s &middot; %ld%% of the focus &middot; trust %ld%%</p></figcaption></figure>\n",
               facts->width, facts->height, totals->site->homes[source].rank, decoder_name(facts->decoder),
               count_words(facts->frames).text, count_words(facts->dropped).text,
               count_words(facts->outages).text, plural(facts->outages),
               lround(totals->producers[source].share * 100.0),
               lround(totals->producers[source].trust * 100.0));
}

static void write_wall(const dashboard_t *dashboard, output_t *to) {
  const totals_t *totals = dashboard->totals;
  output_print(to, "<div class=\"panel\" id=\"wall\">\n");
  for (uint32_t at = 0; at < totals->present_count && at < MOST_CAMERAS; at++)
    write_camera(dashboard, totals->present[at], to);
  output_print(to, "</div>\n");
}

/* The script writes each time in the reader's zone. */
static void write_events(const event_log_t *log, output_t *to) {
  output_print(to, "<ol class=\"panel\" id=\"events\">\n");
  for (uint64_t back = 1; back <= log->count && back <= RECENT_EVENTS; back++) {
    const recent_event_t *event = &log->recent[(log->count - back) % RECENT_EVENTS];
    output_print(to, "<li><i class=\"state %s\"></i><span><b><bdi>", event->state);
    text_print_html(to, event->subject);
    output_print(to, "</bdi></b> %s%s<bdi>", event->state, *event->place ? " &middot; " : "");
    text_print_html(to, event->place);
    output_print(to, "</bdi></span><time data-seconds=\"%.0f\"></time></li>\n", floor(event->time));
  }
  output_print(to, "</ol>\n");
}

static void write_meter(const char *title, double part, const char *value, output_t *to) {
  output_print(to, "<span>%s</span><div class=\"meter\"><i style=\"width:%ld%%\"></i></div><b>%s</b>", title,
               lround(fmin(part, 1) * 100), value);
}

static void write_rank(const dashboard_t *dashboard, int rank, output_t *to) {
  const totals_t *totals = dashboard->totals;
  const rank_trend_t *trend = &dashboard->trend->ranks[rank];
  const char *health = totals_rank_health(totals, rank);
  double share = trend->load / fmax(trend_latest(dashboard->trend)->analysed, 1e-3);
  mfab_rank_info_t info = {.size = sizeof info};
  (void)mfab_fabric_get_rank_info(totals->site->fabric, rank, &info); /* the rank is the job's own */
  output_print(to,
               "<div class=\"card rank\" style=\"--accent:var(--rank%d)\"><h3><i class=\"swatch\"></i>Rank %d"
               "<span class=\"state %s\">%s</span></h3><p>",
               rank / band_size(totals->site->ranks, HISTORY_BANDS), rank, health, health);
  text_print_html(to, info.device);
  output_print(to, " on ");
  text_print_html(to, info.host);
  output_print(to, "</p><p class=\"load\"><b>%s</b> %ss a second</p><div class=\"meters\">",
               amount_words(trend->load).text, snapshot_part_name(totals->site));
  write_meter("Share", share, share_words(share).text, to);
  if (totals->tally)
    write_meter("In the model", trend->busy, share_words(fmin(trend->busy, 1)).text, to);
  write_meter("Trust", totals->agreed.ranks[rank].trust, ratio_words(totals->agreed.ranks[rank].trust).text,
              to);
  output_print(to, "</div></div>\n");
}

static words_t rate_words(double rate) {
  return amount_words(round(rate));
}

/* A rank that is alone has no links, and its card takes their place. */
static void write_ranks(const dashboard_t *dashboard, output_t *to) {
  const totals_t *totals = dashboard->totals;
  const snapshot_t *site = totals->site;
  const char *unit = totals->tally ? "regions a second" : "tiles a second";
  output_print(to,
               "<section class=\"panel\" id=\"ranks\"><div class=\"heading\"><h2>%s</h2><p>A rank that "
               "returns its %ss "
               "late loses trust, and is given fewer.</p></div><div class=\"%s\">\n",
               site->device_info.backend == MFAB_BACKEND_CPU ? "Ranks" : "GPUs", snapshot_part_name(site),
               site->ranks > 1 ? "ranks" : "row three");
  for (int rank = 0; rank < site->ranks && rank < MOST_RANK_CARDS; rank++)
    write_rank(dashboard, rank, to);
  if (site->ranks > 1)
    output_print(to, "</div><div class=\"row three\">\n");
  panels_write_rank_charts(dashboard->trend, unit, to);
  if (site->ranks > 1) {
    output_print(
        to, "<figure class=\"card chart links%s\"><figcaption><h3>Links</h3><span>%s</span></figcaption>",
        site->ranks > 6 ? " whole" : "", unit);
    report_write_matrix(totals, dashboard->traffic, rate_words, to);
    output_print(to, "</figure>");
  }
  output_print(to, "</div></section>\n");
}

static void write_mailboxes(const dashboard_t *dashboard, output_t *to) {
  const mfab_mailbox_telemetry_t *totals = dashboard->totals->mailboxes;
  output_print(to, "<section class=\"panel\" id=\"mailboxes\">");
  panels_write_mailbox(dashboard->trend, TREND_FOCUS, &totals[MAILBOX_FOCUS], true, to);
  panels_write_mailbox(dashboard->trend, TREND_SIGNALS, &totals[MAILBOX_PERIPHERAL], true, to);
  if (dashboard->totals->tally)
    output_print(to,
                 "<p class=\"note\">With a detector, scores reach the rounds as a map, and not through the "
                 "peripheral mailbox.</p>");
  output_print(to, "</section>\n");
}

void dashboard_write_panels(const dashboard_t *dashboard, output_t *to) {
  write_status(dashboard, to);
  write_headlines(dashboard, to);
  write_wall(dashboard, to);
  write_events(&dashboard->events, to);
  write_ranks(dashboard, to);
  write_mailboxes(dashboard, to);
}

void dashboard_write_page(const dashboard_t *dashboard, output_t *to) {
  panels_begin_page(to);
  write_status(dashboard, to);
  output_print(to, "<main>");
  write_headlines(dashboard, to);
  output_print(to,
               "<section id=\"site\"><div><div class=\"heading\"><h2>Cameras</h2><div class=\"controls\">"
               "<label><input type=\"checkbox\" id=\"show-regions\" checked> %s, by rank</label>%s"
               "<input type=\"search\" id=\"find\" placeholder=\"Find a camera\" aria-label=\"Find a "
               "camera\"></div></div>\n",
               dashboard->totals->tally ? "Regions" : "Tiles",
               dashboard->totals->tally
                   ? "<label><input type=\"checkbox\" id=\"show-objects\" checked> Objects</label>"
                   : "");
  write_wall(dashboard, to);
  output_print(to, "</div><aside><div class=\"heading\"><h2>Events</h2></div><div class=\"card\">");
  write_events(&dashboard->events, to);
  output_print(to, "</div></aside></section>\n");
  write_ranks(dashboard, to);
  write_mailboxes(dashboard, to);
  output_print(to, "</main><dialog id=\"zoom\"><figure "
                   "class=\"camera\"><canvas></canvas><figcaption></figcaption></figure>"
                   "<button aria-label=\"Close\">&times;</button></dialog>\n");
  panels_end_page(to);
}
