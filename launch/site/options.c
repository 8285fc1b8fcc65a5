#include "launch/site/options.h"

#include "launch/first_error.h"
#include "launch/site/config/config.h"
#include "launch/site/config/source_list.h"
#include "launch/site/detect/region.h"

#include <mailfab/rounds.h>
#include <mailfab/vision.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TEXTS_OF(options)                                                                                    \
  {                                                                                                          \
    &(options)->analyser, &(options)->truth, &(options)->decisions, &(options)->summary, &(options)->report, \
        &(options)->metrics, &(options)->overlay, &(options)->detections, &(options)->detector,              \
        &(options)->classes, &(options)->mask, &(options)->listen, &(options)->token, &(options)->hosts,     \
        &(options)->state                                                                                    \
  }

typedef struct given {
  const char *name;
  bool is_given;
} given_t;

/* Call before the defaults are filled in. */
static mfab_status_t check_detector(const mfab_site_options_t *options) {
  const given_t for_detectors[] = {
      {"--passes", options->passes > 0}, {"--confidence", options->confidence != 0},
      {"--classes", options->classes},   {"--detections", options->detections},
      {"plug_in", options->plug_in},     {"on_detections", options->on_detections}};
  const given_t for_tiles[] = {{"--analyser", options->analyser},   {"--crop", options->crop_width > 0},
                               {"--pin", options->pin > 0},         {"--ttl", options->ttl > 0},
                               {"--revisit", options->revisit > 0}, {"--work", options->work_us > 0},
                               {"--verify", options->verify}};
  for (size_t i = 0; !options->detector && i < sizeof for_detectors / sizeof *for_detectors; i++)
    if (for_detectors[i].is_given)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s needs --detector MODEL", for_detectors[i].name);
  for (size_t i = 0; options->detector && i < sizeof for_tiles / sizeof *for_tiles; i++)
    if (for_tiles[i].is_given)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s is for tiles, and cannot be used with --detector",
                       for_tiles[i].name);
  if (options->passes > MFAB_MAX_PASSES)
    return mfab_fail(MFAB_ERR_LIMIT, "--passes is %u; the most is %d", options->passes, MFAB_MAX_PASSES);
  if (!(options->confidence >= 0 && options->confidence <= 1))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--confidence runs from 0 to 1, and is not %g", options->confidence);
  return MFAB_OK;
}

