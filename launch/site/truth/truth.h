/* Ground truth: boxes by source and frame. */
#ifndef MAILFAB_SITE_TRUTH_H
#define MAILFAB_SITE_TRUTH_H

#include <mailfab/vision.h>

typedef struct box {
  uint32_t source;
  uint64_t frame;
  double centre_x;
  double centre_y;
  double left;
  double top;
  double right;
  double bottom;
  bool covered; /* a chosen tile held the box's centre */
  bool whole;   /* one chosen tile held the whole box */
} box_t;

typedef struct truth {
  box_t *boxes; /* by source, then frame */
  size_t count;
  size_t capacity;
} truth_t;

/* Free the truth after an error too. */
mfab_status_t truth_load(const char *path, truth_t *truth);
/* As truth_load, from a file's bytes, but unsorted. `name` is for messages. */
mfab_status_t truth_parse(const char *name, const unsigned char *bytes, size_t length, truth_t *truth);
void truth_free(truth_t *truth);

/* The boxes of one frame, which the truth keeps. */
box_t *truth_in_frame(const truth_t *truth, uint32_t source, uint64_t frame, size_t *count);
/* Counts the boxes whose centre lies in the rectangle. With `covers`, it marks what was covered. */
size_t truth_find(truth_t *truth, uint32_t source, uint64_t frame, mfab_rect_t rect, bool covers);

#endif
