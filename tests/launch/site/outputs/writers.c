/* The outputs of three ranks when the writer goes at the end of a run. The test gives the engine's events,
 * since no signal can be timed to fall between two of them. CK_RUN_CASE chooses the one case of a job. */
#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/outputs/outputs_state.h"

#include <mailfab/members.h>
#include <mailfab/rounds.h>

#include <check.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RANKS = 3, PATIENCE_S = 80, EVICT_S = PATIENCE_S / 4, NAP_NS = 1000000 };

#define assert_ok(call) ck_assert_msg((call) == MFAB_OK, "%s: %s", #call, mfab_last_error())

static const char *const names[] = {"camera"};
static const source_facts_t facts = {.width = 64, .height = 64};
static const source_home_t home = {0};
static const mfab_frame_t no_frame = {0};
static const atomic_bool stop_requested = false;

static char folder[] = "/tmp/mailfab-writers.XXXXXX";
static char path[64];
static bool lost[RANKS];
static snapshot_t site = {.ranks = RANKS,
                          .survives = true,
                          .analyser = "edges",
                          .tile_width = 32,
                          .tile_height = 32,
                          .source_count = 1,
                          .names = names,
                          .homes = &home,
                          .sources = &facts,
                          .lost = lost,
                          .stop_requested = &stop_requested};
static messenger_t *messenger;
static outputs_t *outputs;

static void show_nothing(void *context, outputs_text_t kind, const char *text) {
  (void)context, (void)kind, (void)text;
}

static void name_file(const char *name) {
  ck_assert_int_lt(snprintf(path, sizeof path, "%s/%s", folder, name), sizeof path);
}

static void join(bool is_service, const char *name) {
  mfab_fabric_options_t options = {.size = sizeof options,
                                   .backend = MFAB_BACKEND_CPU,
                                   .timeout_s = PATIENCE_S,
                                   .evict_s = is_service ? EVICT_S : 0};
  assert_ok(mfab_fabric_open(&options, &site.fabric));
  site.rank = mfab_fabric_rank(site.fabric);
  site.service = site.live = is_service;
  site.device_info.size = sizeof site.device_info;
  assert_ok(mfab_device_get_info(mfab_fabric_device(site.fabric), &site.device_info));
  assert_ok(messenger_open(site.fabric, &messenger));
  char folders[RANKS][sizeof folder];
  ck_assert(site.rank != 0 || mkdtemp(folder));
  assert_ok(mfab_fabric_allgather(site.fabric, folder, sizeof folder, folders));
  memcpy(folder, folders[0], sizeof folder);
  name_file(name);
}

static void open_outputs(output_paths_t paths) {
  static const truth_t no_truth;
  outputs_options_t options = {
      .site = &site, .paths = paths, .messenger = messenger, .show = show_nothing, .truth = &no_truth};
  assert_ok(outputs_open(&options, &outputs));
}

static mfab_status_t close_all(void) {
  outputs_close(outputs);
  messenger_close(messenger);
  return mfab_fabric_close(site.fabric);
}

static void meet(void) {
  assert_ok(mfab_fabric_agree(site.fabric, MFAB_OK));
}

static void decide(void) {
  mfab_decision_t decision = {.count = 1, .choices = &(mfab_choice_t){0}};
  assert_ok(outputs_on_decision(outputs, &decision, &(mfab_tile_t){.rect = {0, 0, 32, 32}}, &no_frame));
}

static void pause_until(double deadline_s) {
  ck_assert_double_lt(now_s(), deadline_s);
  nap_ns(NAP_NS);
}

static void outlive_writer(void) {
  for (double deadline_s = now_s() + PATIENCE_S; !messenger_has_lost(messenger, 0); pause_until(deadline_s))
    ck_assert_msg(mfab_progress(site.fabric) >= 0, "%s", mfab_last_error());
  lost[0] = true;
  site.writer = messenger_writer(messenger);
  if (site.writer == site.rank)
    assert_ok(outputs_on_take_over(outputs));
}

/* It leaves the fabric as an eviction does, and needs no deadline that a loaded machine could miss. */
static void be_evicted(void) {
  ck_assert_int_eq(mfab_fabric_resign(site.fabric, mfab_fail(MFAB_ERR_EVICTED, "evicted")), MFAB_ERR_EVICTED);
}

/* Rank 2's cells go to rank 0, and rank 1 draws its own only as the next writer. */
START_TEST(the_next_writer_waits_for_no_cells_that_went_to_the_last) {
  join(false, "overlay.y4m");
  open_outputs((output_paths_t){.overlay = path});
  if (site.rank == 2) {
    decide();
    assert_ok(outputs_on_last_round(outputs));
  }
  meet();
  if (site.rank == 0)
    ck_assert(unlink(path) == 0 && raise(SIGKILL) == 0);
  outlive_writer();
  if (site.rank == 1) {
    decide();
    assert_ok(outputs_on_last_round(outputs));
  } else {
    assert_ok(outputs_on_tick(outputs, now_us()));
  }
  meet();
  assert_ok(close_all());
  name_file("overlay.rank1.y4m");
  ck_assert(site.rank != 1 || (unlink(path) == 0 && rmdir(folder) == 0));
}

