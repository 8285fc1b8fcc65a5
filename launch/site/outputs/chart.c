#include "launch/site/outputs/chart.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LEFT = 44, RIGHT_MARGIN = 16, TOP = 10, BOTTOM_MARGIN = 24 };

typedef struct axes {
  int width;
  int height;
  int most_steps;
  double seconds;
  double top;
} axes_t;

static double x_of(const axes_t *axes, double seconds) {
  return LEFT + (axes->width - RIGHT_MARGIN - LEFT) * seconds / axes->seconds;
}

static double y_of(const axes_t *axes, double value) {
  int bottom = axes->height - BOTTOM_MARGIN;
  return bottom - (bottom - TOP) * value / axes->top;
}

/* One step of a path, to a tenth. A live page has thousands, and printf would take several times as long. */
static void write_step(char letter, double place, output_t *to) {
  long tenths = lround(fmin(fmax(place, 0), 999) * 10);
  char text[] = {
      letter, (char)('0' + tenths / 1000), (char)('0' + tenths / 100 % 10), (char)('0' + tenths / 10 % 10),
      '.',    (char)('0' + tenths % 10)};
  size_t skipped = tenths < 100 ? 2 : tenths < 1000 ? 1 : 0;
  text[skipped] = letter;
  output_append(to, text + skipped, sizeof text - skipped);
}

/* 1, 2 or 5 times a power of ten. */
static double round_step(const axes_t *axes, double span) {
  double power = pow(10, floor(log10(span / axes->most_steps)));
  double wanted = span / axes->most_steps / power;
  return power * (wanted <= 1 ? 1 : wanted <= 2 ? 2 : wanted <= 5 ? 5 : 10);
}

static double height_at(const chart_t *chart, uint32_t point, int series) {
  double sum = 0;
  for (int i = 0; i < series; i++)
    sum += chart->values[point][i];
  return sum;
}

static void write_values(const chart_t *chart, axes_t *axes, output_t *to) {
  axes->top = chart->holds_durations ? 2e-6 : chart->stacked && chart->window > 0 ? 2 : 1;
  for (uint32_t point = 0; chart->stacked && point < chart->points; point++)
    axes->top = fmax(axes->top, height_at(chart, point, chart->series));
  double step = chart->stacked ? round_step(axes, axes->top) : 0.25;
  int steps = (int)ceil(axes->top / step - 1e-9);
  axes->top = steps * step;
  for (int i = 0; i <= steps; i++)
    output_print(
        to, "<path class=\"%s\" d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
        i ? "rule" : "axis", LEFT, y_of(axes, i * step), axes->width - RIGHT_MARGIN, LEFT - 6,
        y_of(axes, i * step) + 4,
        (chart->holds_durations && i ? duration_words : amount_words)(i * step).text);
}

static void write_times(const chart_t *chart, const axes_t *axes, output_t *to) {
  int bottom = axes->height - BOTTOM_MARGIN;
  double unit = axes->seconds > 3 * 3600 ? 3600 : axes->seconds > 150 ? 60 : 1;
  double step = chart->window > 0 ? chart->window / 2 : unit * round_step(axes, axes->seconds / unit);
  for (int i = 0; i * step <= axes->seconds; i++) {
    words_t words = i ? duration_words(i * step) : (words_t){"0"};
    if (chart->window > 0)
      (void)snprintf(words.text, sizeof words.text, i == 2 ? "now" : "%.0f s ago", chart->window - i * step);
    output_print(
        to,
        "<path class=\"axis\" d=\"M%.1f %dv4\"/><text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
        x_of(axes, i * step), bottom, x_of(axes, i * step), bottom + 18, words.text);
  }
}

static bool is_empty(const chart_t *chart, int series) {
  for (uint32_t point = 0; point < chart->points; point++)
    if (chart->values[point][series] != 0)
      return false;
  return true;
}

