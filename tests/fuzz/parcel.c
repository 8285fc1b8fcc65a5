/* The input is a message with a round's objects, as a home sends it to the writer. */
#include "launch/site/outputs/detections.h"
#include "launch/site/outputs/tally.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static const char *const names[] = {"a", "\"\xff\n"};
static const snapshot_t site = {.live = true, .has_truth = true, .source_count = 2, .names = names};
static labels_t *labels;
static source_names_t copies;
static detections_t detections;

static void write_and_count(const parcel_t *part) {
  box_t box = {.right = 4, .bottom = 4};
  truth_t truth = {&box, 1, 1};
  tally_t *tally = NULL;
  parcel_t *round = parcel_join(part->round, &part, 1);
  fuzz_require(round && tally_open(&site, labels, &truth, &tally) == MFAB_OK);
  detections.stream.file.length = 0;
  detections_add_lines(&detections, round);
  size_t lines = 0;
  for (size_t i = 0; i < detections.stream.file.length; i++)
    lines += detections.stream.file.text[i] == '\n';
  fuzz_require(tally_add(tally, round) == MFAB_OK);
  fuzz_require(lines == part->object_count && tally->all.detections == lines);
  tally_close(tally);
  free(round);
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  parcel_t *part = fuzz_copy(data, bytes);
  mfab_status_t status = parcel_check(part, bytes, 1, site.source_count);
  if (status >= 0)
    write_and_count(part);
  free(part);
  return status;
}

void fuzz_start(void) {
  fuzz_require(labels_open(&(mfab_model_t){.labels = (const char *[]){"person"}, .label_count = 1},
                           &labels) == MFAB_OK);
  fuzz_require(source_names_open(&copies, &site) == MFAB_OK);
  detections = (detections_t){.names = &copies, .labels = labels};
  output_stand_by(&detections.stream.file, "the lines");
  const found_frame_t frames[] = {{0, 2, 0, 0.04, 1e9}, {1, 1, 5, 1e9, 1e9}};
  const object_t objects[] = {{2, 0, 0.9F, 0, 0, 4, 4}, {1, 7, 0.2F, -1, 2, 3, 4}, {1, 0, 1, 5, 6, 7, 8}};
  parcel_t *seed = parcel_pack(&(findings_t){3, frames, 2, objects});
  fuzz_require(seed);
  fuzz_seed(seed, parcel_bytes(seed));
  free(seed);
}
