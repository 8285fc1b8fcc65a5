/* A detector for `mailfab run --detector FILE.so`, which finds bright rectangles. It copies each picture to
 * the host, to work on both backends; a real one would give the batch to TensorRT or the like. */
#include <mailfab/detector.h>

enum { SIDE = 256, BRIGHT = 200 };

static uint8_t picture[SIDE][SIDE][3];

static bool is_bright(int x, int y) {
  return x >= 0 && x < SIDE && y >= 0 && y < SIDE && picture[y][x][0] > BRIGHT;
}

static uint32_t find_boxes(uint32_t number, mfab_box_t *boxes) {
  uint32_t count = 0;
  for (int at = 0; at < SIDE * SIDE && count < MFAB_MAX_BOXES; at++) {
    int left = at % SIDE;
    int top = at / SIDE;
    if (!is_bright(left, top) || is_bright(left - 1, top) || is_bright(left, top - 1))
      continue;
    int right = left;
    int bottom = top;
    while (is_bright(right, top))
      right++;
    while (is_bright(left, bottom))
      bottom++;
    boxes[count++] = (mfab_box_t){.picture = number,
                                  .confidence = 0.9F,
                                  .left = (float)left,
                                  .top = (float)top,
                                  .right = (float)right,
                                  .bottom = (float)bottom};
  }
  return count;
}

static mfab_status_t open_detector(const char *name, mfab_device_t *device, uint32_t passes,
                                   mfab_model_t *model, void **state) {
  static const char *const labels[] = {"light"};
  (void)name;
  (void)passes;
  model->width = model->height = SIDE;
  model->sample = MFAB_SAMPLE_UINT8;
  model->channels_last = true;
  model->labels = labels;
  model->label_count = 1;
  *state = device;
  return MFAB_OK;
}

static mfab_status_t detect(void *device, const mfab_tensor_t *pictures, mfab_box_t *boxes, uint32_t *count) {
  *count = 0;
  for (uint32_t i = 0; i < pictures->shape[0]; i++) {
    const uint8_t *from = (const uint8_t *)pictures->data + i * sizeof picture;
    mfab_status_t status = mfab_memory_copy(device, picture, from, sizeof picture, NULL);
    if (status >= 0)
      status = mfab_stream_finish(device, NULL);
    if (status < 0)
      return status;
    *count += find_boxes(i, boxes + *count);
  }
  return MFAB_OK;
}

const mfab_detector_t mfab_detector = {.size = sizeof mfab_detector, .open = open_detector, .detect = detect};
