/* The report's section on the detector: its figures, and what it saw. */
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/text.h"
#include "launch/site/outputs/words.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_LABEL_ROWS = 8, LINES_A_PICTURE = 32 };

void report_write_box(const report_box_t *box, double picture_width, double text_size, output_t *to) {
  output_print(to, "<g class=\"box\" color=\"#%02x%02x%02x\"><title>", box->colour.red, box->colour.green,
               box->colour.blue);
  text_print_html(to, box->label);
  output_print(to, " %s</title><rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"/>",
               box->remark.text, box->x, box->y, fmax(box->width, 0), fmax(box->height, 0));
  if (text_size > 0) {
    bool leans_left = box->x > picture_width * 3 / 4; /* or the picture's edge would cut it */
    output_print(to, "<text text-anchor=\"%s\" x=\"%.1f\" y=\"%.1f\" font-size=\"%.1f\">",
                 leans_left ? "end" : "start",
                 leans_left ? fmin(box->x + box->width, picture_width) : fmax(box->x, 0),
                 fmax(box->y - text_size / 4, text_size), text_size);
    text_print_html(to, box->label);
    output_print(to, " %s</text>", box->remark.text);
  }
  output_print(to, "</g>\n");
}

static void write_row(const char *name, const char *figure, words_t value, output_t *to) {
  output_print(to, "<tr><th>%s</th><td data-figure=\"detector.%s\">%s</td></tr>\n", name, figure, value.text);
}

static void write_figures(const totals_t *totals, output_t *to) {
  const tally_t *tally = totals->tally;
  output_print(to, "<div class=\"card\"><table><thead><tr><th colspan=\"2\">Work</th></tr></thead><tbody>\n");
  write_row("Passes", "passes", count_words(totals->sum.work.passes), to);
  write_row("Passes a round", "passes_per_round", ratio_words(totals_passes_a_round(totals)), to);
  write_row("Budget of passes a round", "budget", count_words(totals->site->detector.passes), to);
  write_row("Time in the model, over all ranks", "seconds",
            duration_words((double)totals->sum.work.detector_us / 1e6), to);
  if (tally->timed_frames > 0) {
    write_row("From packet to detection, p50", "latency_us.p50", duration_words(tally_latency_s(tally, 0.5)),
              to);
    write_row("From packet to detection, p99", "latency_us.p99", duration_words(tally_latency_s(tally, 0.99)),
              to);
  }
  output_print(to, "</tbody></table></div>\n");
}

/* The summary lists the classes that were found, by number. */
static uint32_t place_in_summary(const tally_t *tally, uint32_t class_id) {
  uint32_t place = 0;
  for (uint32_t id = 0; id < class_id; id++)
    place += tally->classes[id].detections > 0;
  return place;
}

static void write_labels(const tally_t *tally, output_t *to) {
  uint32_t ids[MOST_LABEL_ROWS + 1];
  uint32_t rows = tally_top_classes(tally, ids, MOST_LABEL_ROWS + 1);
  output_print(to, "<div class=\"card\"><table><thead><tr><th colspan=\"2\">Label</th><th>Objects</th>"
                   "<th>Detections</th></tr></thead><tbody>\n");
  for (uint32_t row = 0; row < rows && row < MOST_LABEL_ROWS; row++) {
    const counts_t *counts = &tally->classes[ids[row]];
    uint32_t place = place_in_summary(tally, ids[row]);
    output_print(to, "<tr><th><bdi data-figure=\"detector.labels.%u.label\">", place);
    text_print_html(to, labels_name(tally->labels, ids[row]));
    output_print(
        to,
        "</bdi></th><td class=\"wide\"><div class=\"meter\"><i style=\"width:%.1f%%\"></i></div></td>"
        "<td data-figure=\"detector.labels.%u.objects\">%s</td>"
        "<td data-figure=\"detector.labels.%u.detections\">%s</td></tr>\n",
        100 * (double)counts->objects / (double)tally->all.objects, place, count_words(counts->objects).text,
        place, count_words(counts->detections).text);
  }
  output_print(to, "</tbody></table>%s</div>\n",
               rows == 0                ? "<p class=\"note\">Nothing was found.</p>"
               : rows > MOST_LABEL_ROWS ? "<p class=\"note\">The summary has the other labels.</p>"
                                        : "");
}

