/* What no quick run can show of a detector's outputs: odd figures, many ids, and rounds of months. */
#include "launch/site/outputs/detections.h"
#include "launch/site/outputs/specimens.h"
#include "launch/site/outputs/tally.h"
#include "tests/support/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SOURCES = 7, EACH = 5 };

static const char *const names[SOURCES] = {"a", "b", "c", "d", "e", "f", "g"};
static const snapshot_t site = {.ranks = 1, .live = true, .source_count = SOURCES, .names = names};

static parcel_t *one_frame(found_frame_t frame, const object_t *objects) {
  parcel_t *parcel = parcel_pack(&(findings_t){frame.frame, &frame, 1, objects});
  ck_assert(parcel && parcel_check(parcel, parcel_bytes(parcel), 0, SOURCES) == MFAB_OK);
  return parcel;
}

/* Of any size, and never a negative zero once it is rounded. */
static float random_pixels(uint64_t *random) {
  float size = (float)(test_random(random) % 100000) / (float)(1 + test_random(random) % 997);
  return test_random(random) % 2 ? size : -size - 0.1F;
}

START_TEST(a_line_has_the_figures_that_printf_gives) {
  uint64_t random = 1;
  labels_t *labels = NULL;
  source_names_t copies;
  ck_assert_int_eq(labels_open(&site.detector.model, &labels), MFAB_OK);
  ck_assert_int_eq(source_names_open(&copies, &site), MFAB_OK);
  detections_t detections = {.names = &copies, .labels = labels};
  output_stand_by(&detections.stream.file, "the lines");
  for (int i = 0; i < 20000; i++) {
    found_frame_t frame = {1, 1, UINT64_MAX >> i % 64, (double)(test_random(&random) >> (23 + i % 41)) / 1000,
                           0};
    object_t object = {.id = i % 65 == 64 ? 0 : UINT64_MAX >> i % 65,
                       .class_id = (MFAB_MAX_CLASSES - 1) >> i % 17,
                       .confidence = (float)(i % 4097) / 4096};
    float *sides[] = {&object.x, &object.y, &object.width, &object.height};
    for (int side = 0; side < 4; side++)
      *sides[side] = random_pixels(&random);
    parcel_t *parcel = one_frame(frame, &object);
    detections.stream.file.length = 0;
    detections_add_lines(&detections, parcel);
    output_append(&detections.stream.file, "", 1);
    char expected[512];
    (void)snprintf(
        expected, sizeof expected,
        "{\"source\":1,\"name\":\"b\",\"frame\":%" PRIu64 ",\"time\":%.3f,\"id\":%" PRIu64
        ",\"class\":%u,\"label\":\"%u\",\"confidence\":%.3f,\"x\":%.1f,\"y\":%.1f,\"w\":%.1f,\"h\":%.1f}\n",
        frame.frame, frame.time, object.id, object.class_id, object.class_id, object.confidence, object.x,
        object.y, object.width, object.height);
    ck_assert_str_eq(detections.stream.file.text, expected);
    free(parcel);
  }
  free(detections.stream.file.text);
  source_names_close(&copies);
  labels_close(labels);
}
END_TEST

/* A source has as many objects as its number, but for EACH. Their ids fall. */
static parcel_t *part_of_home(uint32_t home, uint32_t homes) {
  found_frame_t frames[SOURCES];
  object_t objects[SOURCES * EACH];
  findings_t findings = {.round = 9, .frames = frames, .objects = objects};
  object_t *next = objects;
  for (uint32_t source = home; source < SOURCES; source += homes) {
    frames[findings.frame_count++] = (found_frame_t){.source = source, .objects = source % EACH};
    for (uint32_t i = 0; i < source % EACH; i++)
      *next++ = (object_t){.id = 100 * source - i};
  }
  return parcel_pack(&findings);
}

START_TEST(a_round_is_the_same_from_any_number_of_homes) {
  parcel_t *parts[SOURCES + 1];
  uint32_t homes = (uint32_t)_i;
  for (uint32_t home = 0; home < homes; home++)
    parts[homes - 1 - home] = part_of_home(home, homes);
  parcel_t *round = parcel_join(9, (const parcel_t *const *)parts, homes);
  parcel_t *alone = part_of_home(0, 1);
  ck_assert_uint_eq(parcel_bytes(round), parcel_bytes(alone));
  ck_assert_mem_eq(round, alone, parcel_bytes(alone));
  for (uint32_t i = 1; i < round->object_count; i++)
    ck_assert_uint_gt(parcel_objects(round)[i].id, parcel_objects(round)[i - 1].id);
  for (uint32_t home = 0; home < homes; home++)
    free(parts[home]);
  free(alone);
  free(round);
}
END_TEST