/* The vision object and the rounds check the rest. */
static mfab_status_t check(const mfab_site_options_t *options) {
  if (options->tile % MFAB_VISION_CELL != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--tile takes a multiple of %d, not %u", MFAB_VISION_CELL,
                     options->tile);
  if ((options->crop_width == 0) != (options->crop_height == 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--crop needs both a width and a height");
  if (options->focus > MFAB_MAX_FOCUS)
    return mfab_fail(MFAB_ERR_LIMIT, "--focus is %u; the most is %d", options->focus, MFAB_MAX_FOCUS);
  if ((unsigned)options->decoder > MFAB_DECODER_CPU)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--decoder is auto, gpu or cpu, not %d", (int)options->decoder);
  if (strcmp(options->analyser, "truth") == 0 && !options->truth)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--analyser truth needs --truth FILE");
  const given_t for_runs[] = {
      {"--frames", options->frames > 0}, {"--truth", options->truth}, {"--overlay", options->overlay}};
  for (size_t i = 0; options->service && i < sizeof for_runs / sizeof *for_runs; i++)
    if (for_runs[i].is_given)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s is for a run that ends, and not for a service",
                       for_runs[i].name);
  if (options->config && !options->service && options->source_count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s has no camera", options->config->path);
  return sources_check(options, options->sources, options->source_count);
}

enum { EXPECTED_CAMERAS = 256 }; /* of a service, whose focus cannot follow their number */

static void fill_detector_defaults(mfab_site_options_t *options) {
  enum { CELL = 16, REGIONS_PER_SOURCE = 2 }; /* each source offers its whole frame, whatever else it has */
  if (options->passes == 0)
    options->passes = 1;
  if (options->confidence == 0)
    options->confidence = MFAB_SITE_DEFAULT_CONFIDENCE;
  if (options->tile == 0)
    options->tile = CELL;
  uint32_t sources = options->source_count;
  if (options->service && sources < EXPECTED_CAMERAS)
    sources = EXPECTED_CAMERAS;
  if (options->focus == 0 && sources <= MFAB_MAX_PRODUCERS)
    options->focus = REGIONS_PER_PASS * options->passes + REGIONS_PER_SOURCE * sources;
}

static void fill_defaults(mfab_site_options_t *options) {
  options->live |= options->service;
  if (options->detector)
    fill_detector_defaults(options);
  if (options->tile == 0)
    options->tile = MFAB_VISION_DEFAULT_TILE;
  if (options->focus == 0)
    options->focus = MFAB_SITE_DEFAULT_FOCUS;
  else if (options->focus == MFAB_SITE_NO_FOCUS)
    options->focus = 0;
  if (!options->weights)
    options->weights = mfab_vision_weights();
  if (!options->analyser)
    options->analyser = "edges";
}

mfab_status_t site_options_copy(const mfab_site_options_t *given, mfab_site_options_t *copy) {
  mfab_site_options_t options;
  *copy = (mfab_site_options_t){0};
  mfab_status_t status = mfab_options_read(&options, sizeof options, given);
  if (status < 0)
    return status;
  copy->fabric = options.fabric;
  copy->config = options.config;
  if (copy->config)
    config_retain(copy->config);
  status = check_detector(&options);
  if (status < 0)
    return status;
  fill_defaults(&options);
  status = check(&options);
  if (status < 0)
    return status;

  static const mfab_source_t scene;
  float *weights = calloc(MFAB_VISION_OBSERVERS, sizeof *weights);
  source_list_t list;
  bool plays_scene = options.source_count == 0 && !options.service;
  status = source_list_copy(plays_scene ? &scene : options.sources, options.source_count + plays_scene,
                            options.mask, &list);
  bool copied = status >= 0 && weights;
  *copy = options;
  copy->sources = list.each;
  copy->source_count = list.count;
  copy->weights = weights;
  const char **texts[] = TEXTS_OF(copy);
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    *texts[i] = copy_text(*texts[i], &copied);
  if (weights)
    memcpy(weights, options.weights, MFAB_VISION_OBSERVERS * sizeof *weights);
  return copied ? MFAB_OK : out_of_host_memory();
}

void site_options_free(mfab_site_options_t *copy) {
  const char **texts[] = TEXTS_OF(copy);
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    free((void *)*texts[i]);
  source_list_free(&(source_list_t){(mfab_source_t *)copy->sources, copy->source_count});
  mfab_site_free_config((mfab_site_config_t *)copy->config);
  free((void *)copy->weights);
}

typedef struct shared_option shared_option_t;

static shared_option_t shared_number(const char *name, uint64_t value) {
  shared_option_t option = {"", ""};
  (void)snprintf(option.name, sizeof option.name, "%s", name);
  (void)snprintf(option.value, sizeof option.value, "%" PRIu64, value);
  return option;
}

shared_options_t site_options_list_shared(const mfab_site_options_t *options) {
  shared_option_t crop = {"--crop", ""};
  (void)snprintf(crop.value, sizeof crop.value, "%ux%u", options->crop_width, options->crop_height);
  shared_option_t confidence = {"--confidence", ""};
  (void)snprintf(confidence.value, sizeof confidence.value, "%g", options->confidence);
  return (shared_options_t){
      {shared_number("--passes", options->passes), confidence, shared_number("--tile", options->tile), crop,
       shared_number("--focus", options->focus), shared_number("--frames", options->frames),
       shared_number("--pin", options->pin), shared_number("--ttl", options->ttl),
       shared_number("--cap", options->cap), shared_number("--floor", options->floor),
       shared_number("--revisit", options->revisit), shared_number("--live", options->live),
       shared_number("--verify", options->verify), shared_number("--state", options->state != NULL),
       shared_number("being a service", options->service),
       shared_number("the number of sources",
                     options->sources[0].location && !options->service ? options->source_count : 0)}};
}

static mfab_status_t compare(const shared_options_t *first, int first_rank, const shared_options_t *second,
                             int second_rank) {
  for (size_t i = 0; i < SHARED_OPTIONS; i++)
    if (strncmp(first->each[i].value, second->each[i].value, sizeof first->each->value) != 0)
      return mfab_fail(
          MFAB_ERR_ARGUMENT, "the ranks differ in %.23s: rank %d has %.23s, and rank %d has %.23s",
          first->each[i].name, first_rank, first->each[i].value, second_rank, second->each[i].value);
  return MFAB_OK;
}

mfab_status_t site_options_compare(const mfab_site_options_t *options, int rank,
                                   const shared_options_t *theirs, int other) {
  shared_options_t mine = site_options_list_shared(options);
  return compare(theirs, other, &mine, rank);
}

/* A rank that is absent gives zeros. */
mfab_status_t site_options_require_same(const mfab_site_options_t *options, mfab_fabric_t *fabric) {
  shared_options_t mine = site_options_list_shared(options);
  int ranks = mfab_fabric_ranks(fabric);
  shared_options_t *all = calloc((size_t)ranks, sizeof mine);
  if (!all)
    return mfab_fabric_abort(fabric, out_of_host_memory());
  mfab_status_t status = mfab_fabric_allgather(fabric, &mine, sizeof mine, all);
  int first = 0;
  while (status >= 0 && !*all[first].each->name)
    first++;
  for (int rank = first + 1; status >= 0 && rank < ranks; rank++)
    status = *all[rank].each->name ? compare(&all[first], first, &all[rank], rank) : MFAB_OK;
  free(all);
  return status;
}