static void write_marks(const totals_t *totals, const specimen_t *specimen, output_t *to) {
  const mfab_model_t *model = &totals->site->detector.model;
  for (uint32_t i = 0; i < specimen->region_count; i++) {
    const pass_region_t *region = &specimen->regions[i];
    output_print(
        to,
        "<rect class=\"region\" x=\"%u\" y=\"%u\" width=\"%u\" height=\"%u\"><title>source %u, frame "
        "%" PRIu64 ": %u&times;%u at %u, %u</title></rect>\n",
        region->in_picture.x, region->in_picture.y, region->in_picture.width, region->in_picture.height,
        region->source, region->frame, region->in_frame.width, region->in_frame.height, region->in_frame.x,
        region->in_frame.y);
  }
  const mfab_box_t *boxes = specimen_boxes(specimen);
  for (const mfab_box_t *box = boxes; box < boxes + specimen->box_count; box++)
    report_write_box(&(report_box_t){.label = labels_name(totals->tally->labels, box->class_id),
                                     .remark = ratio_words(box->confidence),
                                     .colour = object_colour(box->class_id),
                                     .x = box->left,
                                     .y = box->top,
                                     .width = box->right - box->left,
                                     .height = box->bottom - box->top},
                     model->width,
                     specimen->box_count <= MOST_NAMED_BOXES ? (double)model->width / LINES_A_PICTURE : 0,
                     to);
}

static uint32_t count_sources(const specimen_t *specimen) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < specimen->region_count; i++) {
    uint32_t first = 0;
    while (specimen->regions[first].source != specimen->regions[i].source)
      first++;
    count += first == i;
  }
  return count;
}

static void write_specimen(const totals_t *totals, const specimen_t *specimen, output_t *to) {
  const mfab_model_t *model = &totals->site->detector.model;
  uint32_t sources = count_sources(specimen);
  output_print(to,
               "<figure class=\"card source\"><div class=\"view\"><svg viewBox=\"0 0 %u %u\" role=\"img\" "
               "aria-label=\"A picture of round %" PRIu64 "\"><svg width=\"%u\" height=\"%u\">\n",
               model->width, model->height, specimen->round, model->width, model->height);
  report_write_image("pass", "jpeg", specimen_jpeg(specimen), model->width, model->height, to);
  write_marks(totals, specimen, to);
  output_print(to,
               "</svg></svg></div>\n<figcaption><h3>Round %s, on rank %u</h3>\n"
               "<p><span>%u region%s of %u source%s</span> <span>%u box%s</span></p></figcaption></figure>\n",
               count_words(specimen->round).text, specimen->rank, specimen->region_count,
               plural(specimen->region_count), sources, plural(sources), specimen->box_count,
               specimen->box_count == 1 ? "" : "es");
}

static void write_specimens(const totals_t *totals, const specimens_t *specimens, output_t *to) {
  output_print(
      to, "<section id=\"passes\"><div class=\"heading\"><div><h2>What the detector saw</h2>\n"
          "<p>Pictures from over the run, with the regions that were packed into them and the boxes that "
          "came back. Point at a region to see where it is from.</p></div></div>\n"
          "<div class=\"gallery passes\">\n");
  for (uint32_t i = 0; i < specimens->count; i++)
    write_specimen(totals, specimens->kept[i], to);
  output_print(to, "</div></section>\n");
}

void report_write_detector(const totals_t *totals, const specimens_t *specimens, output_t *to) {
  const detector_facts_t *detector = &totals->site->detector;
  output_print(to, "<section id=\"detector\"><div class=\"heading\"><div><h2>Detector</h2>\n<p><bdi>");
  text_print_html(to, detector->name);
  if (detector->model.runtime && *detector->model.runtime) {
    output_print(to, "</bdi> &middot; <bdi>");
    text_print_html(to, detector->model.runtime);
  }
  output_print(to,
               "</bdi> &middot; pictures of %u&times;%u &middot; confidence from %.3g</p></div></div>\n"
               "<div class=\"pair\">\n",
               detector->model.width, detector->model.height, detector->confidence);
  write_figures(totals, to);
  write_labels(totals->tally, to);
  output_print(to, "</div></section>\n");
  if (specimens->count > 0)
    write_specimens(totals, specimens, to);
}
