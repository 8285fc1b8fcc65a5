/* A detector that finds bright patches. Their shade gives the class, and their area the confidence.
 * BRIGHT_NAP_US slows each batch, BRIGHT_FAILS_AT fails that batch, and BRIGHT_UNLABELLED drops the labels.
 */
#include <mailfab/detector.h>

#include <stdlib.h>
#include <unistd.h>

enum { SIDE = 128, AREA = SIDE * SIDE, BRIGHT = 130, LEAST_PIXELS = 9 };

typedef struct finder {
  mfab_device_t *device;
  mfab_stream_t stream;
  long batches;
  uint8_t rgb[AREA * 3];
  int stack[AREA];
} finder_t;

static long setting(const char *name) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : 0;
}

static mfab_status_t open_finder(const char *name, mfab_device_t *device, uint32_t passes,
                                 mfab_model_t *model, void **state) {
  static const char *const labels[] = {"person", "<b>\"caf\xc3\xa9\"\\\t\xff"};
  (void)name, (void)passes;
  finder_t *finder = *state = calloc(1, sizeof *finder);
  if (!finder)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  finder->device = device;
  model->width = model->height = SIDE;
  model->sample = MFAB_SAMPLE_UINT8;
  model->channels_last = true;
  model->runtime = "plain C & <no> model";
  if (!setting("BRIGHT_UNLABELLED")) {
    model->labels = labels;
    model->label_count = sizeof labels / sizeof *labels;
  }
  return mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &finder->stream);
}

/* Darkens the patch that holds `start`. The box's confidence is 0 for a speck. */
static mfab_box_t take_patch(finder_t *finder, int start) {
  int low[2] = {SIDE, SIDE};
  int high[2] = {0, 0};
  int pixels = 0;
  int shade = 0;
  finder->stack[0] = start;
  finder->rgb[3 * start] = 0;
  for (int depth = 1; depth > 0; pixels++) {
    int at = finder->stack[--depth];
    int place[2] = {at % SIDE, at / SIDE};
    shade = finder->rgb[3 * at + 1] > shade ? finder->rgb[3 * at + 1] : shade;
    for (int side = 0; side < 4; side++) {
      int axis = side / 2;
      int step = side % 2 ? 1 : -1;
      low[axis] = place[axis] < low[axis] ? place[axis] : low[axis];
      high[axis] = place[axis] > high[axis] ? place[axis] : high[axis];
      int next = at + step * (axis ? SIDE : 1);
      if (place[axis] + step < 0 || place[axis] + step >= SIDE || finder->rgb[3 * next] < BRIGHT)
        continue;
      finder->rgb[3 * next] = 0;
      finder->stack[depth++] = next;
    }
  }
  return (mfab_box_t){.class_id = shade > 225   ? 0
                                  : shade > 195 ? 1
                                                : 2,
                      .confidence = pixels < LEAST_PIXELS ? 0 : 0.95F - (float)(pixels % 7) * 0.04F,
                      .left = (float)low[0],
                      .top = (float)low[1],
                      .right = (float)high[0] + 1,
                      .bottom = (float)high[1] + 1};
}

static mfab_status_t find(void *state, const mfab_tensor_t *pictures, mfab_box_t *boxes, uint32_t *count) {
  finder_t *finder = state;
  if (++finder->batches == setting("BRIGHT_FAILS_AT"))
    return mfab_fail(MFAB_ERR_STATE, "the finder has had enough");
  (void)usleep((useconds_t)setting("BRIGHT_NAP_US")); /* a signal only shortens it */
  *count = 0;
  for (uint32_t picture = 0; picture < pictures->shape[0]; picture++) {
    const uint8_t *rgb = (const uint8_t *)pictures->data + picture * sizeof finder->rgb;
    mfab_status_t status =
        mfab_memory_copy(finder->device, finder->rgb, rgb, sizeof finder->rgb, finder->stream);
    if (status >= 0)
      status = mfab_stream_finish(finder->device, finder->stream);
    if (status < 0)
      return status;
    for (int at = 0; at < AREA && *count < MFAB_MAX_BOXES; at++) {
      if (finder->rgb[3 * at] < BRIGHT)
        continue;
      boxes[*count] = take_patch(finder, at);
      boxes[*count].picture = picture;
      *count += boxes[*count].confidence > 0;
    }
  }
  return MFAB_OK;
}

static void close_finder(void *state) {
  finder_t *finder = state;
  (void)mfab_stream_destroy(finder->device, finder->stream);
  free(finder);
}

const mfab_detector_t mfab_detector = {sizeof mfab_detector, open_finder, find, close_finder, NULL};
