/* A detector that finds a box in the middle of each picture, until it commits the fault that FAULT names.
 * With FAULT_RANK, only that rank does. */
#include <mailfab/detector.h>
#include <mailfab/fabric.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SIDE = 128, GOOD_BATCHES = 5 };

static bool commits(const char *fault) {
  const char *named = getenv("FAULT");
  const char *rank = getenv("FAULT_RANK");
  return named && strcmp(named, fault) == 0 && (!rank || strtol(rank, NULL, 10) == mfab_launcher_rank());
}

static void hang_if(const char *fault) {
  while (commits(fault))
    (void)pause();
}

static mfab_status_t open_faulty(const char *name, mfab_device_t *device, uint32_t passes,
                                 mfab_model_t *model, void **state) {
  (void)name, (void)device, (void)passes, (void)state;
  hang_if("hangs at the open");
  model->width = commits("tiny") ? 8 : commits("wider") ? 2 * SIDE : SIDE;
  model->height = SIDE;
  model->gain[1] = commits("gain") ? NAN : 1;
  return commits("refuses") ? mfab_fail(MFAB_ERR_ARGUMENT, "no weights") : MFAB_OK;
}

static mfab_status_t detect(void *state, const mfab_tensor_t *pictures, mfab_box_t *boxes, uint32_t *count) {
  static int batches;
  (void)state;
  boxes[0] = (mfab_box_t){0, 0, 0.9F, 20, 20, 60, 70, 0};
  *count = 1;
  if (++batches <= GOOD_BATCHES)
    return MFAB_OK;
  hang_if("hangs");
  boxes->picture = commits("picture") ? (uint32_t)pictures->shape[0] : 0;
  boxes->confidence = commits("confidence") ? 90 : boxes->confidence;
  boxes->top = commits("nan") ? NAN : boxes->top;
  boxes->right = commits("inside out") ? 5 : boxes->right;
  boxes->class_id = commits("class") ? UINT32_MAX : 0;
  *count = commits("count") ? UINT32_MAX : 1;
  return commits("mute") ? MFAB_ERR_STATE : MFAB_OK;
}

static void close_faulty(void *state) {
  (void)state;
  hang_if("hangs at the close");
}

const mfab_detector_t mfab_detector = {sizeof mfab_detector, open_faulty, detect, close_faulty, NULL};