static off_t file_bytes(void) {
  struct stat file;
  ck_assert_int_eq(stat(path, &file), 0);
  return file.st_size;
}

static off_t await_next_writers_line(void) {
  for (double deadline_s = now_s() + PATIENCE_S; file_bytes() == 0;)
    pause_until(deadline_s);
  return file_bytes();
}

static void close_and_expect(off_t bytes) {
  ck_assert_int_eq(close_all(), MFAB_ERR_EVICTED);
  off_t found = file_bytes();
  ck_assert(unlink(path) == 0 && rmdir(folder) == 0);
  ck_assert_int_eq(found, bytes);
}

/* A service holds its newest round back, and the next writer writes that. */
START_TEST(a_writer_that_is_evicted_before_the_summary_repeats_no_decision) {
  join(true, "decisions.jsonl");
  open_outputs((output_paths_t){.decisions = path});
  decide();
  meet();
  if (site.rank == 0) {
    be_evicted();
    off_t bytes = await_next_writers_line();
    ck_assert_int_eq(outputs_on_settled(outputs), MFAB_ERR_EVICTED);
    close_and_expect(bytes);
    return;
  }
  outlive_writer();
  assert_ok(close_all());
}

/* A round that lacks a home's part waits until the conclusion, which closes the files itself. */
START_TEST(a_writer_that_is_evicted_after_the_gather_writes_no_detection) {
  site.detector.name = "detector";
  join(true, "detections.jsonl");
  mfab_rounds_options_t terms = {.size = sizeof terms, .focus = 1};
  assert_ok(mfab_rounds_create(site.fabric, &terms, &(mfab_rounds_t *){NULL})); /* the summary reads them */
  open_outputs((output_paths_t){.detections = path});
  findings_t findings = {
      .frames = &(found_frame_t){.objects = 1}, .frame_count = 1, .objects = &(object_t){0}};
  if (site.rank == 0)
    assert_ok(outputs_on_findings(outputs, &findings));
  assert_ok(outputs_on_settled(outputs));
  assert_ok(outputs_gather(outputs));
  if (site.rank == 0) {
    be_evicted();
    ck_assert_int_eq(outputs_conclude(outputs, (first_error_t){0}), MFAB_ERR_EVICTED);
    close_and_expect(0);
    return;
  }
  assert_ok(close_all());
}

/* The next writer's documents are newer, and tell of the loss. A byte stands in for one. */
static void expect_document_kept(output_paths_t paths, bool concludes) {
  join(true, "document");
  mfab_rounds_options_t terms = {.size = sizeof terms, .focus = 1};
  assert_ok(mfab_rounds_create(site.fabric, &terms, &(mfab_rounds_t *){NULL}));
  open_outputs(paths);
  assert_ok(outputs_gather(outputs));
  if (site.rank != 0) {
    assert_ok(close_all());
    return;
  }
  be_evicted();
  FILE *next = fopen(path, "w");
  ck_assert(next && fputc('x', next) != EOF && fclose(next) == 0);
  mfab_status_t status =
      concludes ? outputs_conclude(outputs, (first_error_t){0}) : outputs_write_metrics(outputs);
  close_and_expect(1);
  ck_assert_int_eq(status, MFAB_ERR_EVICTED);
}

START_TEST(a_writer_that_is_evicted_after_the_gather_replaces_no_report) {
  expect_document_kept((output_paths_t){.report = path}, true);
}

START_TEST(an_evicted_writer_replaces_no_metrics) {
  expect_document_kept((output_paths_t){.metrics = path}, false);
}

static void add_case(Suite *suite, const char *name, const TTest *test) {
  TCase *tests = tcase_create(name);
  tcase_add_test(tests, test);
  suite_add_tcase(suite, tests);
}

int main(void) {
  Suite *suite = suite_create("writers");
  add_case(suite, "overlay", the_next_writer_waits_for_no_cells_that_went_to_the_last);
  add_case(suite, "decisions", a_writer_that_is_evicted_before_the_summary_repeats_no_decision);
  add_case(suite, "detections", a_writer_that_is_evicted_after_the_gather_writes_no_detection);
  add_case(suite, "report", a_writer_that_is_evicted_after_the_gather_replaces_no_report);
  add_case(suite, "metrics", an_evicted_writer_replaces_no_metrics);
  SRunner *runner = srunner_create(suite);
  srunner_set_fork_status(runner, CK_NOFORK); /* a kill must end the rank itself */
  srunner_run_all(runner, CK_NORMAL);
  bool passed = srunner_ntests_run(runner) == 1 && srunner_ntests_failed(runner) == 0;
  srunner_free(runner);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
