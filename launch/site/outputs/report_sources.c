/* The report's pictures of the sources, with their heat maps and objects. */
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/words.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEVELS = 33, LEGEND_STOPS = 8, MOST_NAMED_SOURCES = 4, TEXT_PIXELS = 13 };

typedef struct ramp {
  pixel_t colours[LEVELS];
  uint8_t opacities[LEVELS];
  float peak; /* the share at the last level */
} ramp_t;

typedef struct map {
  float shares[HEAT_MOST_SIDE * HEAT_MOST_SIDE];
  uint8_t levels[HEAT_MOST_SIDE * HEAT_MOST_SIDE];
} map_t;

/* From a faint violet to a strong yellow, ever lighter, so that it reads without its hues too. */
static void fill_ramp(ramp_t *ramp) {
  static const float stops[][4] = {
      {70, 30, 160, 0}, {140, 36, 170, 100}, {228, 58, 100, 140}, {252, 146, 40, 160}, {255, 240, 100, 175}};
  enum { EACH = (LEVELS - 1) / 4 };
  for (int level = 0; level < LEVELS; level++) {
    int stop = level == LEVELS - 1 ? 3 : level / EACH;
    float part = (float)(level - stop * EACH) / EACH;
    uint8_t mixed[4];
    for (int i = 0; i < 4; i++)
      mixed[i] = (uint8_t)(stops[stop][i] + (stops[stop + 1][i] - stops[stop][i]) * part);
    ramp->colours[level] = (pixel_t){mixed[0], mixed[1], mixed[2]};
    ramp->opacities[level] = mixed[3];
  }
}

void report_write_image(const char *name, const char *type, image_t image, uint32_t width, uint32_t height,
                        output_t *to) {
  output_print(to,
               "<image class=\"%s\" width=\"%u\" height=\"%u\" preserveAspectRatio=\"none\" "
               "href=\"data:image/%s;base64,",
               name, width, height, type);
  image_print_base64(image, to);
  output_print(to, "\"/>\n");
}

/* For a build that cannot make a PNG: a path for each level, of the runs of cells that have it. */
static void write_heat_as_paths(const heat_t *heat, const ramp_t *ramp, const uint8_t *levels, output_t *to) {
  output_print(to, "<g class=\"heat\" transform=\"scale(%u)\" shape-rendering=\"crispEdges\">", heat->cell);
  uint32_t cells = heat->columns * heat->rows;
  for (int level = 1; level < LEVELS; level++) {
    if (!memchr(levels, level, cells))
      continue;
    pixel_t colour = ramp->colours[level];
    output_print(to, "<path data-level=\"%d\" fill=\"#%02x%02x%02x%02x\" d=\"", level, colour.red,
                 colour.green, colour.blue, ramp->opacities[level]);
    for (uint32_t at = 0, run = 1; at < cells; at += run) {
      uint32_t x = at % heat->columns;
      run = 1;
      while (x + run < heat->columns && levels[at + run] == levels[at])
        run++;
      if (levels[at] == level)
        output_print(to, "M%u %uh%uv1H%uz", x, at / heat->columns, run, x);
    }
    output_print(to, "\"/>");
  }
  output_print(to, "</g>\n");
}

/* The levels go by the square root, so that a place that was chosen now and then still shows. */
static void write_heat(const heat_t *heat, const ramp_t *ramp, map_t *map, output_t *to) {
  for (uint32_t i = 0; i < heat->columns * heat->rows; i++)
    map->levels[i] =
        map->shares[i] > 0 ? (uint8_t)fmaxf(1, roundf(sqrtf(map->shares[i] / ramp->peak) * (LEVELS - 1))) : 0;
  palette_t palette = {ramp->colours, ramp->opacities, LEVELS};
  image_t png = {0};
  if (png_is_available() && png_encode(map->levels, heat->columns, heat->rows, &palette, &png) >= 0)
    report_write_image("heat", "png", png, heat->columns * heat->cell, heat->rows * heat->cell, to);
  else
    write_heat_as_paths(heat, ramp, map->levels, to);
  free(png.data);
}