static void write_band(const chart_t *chart, const axes_t *axes, int series, output_t *to) {
  if (chart->window > 0 && is_empty(chart, series))
    return;
  output_print(to, "M%.0f %.0f", x_of(axes, chart->seconds[0]), y_of(axes, 0));
  for (uint32_t point = 1; point < chart->points; point++) {
    write_step('V', y_of(axes, height_at(chart, point, series + 1)), to);
    write_step('H', x_of(axes, chart->seconds[point]), to);
  }
  for (uint32_t point = chart->points - 1; point > 0; point--) {
    write_step('V', y_of(axes, height_at(chart, point, series)), to);
    write_step('H', x_of(axes, chart->seconds[point - 1]), to);
  }
  output_print(to, "Z");
}

/* Each line is shifted a little, so that lines that coincide lie side by side. */
static void write_line(const chart_t *chart, const axes_t *axes, int series, output_t *to) {
  double shift = 1.2 * series - 0.6 * (chart->series - 1);
  for (uint32_t point = 0; point < chart->points; point++) {
    write_step(point ? 'L' : 'M', x_of(axes, chart->seconds[point]), to);
    write_step(' ', y_of(axes, chart->values[point][series]) + shift, to);
  }
}

words_t band_words(int ranks, int bands, int band) {
  words_t words;
  int first = band * band_size(ranks, bands);
  int last = (int)fmin(first + band_size(ranks, bands), ranks) - 1;
  (void)snprintf(words.text, sizeof words.text, last > first ? "%d&ndash;%d" : "%d", first, last);
  return words;
}

void chart_name_ranks(chart_t *chart, int ranks) {
  chart->series = band_count(ranks, HISTORY_BANDS);
  for (int band = 0; band < chart->series; band++) {
    chart->colours[band] = rank_colour(band);
    (void)snprintf(chart->names[band], sizeof *chart->names, "rank %.24s",
                   band_words(ranks, HISTORY_BANDS, band).text);
  }
}

void chart_name_shed_causes(chart_t *chart) {
  static const pixel_t colours[SHED_CAUSES] = {
      {217, 164, 65}, {214, 104, 72}, {150, 98, 170}, {125, 133, 144}};
  static const char names[SHED_CAUSES][32] = {"expired", "no free worker", "link or mailbox full", "lost"};
  chart->series = SHED_CAUSES;
  memcpy(chart->colours, colours, sizeof colours);
  memcpy(chart->names, names, sizeof names);
}

void chart_write_swatch(pixel_t colour, output_t *to) {
  output_print(to, "<i class=\"swatch\" style=\"background:#%02x%02x%02x\"></i>", colour.red, colour.green,
               colour.blue);
}

void chart_write(const chart_t *chart, output_t *to) {
  axes_t axes = chart->window > 0 ? (axes_t){320, 132, 3, chart->window, 0}
                                  : (axes_t){500, 210, 5, fmax(chart->seconds[chart->points - 1], 1e-6), 0};
  output_print(to,
               "<figure class=\"card chart\" id=\"%s\"><figcaption><h3>%s</h3><span>%s</span></figcaption>\n"
               "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s over time\">\n",
               chart->id, chart->title, chart->unit, axes.width, axes.height, chart->title);
  write_values(chart, &axes, to);
  write_times(chart, &axes, to);
  bool has_values = false;
  for (int series = 0; series < chart->series; series++) {
    pixel_t colour = chart->colours[series];
    has_values |= !is_empty(chart, series);
    output_print(to, "<path class=\"%s\" color=\"#%02x%02x%02x\" ", chart->stacked ? "band" : "line",
                 colour.red, colour.green, colour.blue);
    output_print(to, "d=\"");
    (chart->stacked ? write_band : write_line)(chart, &axes, series, to);
    output_print(to, "\"><title>%s</title></path>\n", chart->names[series]);
  }
  if (chart->window > 0 && chart->stacked && !has_values)
    output_print(to, "<text class=\"none\" x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">none</text>",
                 x_of(&axes, axes.seconds / 2), y_of(&axes, axes.top / 5));
  output_print(to, "</svg><p class=\"legend\">");
  for (int series = 0; series < chart->series; series++) {
    if (!*chart->names[series] || (chart->window > 0 && chart->stacked && is_empty(chart, series)))
      continue;
    output_print(to, "<span>");
    chart_write_swatch(chart->colours[series], to);
    output_print(to, "%s</span>", chart->names[series]);
  }
  output_print(to, "</p></figure>\n");
}
