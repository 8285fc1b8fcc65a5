#include "launch/option_table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROUNDS = 1000000 };
#define AT(field) offsetof(run_options_t, field)

const option_t run_option_table[] = {
    {"detector", "MODEL", OPTION_PROGRAM, AT(site.detector), 0, 0,
     "find objects, by FILE.onnx, hf:NAME, module:function or FILE.so"},
    {"passes", "N", OPTION_COUNT, AT(site.passes), 1, MFAB_MAX_PASSES,
     "pictures through the detector a round, over all ranks (1)"},
    {"detections", "FILE", OPTION_OUTPUT, AT(site.detections), 0, 0,
     "write a JSON line for each object in each frame"},
    {"classes", "A,B,...", OPTION_LIST, AT(site.classes), 0, 0, "report only these labels or numbers"},
    {"confidence", "P", OPTION_SHARE, AT(site.confidence), 0, 0, "the least that is reported (0.1)"},
    {"layout", "NAME", OPTION_TEXT, AT(layout), 0, 0,
     "of the model's outputs, where their shapes do not tell"},
    {"picture", "WxH", OPTION_SIZE, AT(picture), MFAB_MIN_PICTURE, MFAB_MAX_PICTURE,
     "the size of the model's pictures, where it takes any"},
    {"labels", "FILE", OPTION_INPUT, AT(labels), 0, 0, "the names of the model's classes, one a line"},
    {"tile", "N", OPTION_COUNT, AT(site.tile), MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE,
     "tile side in pixels, a multiple of 4 (64; with --detector, 16)"},
    {"crop", "WxH", OPTION_SIZE, AT(site.crop_width), MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE,
     "choose crops centred on objects, in place of grid tiles"},
    {"mask", "[N=]FILE", OPTION_INPUT, AT(site.mask), 0, 0,
     "a picture whose dark parts are excluded, for source N or all"},
    {"focus", "K", OPTION_FOCUS, AT(site.focus), 0, MFAB_MAX_FOCUS,
     "tiles a round, over all sources and ranks (16), or regions"},
    {"frames", "N", OPTION_COUNT, AT(site.frames), 1, INT64_MAX, "stop each source after N frames"},
    {"pin", "N", OPTION_COUNT, AT(site.pin), 0, MOST_ROUNDS, "rounds for which a chosen tile is favoured"},
    {"ttl", "N", OPTION_COUNT, AT(site.ttl), 0, MOST_ROUNDS,
     "rounds that a tile may wait for its worker, with --live"},
    {"cap", "N", OPTION_COUNT, AT(site.cap), 0, MFAB_MAX_FOCUS, "the most tiles a round from one source"},
    {"floor", "N", OPTION_COUNT, AT(site.floor), 0, MFAB_MAX_FOCUS,
     "tiles a round that are kept for each active source"},
    {"revisit", "N", OPTION_COUNT, AT(site.revisit), 0, MOST_ROUNDS,
     "the longest gap between looks at a tile, in rounds"},
    {"weights", "M,L,N,C", OPTION_WEIGHTS, AT(weights), 0, 0,
     "weights of motion, light, novelty and conflict"},
    {"live", NULL, OPTION_FLAG, AT(site.live), 0, 0,
     "keep up with the sources: shed load, and retry cameras"},
    {"decoder", "auto|gpu|cpu", OPTION_CHOICE, AT(site.decoder), 0, 0,
     "where video is decoded; a named one is had, or is an error"},
    {"analyser", "edges|truth|FILE.so", OPTION_PROGRAM, AT(site.analyser), 0, 0,
     "the deep analysis (edges); truth is simulated"},
    {"truth", "FILE", OPTION_INPUT, AT(site.truth), 0, 0, "boxes as CSV: frame,x,y,w,h[,source]"},
    {"work", "US", OPTION_COUNT, AT(site.work_us), 0, 60000000, "simulated microseconds for each tile"},
    {"verify", NULL, OPTION_FLAG, AT(site.verify), 0, 0, "checksum each tile at home and at its worker"},
    {"decisions", "FILE", OPTION_OUTPUT, AT(site.decisions), 0, 0, "write a JSON line for each tile"},
    {"summary", "FILE", OPTION_OUTPUT, AT(site.summary), 0, 0, "write the totals as JSON"},
    {"report", "FILE", OPTION_OUTPUT, AT(site.report), 0, 0, "write one HTML page on the run"},
    {"metrics", "FILE", OPTION_OUTPUT, AT(site.metrics), 0, 0, "keep Prometheus text up to date"},
    {"overlay", "FILE", OPTION_OUTPUT, AT(site.overlay), 0, 0, "write the video with its chosen tiles"},
    {"listen", "[HOST:]PORT", OPTION_TEXT, AT(site.listen), 0, 0,
     "serve the dashboard, metrics and events over HTTP"},
    {"state", "FOLDER", OPTION_OUTPUT, AT(site.state), 0, 0,
     "keep what each camera has learnt, for the next run"},
    {"evict", "S", OPTION_SECONDS, AT(fabric.evict_s), 0, 0,
     "without MPI: go on without a rank that is silent this long (serve: 5)"},
    {0}};

