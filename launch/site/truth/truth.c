#include "launch/site/truth/truth.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BYTES ((size_t)1 << 30)

static mfab_status_t read_whole(FILE *file, const char *path, unsigned char **bytes, size_t *length) {
  for (size_t capacity = 1 << 16; !feof(file); capacity *= 2) {
    if (capacity > MOST_BYTES)
      return mfab_fail(MFAB_ERR_LIMIT, "%s: a truth file has under %zu bytes", path, MOST_BYTES);
    unsigned char *grown = realloc(*bytes, capacity);
    if (!grown)
      return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", path);
    *bytes = grown;
    *length += fread(grown + *length, 1, capacity - *length, file);
    if (ferror(file))
      return mfab_fail(MFAB_ERR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));
  }
  return MFAB_OK;
}

static int order(const void *first, const void *second) {
  const box_t *a = first;
  const box_t *b = second;
  if (a->source != b->source)
    return a->source < b->source ? -1 : 1;
  return (a->frame > b->frame) - (a->frame < b->frame);
}

mfab_status_t truth_load(const char *path, truth_t *truth) {
  unsigned char *bytes = NULL;
  size_t length = 0;
  FILE *file = fopen(path, "rbe");
  if (!file)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));
  mfab_status_t status = read_whole(file, path, &bytes, &length);
  (void)fclose(file); /* nothing was written, so nothing can be lost */
  if (status >= 0 && (status = truth_parse(path, bytes, length, truth)) >= 0 && truth->count > 0)
    qsort(truth->boxes, truth->count, sizeof *truth->boxes, order);
  free(bytes);
  return status;
}

void truth_free(truth_t *truth) {
  free(truth->boxes);
  *truth = (truth_t){0};
}

box_t *truth_in_frame(const truth_t *truth, uint32_t source, uint64_t frame, size_t *count) {
  box_t wanted = {.source = source, .frame = frame};
  size_t at = 0;
  for (size_t end = truth->count; at < end;) {
    size_t middle = (at + end) / 2;
    if (order(&truth->boxes[middle], &wanted) < 0)
      at = middle + 1;
    else
      end = middle;
  }
  *count = 0;
  while (at + *count < truth->count && order(&truth->boxes[at + *count], &wanted) == 0)
    (*count)++;
  return *count > 0 ? &truth->boxes[at] : NULL;
}

size_t truth_find(truth_t *truth, uint32_t source, uint64_t frame, mfab_rect_t rect, bool covers) {
  size_t count = 0;
  size_t found = 0;
  box_t *boxes = truth_in_frame(truth, source, frame, &count);
  for (size_t i = 0; i < count; i++) {
    box_t *box = &boxes[i];
    bool inside = box->centre_x >= rect.x && box->centre_x < rect.x + rect.width && box->centre_y >= rect.y &&
                  box->centre_y < rect.y + rect.height;
    box->covered |= inside && covers;
    box->whole |= covers && box->left >= rect.x && box->right <= rect.x + rect.width && box->top >= rect.y &&
                  box->bottom <= rect.y + rect.height;
    found += inside;
  }
  return found;
}