/* One object stays, one comes back now and then, and each frame has a new one. */
START_TEST(each_object_counts_once_and_latency_is_within_a_step) {
  enum { FRAMES = 100000, ABSENCE = 5000 };
  tally_t *tally = NULL;
  ck_assert_int_eq(tally_open(&site, NULL, NULL, &tally), MFAB_OK);
  for (uint64_t frame = 0; frame < FRAMES; frame++) {
    object_t objects[] = {{.id = 1}, {.id = frame + 2, .class_id = 3}, {.id = 0}};
    parcel_t *parcel = one_frame((found_frame_t){2, frame % ABSENCE ? 2 : 3, frame, 0, 1e9}, objects);
    parcel->written_s = 1e9 + (double)(frame % 1000) / 1e3;
    ck_assert_int_eq(tally_add(tally, parcel), MFAB_OK);
    free(parcel);
  }
  ck_assert_uint_eq(tally->sources[2].objects, FRAMES + 2);
  ck_assert_uint_eq(tally->all.detections, 2 * FRAMES + FRAMES / ABSENCE);
  ck_assert(tally->classes[0].objects == 2 && tally->class_count == 4);
  ck_assert_uint_lt(tally->rosters[2].capacity, FRAMES / 4);
  ck_assert_double_eq_tol(tally_latency_s(tally, 0.5), 0.5, 0.007);
  ck_assert_double_eq_tol(tally_latency_s(tally, 0.99), 0.99, 0.012);
  tally_close(tally);
}
END_TEST

START_TEST(the_top_classes_are_those_with_the_most_objects) {
  counts_t classes[] = {{5, 2}, {0, 0}, {9, 7}, {1, 0}, {3, 2}, {8, 8}};
  tally_t *tally = calloc(1, sizeof *tally);
  ck_assert(tally);
  tally->classes = classes;
  tally->class_count = 6;
  const uint32_t expected[] = {5, 2, 0, 4, 3};
  uint32_t ids[6];
  uint32_t count = tally_top_classes(tally, ids, (uint32_t)_i);
  ck_assert_uint_eq(count, _i < 5 ? _i : 5);
  ck_assert_mem_eq(ids, expected, count * sizeof *ids);
  free(tally);
}
END_TEST

static void describe_detections(void *text, const mfab_detection_t *list, uint32_t count) {
  for (const mfab_detection_t *one = list; one < list + count; one++)
    output_print(text, "%u %s %" PRIu64 " %g %" PRIu64 " %u %s %g %g %g %g %g;", one->source, one->name,
                 one->frame, one->time, one->id, one->class_id, one->label, one->confidence, one->x, one->y,
                 one->width, one->height);
  output_print(text, "|");
}

START_TEST(a_program_gets_each_round_that_has_objects) {
  mfab_model_t model = {.labels = (const char *[]){NULL, "dog"}, .label_count = 2};
  const object_t objects[] = {{8, 1, 0.5F, 1, 2, 3, 4}, {7, 0, 0.25F, 5, 6, 7, 8}};
  labels_t *labels = NULL;
  source_names_t copies;
  output_t heard;
  output_stand_by(&heard, "what was heard");
  ck_assert_int_eq(labels_open(&model, &labels), MFAB_OK);
  ck_assert_int_eq(source_names_open(&copies, &site), MFAB_OK);
  detections_t detections = {&copies, labels, .on_detections = describe_detections, .context = &heard};
  for (uint32_t count = 0; count <= 2; count += 2) {
    parcel_t *round = one_frame((found_frame_t){2, count, 12, 0.48, 0}, objects);
    ck_assert_int_eq(detections_tell_program(&detections, round), MFAB_OK);
    free(round);
  }
  ck_assert_str_eq(heard.text, "2 c 12 0.48 7 0 0 0.25 5 6 7 8;2 c 12 0.48 8 1 dog 0.5 1 2 3 4;|");
  free(heard.text);
  source_names_close(&copies);
  labels_close(labels);
}
END_TEST

START_TEST(a_month_asks_for_few_pictures_and_keeps_some_from_all_over) {
  enum { ROUNDS = 30 * 86400 * 30, WIDTH = 1001, HEIGHT = 64 };
  static const uint8_t rgb[WIDTH * HEIGHT * 3];
  snapshot_t packing = {.detector.model = {.width = WIDTH, .height = HEIGHT}};
  specimens_t specimens = {.site = &packing};
  int wanted = 0;
  for (uint64_t round = 0; round < ROUNDS; round += 1 + round / 1000) {
    if (!specimens_want(&specimens, round))
      continue;
    wanted++;
    mfab_status_t status = specimens_add(&specimens, &(pass_t){.round = round, .rgb = rgb}, 0);
    ck_assert_int_eq(status, jpeg_is_available() ? MFAB_OK : MFAB_ERR_UNAVAILABLE);
  }
  ck_assert(wanted > MOST_SPECIMENS && wanted < 100 && specimens.count <= MOST_SPECIMENS);
  ck_assert(specimens.count >= MOST_SPECIMENS / 2 || !jpeg_is_available());
  for (uint32_t i = 1; i < specimens.count; i++)
    ck_assert_uint_gt(specimens.kept[i]->round - specimens.kept[i - 1]->round, ROUNDS / 10);
  specimens_close(&specimens);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("objects");
  TCase *cases = tcase_create("objects");
  tcase_set_timeout(cases, 120);
  tcase_add_test(cases, a_line_has_the_figures_that_printf_gives);
  tcase_add_loop_test(cases, a_round_is_the_same_from_any_number_of_homes, 1, SOURCES + 2);
  tcase_add_test(cases, each_object_counts_once_and_latency_is_within_a_step);
  tcase_add_loop_test(cases, the_top_classes_are_those_with_the_most_objects, 1, 7);
  tcase_add_test(cases, a_program_gets_each_round_that_has_objects);
  tcase_add_test(cases, a_month_asks_for_few_pictures_and_keeps_some_from_all_over);
  suite_add_tcase(suite, cases);
  return suite;
}
