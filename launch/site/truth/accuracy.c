#include "launch/site/truth/accuracy.h"

#include "launch/first_error.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_IOU 0.5

static int by_confidence(const void *first, const void *second) {
  const guess_t *a = first;
  const guess_t *b = second;
  if (a->confidence != b->confidence)
    return a->confidence > b->confidence ? -1 : 1;
  return (a->place > b->place) - (a->place < b->place);
}

static double iou(const guess_t *guess, const box_t *box) {
  double width = fmin(guess->x + guess->width, box->right) - fmax(guess->x, box->left);
  double height = fmin(guess->y + guess->height, box->bottom) - fmax(guess->y, box->top);
  if (width <= 0 || height <= 0)
    return 0;
  double areas = guess->width * guess->height + (box->right - box->left) * (box->bottom - box->top);
  return width * height / (areas - width * height);
}

/* Takes the free box that the guess overlaps most, if that is enough. */
static bool take_box(const guess_t *guess, const box_t *boxes, bool *taken, size_t count) {
  size_t best = 0;
  double most = 0;
  for (size_t i = 0; i < count; i++) {
    double overlap = taken[i] ? 0 : iou(guess, &boxes[i]);
    if (overlap > most) {
      most = overlap;
      best = i;
    }
  }
  if (most < LEAST_IOU)
    return false;
  taken[best] = true;
  return true;
}

static mfab_status_t note_hit(struct level *level, bool hit) {
  if (level->count == level->capacity) {
    size_t capacity = 2 * level->capacity + 64;
    bool *hits = realloc(level->hits, capacity * sizeof *hits);
    if (!hits)
      return out_of_host_memory();
    level->hits = hits;
    level->capacity = capacity;
  }
  level->hits[level->count++] = hit;
  return MFAB_OK;
}

mfab_status_t scorer_add_frame(scorer_t *scorer, const truth_t *truth, uint32_t source, uint64_t frame,
                               guess_t *guesses, uint32_t count) {
  size_t box_count = 0;
  const box_t *boxes = truth_in_frame(truth, source, frame, &box_count);
  bool *taken = calloc(box_count + 1, sizeof *taken);
  if (!taken)
    return out_of_host_memory();
  qsort(guesses, count, sizeof *guesses, by_confidence);
  mfab_status_t status = MFAB_OK;
  for (const guess_t *guess = guesses; status >= 0 && guess < guesses + count; guess++)
    status = note_hit(&scorer->levels[guess->confidence], take_box(guess, boxes, taken, box_count));
  free(taken);
  return status;
}

/* Goes from the least confident detection to the most, so that the envelope is the best precision so far. */
accuracy_t scorer_accuracy(const scorer_t *scorer, uint64_t boxes) {
  accuracy_t accuracy = {.boxes = boxes};
  uint64_t count = 0;
  uint64_t right = 0;
  for (const struct level *level = scorer->levels; level <= scorer->levels + CONFIDENCE_STEPS; level++) {
    count += level->count;
    for (size_t i = 0; i < level->count; i++)
      right += level->hits[i];
  }
  double envelope = 0;
  double total = fmax((double)boxes, 1);
  for (int confidence = 0; count > 0; confidence++) {
    const struct level *level = &scorer->levels[confidence];
    if (confidence == CONFIDENCE_STEPS / 2) {
      accuracy.recall = (double)right / total;
      accuracy.precision = (double)right / (double)count;
    }
    for (size_t i = level->count; i-- > 0; count--) {
      envelope = fmax(envelope, (double)right / (double)count);
      accuracy.ap += level->hits[i] ? envelope / total : 0;
      right -= level->hits[i];
    }
  }
  return accuracy;
}

void scorer_clear(scorer_t *scorer) {
  for (struct level *level = scorer->levels; level <= scorer->levels + CONFIDENCE_STEPS; level++) {
    free(level->hits);
    *level = (struct level){0};
  }
}