static void write_trouble(uint32_t at, const char *key, uint64_t count, const char *what, output_t *to) {
  if (count > 0)
    output_print(to, " <em><span data-figure=\"sources.%u.%s\">%s</span> %s</em>", at, key,
                 count_words(count).text, what);
}

static void write_decoder(const source_facts_t *facts, uint32_t at, output_t *to) {
  if (facts->decoder == NOT_DECODED)
    return;
  output_print(to, "<p><span>decoder <span data-figure=\"sources.%u.decoder\">%s</span>", at,
               decoder_name(facts->decoder));
  if (*facts->decoder_reason) {
    output_print(to, ": <bdi data-figure=\"sources.%u.decoder_reason\">", at);
    text_print_html(to, facts->decoder_reason);
    output_print(to, "</bdi>");
  }
  output_print(to, "</span></p>");
}

static void write_counts(const counts_t *counts, uint32_t at, output_t *to) {
  output_print(to,
               "<p><span><b data-figure=\"detector.sources.%u.objects\">%s</b> object%s</span> "
               "<span><span data-figure=\"detector.sources.%u.detections\">%s</span> detection%s</span></p>",
               at, count_words(counts->objects).text, plural(counts->objects), at,
               count_words(counts->detections).text, plural(counts->detections));
}

static void write_objects(const totals_t *totals, const gallery_t *gallery, const still_t *still,
                          output_t *to) {
  const source_facts_t *facts = &totals->sources[still->source];
  bool named = totals->present_count <= MOST_NAMED_SOURCES && still->object_count <= MOST_NAMED_BOXES;
  double text_size = TEXT_PIXELS * fmax(facts->width, facts->height) / gallery->picture_side;
  for (const object_t *object = still->objects; object < still->objects + still->object_count; object++) {
    report_box_t box = {.label = labels_name(totals->tally->labels, object->class_id),
                        .colour = object_colour(object->id),
                        .x = object->x,
                        .y = object->y,
                        .width = object->width,
                        .height = object->height};
    (void)snprintf(box.remark.text, sizeof box.remark.text, "%" PRIu64, object->id);
    report_write_box(&box, facts->width, named ? text_size : 0, to);
  }
}

/* `at` is the source's place in the summary. */
static void write_caption(const totals_t *totals, uint32_t at, output_t *to) {
  uint32_t id = totals->present[at];
  const source_facts_t *facts = &totals->sources[id];
  const mfab_producer_telemetry_t *agreed = &totals->producers[id];
  const char *health = totals_health(totals, id);
  output_print(to, "<figcaption><h3><span class=\"number\">%u</span><bdi data-figure=\"sources.%u.name\">",
               id, at);
  text_print_html(to, totals->site->names[id]);
  output_print(
      to,
      "</bdi></h3>\n<p><span class=\"state %s\" data-figure=\"sources.%u.health\">%s</span> "
      "<span>%u&times;%u</span> <span><span data-figure=\"sources.%u.frames\">%s</span> frame%s</span>",
      health, at, health, facts->width, facts->height, at, count_words(facts->frames).text,
      plural(facts->frames));
  write_trouble(at, "dropped", facts->dropped, "dropped", to);
  write_trouble(at, "lost_frames", facts->lost_frames, "lost", to);
  write_trouble(at, "damaged_frames", facts->damaged_frames, "damaged", to);
  write_trouble(at, "outages", facts->outages, facts->outages == 1 ? "outage" : "outages", to);
  output_print(to,
               "</p>\n<div class=\"meter\"><i style=\"width:%.1f%%\"></i></div>\n"
               "<p><span><b data-figure=\"sources.%u.share\">%s</b> of the focus</span> "
               "<span><span data-figure=\"sources.%u.chosen\">%s</span> %s%s</span> "
               "<span>trust <span data-figure=\"sources.%u.trust\">%.2f</span></span></p>",
               agreed->share * 100, at, share_words(agreed->share).text, at, count_words(agreed->chosen).text,
               snapshot_part_name(totals->site), plural(agreed->chosen), at, agreed->trust);
  if (totals->tally)
    write_counts(&totals->tally->sources[id], at, to);
  write_decoder(facts, at, to);
  output_print(to, "</figcaption>");
}