const option_t fabric_option_table[] = {
    {"backend", "auto|cuda|cpu", OPTION_CHOICE, AT(fabric.backend), 0, 0,
     "a named one is had, or is an error"},
    {"transport", "auto|p2p|nccl|shm|mpi", OPTION_CHOICE, AT(fabric.transport), 0, 0,
     "the same for the links"},
    {"timeout", "S", OPTION_SECONDS, AT(fabric.timeout_s), 0, 0, "the deadline of every wait (60)"},
    {0}};

const option_t *option_find(const option_t *table, const char *name, size_t length) {
  for (const option_t *option = table; option->name; option++)
    if (strlen(option->name) == length && strncmp(option->name, name, length) == 0)
      return option;
  return NULL;
}

/* Returns what follows the number, or NULL. */
static const char *take_count(const option_t *option, const char *text, uint64_t *count) {
  char *end = NULL;
  errno = 0;
  *count = strtoull(text, &end, 10);
  return *text >= '0' && *text <= '9' && errno == 0 && *count >= option->least && *count <= option->most
             ? end
             : NULL;
}

static mfab_status_t store_count(const option_t *option, const char *text, void *field) {
  uint64_t count = 0;
  const char *rest = take_count(option, text, &count);
  if (!rest || *rest)
    return mfab_fail(MFAB_ERR_ARGUMENT, "takes a whole number from %" PRIu64 " to %" PRIu64, option->least,
                     option->most);
  if (option->most > UINT32_MAX)
    *(uint64_t *)field = count;
  else
    *(uint32_t *)field = option->kind == OPTION_FOCUS && count == 0 ? MFAB_SITE_NO_FOCUS : (uint32_t)count;
  return MFAB_OK;
}

static mfab_status_t store_size(const option_t *option, const char *text, void *field) {
  uint64_t width = 0;
  uint64_t height = 0;
  const char *rest = take_count(option, text, &width);
  rest = rest && (*rest == 'x' || *rest == 'X') ? take_count(option, rest + 1, &height) : NULL;
  if (!rest || *rest)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "takes a size such as 64x128, with sides from %" PRIu64 " to %" PRIu64, option->least,
                     option->most);
  memcpy(field, (uint32_t[]){(uint32_t)width, (uint32_t)height}, 2 * sizeof(uint32_t));
  return MFAB_OK;
}

static mfab_status_t store_choice(const option_t *option, const char *text, uint32_t *index) {
  *index = 0;
  for (const char *choice = option->value; *choice; ++*index) {
    size_t length = strcspn(choice, "|");
    if (length == strlen(text) && strncmp(choice, text, length) == 0)
      return MFAB_OK;
    choice += length + (choice[length] == '|');
  }
  return mfab_fail(MFAB_ERR_ARGUMENT, "takes %s", option->value);
}

static mfab_status_t store_positive(const char *unit, const char *text, double *number) {
  char *end = NULL;
  *number = strtod(text, &end);
  return !*end && *number > 0 && *number <= 1e9
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_ARGUMENT, "takes a number of %s above 0", unit);
}

static mfab_status_t store_share(const char *text, float *share) {
  char *end = NULL;
  *share = strtof(text, &end);
  return !*end && *share > 0 && *share <= 1
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_ARGUMENT, "takes a number above 0 and at most 1");
}

static mfab_status_t store_weights(const char *text, run_options_t *options) {
  for (int i = 0; i < MFAB_VISION_OBSERVERS; i++) {
    char *end = NULL;
    float weight = options->weights[i] = strtof(text, &end);
    if (end == text || !(weight >= 0 && weight <= 1e6) ||
        *end != (i + 1 < MFAB_VISION_OBSERVERS ? ',' : '\0'))
      return mfab_fail(MFAB_ERR_ARGUMENT, "takes four numbers such as 1,2,2,1");
    text = end + 1;
  }
  options->site.weights = options->weights;
  return MFAB_OK;
}

mfab_status_t option_store(const option_t *option, const char *text, void *options) {
  void *field = (char *)options + option->offset;
  switch (option->kind) {
  case OPTION_COUNT:
  case OPTION_FOCUS:
    return store_count(option, text, field);
  case OPTION_SIZE:
    return store_size(option, text, field);
  case OPTION_SECONDS:
    return store_positive("seconds", text, field);
  case OPTION_RATE:
    return store_positive("frames a second", text, field);
  case OPTION_SHARE:
    return store_share(text, field);
  case OPTION_CHOICE:
    return store_choice(option, text, field);
  case OPTION_WEIGHTS:
    return store_weights(text, options);
  default:
    *(const char **)field = text;
    return MFAB_OK;
  }
}
