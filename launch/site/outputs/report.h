/* --report: one HTML page, with no script and nothing to fetch. An element with `data-figure` shows the value
 * at that path in the summary. */
#ifndef MAILFAB_OUTPUTS_REPORT_H
#define MAILFAB_OUTPUTS_REPORT_H

#include "launch/output.h"
#include "launch/site/outputs/gallery.h"
#include "launch/site/outputs/history.h"
#include "launch/site/outputs/specimens.h"
#include "launch/site/outputs/totals.h"
#include "launch/site/outputs/words.h"

/* `failure` is why the run failed, or NULL. An error shows when `to` is published. */
void report_write(const totals_t *totals, const gallery_t *gallery, const specimens_t *specimens,
                  const history_t *history, const char *failure, output_t *to);

/* Its sections. */
void report_write_sources(const totals_t *totals, const gallery_t *gallery, output_t *to);
void report_write_detector(const totals_t *totals, const specimens_t *specimens, output_t *to);
void report_write_ranks(const totals_t *totals, const history_t *history, output_t *to);
void report_write_links(const totals_t *totals, const history_t *history, output_t *to);
void report_write_mailboxes(const totals_t *totals, output_t *to);
void report_write_drops(const totals_t *totals, const history_t *history, output_t *to);

/* The dashboard has these too. The matrix has MATRIX_BANDS values for each band of homes. */
void report_write_style(output_t *to);
void report_write_budget(const snapshot_t *site, output_t *to);
void report_write_matrix(const totals_t *totals, const double *values, words_t (*words)(double),
                         output_t *to);

/* With more boxes than this on a picture, their names show only when they are pointed at. */
enum { MOST_NAMED_BOXES = 24 };

typedef struct report_box {
  const char *label;
  words_t remark; /* follows the label */
  pixel_t colour;
  double x;
  double y;
  double width;
  double height;
} report_box_t;

/* Parts of an SVG. A `text_size` of 0 leaves the box's name to its tooltip. */
void report_write_image(const char *name, const char *type, image_t image, uint32_t width, uint32_t height,
                        output_t *to);
void report_write_box(const report_box_t *box, double picture_width, double text_size, output_t *to);

#endif