static void write_legend(const ramp_t *ramp, output_t *to) {
  output_print(
      to,
      "<div class=\"controls\"><label><input type=\"checkbox\" id=\"show-heat\" checked> Heat map</label>\n"
      "<div class=\"scale\"><div style=\"background:linear-gradient(90deg");
  for (int level = 0; level < LEVELS; level += LEVELS / LEGEND_STOPS)
    output_print(to, ",#%02x%02x%02x%02x", ramp->colours[level].red, ramp->colours[level].green,
                 ramp->colours[level].blue, ramp->opacities[level]);
  output_print(
      to, "),#555\"></div><p><span>0%%</span><span>%s</span><span id=\"peak\">%s</span></p></div></div>\n",
      share_words(ramp->peak / 4).text, share_words(ramp->peak).text);
}

void report_write_sources(const totals_t *totals, const gallery_t *gallery, output_t *to) {
  ramp_t ramp = {0};
  map_t *map = calloc(1, sizeof *map);
  to->out_of_memory |= !map;
  if (!map)
    return;
  fill_ramp(&ramp);
  uint32_t shown = 0;
  while (shown < totals->present_count && totals->present[shown] < gallery->count)
    shown++;
  for (uint32_t at = 0; at < shown; at++) {
    uint32_t id = totals->present[at];
    gallery_shares(gallery, id, totals->sources[id].frames, map->shares);
    for (uint32_t i = 0; i < gallery->panels[id].heat.columns * gallery->panels[id].heat.rows; i++)
      ramp.peak = fmaxf(ramp.peak, map->shares[i]);
  }
  output_print(to, "<section id=\"sources\"><div class=\"heading\"><div><h2>Where the focus went</h2>\n"
                   "<p>Colour shows the part of a source's frames in which each place was chosen.");
  if (totals->site->crops)
    output_print(to, " Where crops overlap, each counts.");
  if (totals->tally)
    output_print(to, " Where regions overlap, each counts. Point at a box for its label.");
  if (shown < totals->present_count)
    output_print(to, " These are the first %u sources; the summary has them all.", shown);
  output_print(to, "</p></div>\n");
  write_legend(&ramp, to);
  output_print(to, "</div>\n<div class=\"gallery %s\">\n",
               shown == 1    ? "one"
               : shown <= 4  ? "few"
               : shown <= 16 ? "some"
                             : "many");
  for (uint32_t at = 0; at < shown; at++) {
    uint32_t id = totals->present[at];
    const source_facts_t *facts = &totals->sources[id];
    output_print(to,
                 "<figure class=\"card source\"><div class=\"view\"><svg viewBox=\"0 0 %u %u\" role=\"img\" "
                 "aria-label=\"The focus on source %u\"><svg width=\"%u\" height=\"%u\">\n",
                 facts->width, facts->height, id, facts->width, facts->height);
    const still_t *still = jpeg_is_available() ? gallery->panels[id].still : NULL;
    if (still)
      report_write_image("picture", "jpeg", still_jpeg(still), facts->width, facts->height, to);
    gallery_shares(gallery, id, facts->frames, map->shares);
    if (facts->width > 0)
      write_heat(&gallery->panels[id].heat, &ramp, map, to);
    if (still && totals->tally)
      write_objects(totals, gallery, still, to);
    output_print(to, "</svg></svg></div>\n");
    write_caption(totals, at, to);
    output_print(to, "</figure>\n");
  }
  output_print(to, "</div></section>\n");
  free(map);
}
