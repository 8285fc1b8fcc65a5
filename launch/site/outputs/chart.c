#include "launch/site/outputs/chart.h"
#include "launch/site/outputs/words.h"

#include <math.h>

enum { WIDTH = 500, HEIGHT = 210, LEFT = 44, RIGHT = 484, TOP = 10, BOTTOM = 186, MOST_STEPS = 5 };

typedef struct axes {
  double seconds;
  double top;
} axes_t;

static double x_of(const axes_t *axes, double seconds) {
  return LEFT + (RIGHT - LEFT) * seconds / axes->seconds;
}

static double y_of(const axes_t *axes, double value) {
  return BOTTOM - (BOTTOM - TOP) * value / axes->top;
}

/* 1, 2 or 5 times a power of ten. */
static double round_step(double span) {
  double power = pow(10, floor(log10(span / MOST_STEPS)));
  double wanted = span / MOST_STEPS / power;
  return power * (wanted <= 1 ? 1 : wanted <= 2 ? 2 : wanted <= 5 ? 5 : 10);
}

static double height_at(const chart_t *chart, uint32_t point, int series) {
  double sum = 0;
  for (int i = 0; i < series; i++)
    sum += chart->values[point][i];
  return sum;
}

static axes_t write_axes(const chart_t *chart, output_t *to) {
  axes_t axes = {fmax(chart->seconds[chart->points - 1], 1e-6), 1};
  for (uint32_t point = 0; chart->stacked && point < chart->points; point++)
    axes.top = fmax(axes.top, height_at(chart, point, chart->series));
  double step = chart->stacked ? round_step(axes.top) : 0.25;
  int steps = (int)ceil(axes.top / step);
  axes.top = steps * step;
  for (int i = 0; i <= steps; i++)
    output_print(
        to, "<path class=\"%s\" d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
        i ? "rule" : "axis", LEFT, y_of(&axes, i * step), RIGHT, LEFT - 6, y_of(&axes, i * step) + 4,
        amount_words(i * step).text);
  double unit = axes.seconds > 3 * 3600 ? 3600 : axes.seconds > 150 ? 60 : 1;
  step = unit * round_step(axes.seconds / unit);
  for (int i = 0; i * step <= axes.seconds; i++)
    output_print(
        to,
        "<path class=\"axis\" d=\"M%.1f %dv4\"/><text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
        x_of(&axes, i * step), BOTTOM, x_of(&axes, i * step), BOTTOM + 18,
        i ? duration_words(i * step).text : "0");
  return axes;
}

static void write_band(const chart_t *chart, const axes_t *axes, int series, output_t *to) {
  output_print(to, "M%d %d", LEFT, BOTTOM);
  for (uint32_t point = 1; point < chart->points; point++)
    output_print(to, "V%.1fH%.1f", y_of(axes, height_at(chart, point, series + 1)),
                 x_of(axes, chart->seconds[point]));
  for (uint32_t point = chart->points - 1; point > 0; point--)
    output_print(to, "V%.1fH%.1f", y_of(axes, height_at(chart, point, series)),
                 x_of(axes, chart->seconds[point - 1]));
  output_print(to, "Z");
}

static void write_line(const chart_t *chart, const axes_t *axes, int series, output_t *to) {
  for (uint32_t point = 0; point < chart->points; point++)
    output_print(to, "%c%.1f %.1f", point ? 'L' : 'M', x_of(axes, chart->seconds[point]),
                 y_of(axes, chart->values[point][series]));
}

void chart_write_swatch(pixel_t colour, output_t *to) {
  output_print(to, "<i class=\"swatch\" style=\"background:#%02x%02x%02x\"></i>", colour.red, colour.green,
               colour.blue);
}

void chart_write(const chart_t *chart, output_t *to) {
  output_print(to,
               "<figure class=\"card chart\" id=\"%s\"><figcaption><h3>%s</h3><span>%s</span></figcaption>\n"
               "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s over time\">\n",
               chart->id, chart->title, chart->unit, WIDTH, HEIGHT, chart->title);
  axes_t axes = write_axes(chart, to);
  for (int series = 0; series < chart->series; series++) {
    pixel_t colour = chart->colours[series];
    output_print(to, "<path class=\"%s\" color=\"#%02x%02x%02x\" ", chart->stacked ? "band" : "line",
                 colour.red, colour.green, colour.blue);
    if (!chart->stacked) /* so that lines that coincide lie side by side */
      output_print(to, "transform=\"translate(0 %.1f)\" ", 1.2 * series - 0.6 * (chart->series - 1));
    output_print(to, "d=\"");
    (chart->stacked ? write_band : write_line)(chart, &axes, series, to);
    output_print(to, "\"><title>%s</title></path>\n", chart->names[series]);
  }
  output_print(to, "</svg><p class=\"legend\">");
  for (int series = 0; series < chart->series; series++) {
    output_print(to, "<span>");
    chart_write_swatch(chart->colours[series], to);
    output_print(to, "%s</span>", chart->names[series]);
  }
  output_print(to, "</p></figure>\n");
}
