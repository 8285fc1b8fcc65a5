/* The contract of site.h, on the built-in scene. */
#include <mailfab/site.h>
#include <mailfab/telemetry.h>

#include <check.h>

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const mfab_fabric_options_t on_cpu = {.size = sizeof on_cpu, .backend = MFAB_BACKEND_CPU};

typedef struct heard {
  mfab_site_t *to_stop; /* at the first line of progress */
  int summaries;
  char summary[1024];
} heard_t;

static void hear(void *context, mfab_site_message_t kind, const char *text) {
  heard_t *heard = context;
  if (kind == MFAB_SITE_PROGRESS)
    mfab_site_stop(heard->to_stop);
  if (kind != MFAB_SITE_SUMMARY)
    return;
  heard->summaries++;
  (void)snprintf(heard->summary, sizeof heard->summary, "%s", text);
}

static mfab_site_options_t options_for(heard_t *heard) {
  return (mfab_site_options_t){
      .size = sizeof(mfab_site_options_t), .fabric = &on_cpu, .on_message = hear, .context = heard};
}

static mfab_site_t *open_site(const mfab_site_options_t *options) {
  mfab_site_t *site = NULL;
  ck_assert_msg(mfab_site_open(options, &site) == MFAB_OK, "%s", mfab_last_error());
  return site;
}

static uint64_t chosen_with(uint32_t focus) {
  mfab_site_options_t options = {.size = sizeof options, .fabric = &on_cpu, .frames = 20, .focus = focus};
  mfab_site_t *site = open_site(&options);
  mfab_telemetry_t telemetry = {.size = sizeof telemetry};
  ck_assert_int_eq(mfab_site_run(site), MFAB_OK);
  ck_assert_int_eq(mfab_fabric_get_telemetry(mfab_site_fabric(site), &telemetry), MFAB_OK);
  ck_assert_int_eq(mfab_site_run(site), MFAB_ERR_STATE);
  ck_assert_int_eq(mfab_site_close(site), MFAB_OK);
  return telemetry.chosen;
}

START_TEST(zero_is_the_default_and_a_site_runs_once) {
  ck_assert_uint_eq(chosen_with(0), chosen_with(MFAB_SITE_DEFAULT_FOCUS));
  ck_assert_uint_gt(chosen_with(0), chosen_with(1));
  ck_assert_uint_eq(chosen_with(MFAB_SITE_NO_FOCUS), 0);
}

START_TEST(the_options_are_copied_and_a_closed_site_frees_its_files) {
  char folder[] = "/tmp/mailfab-site.XXXXXX";
  char path[64];
  ck_assert_ptr_nonnull(mkdtemp(folder));
  (void)snprintf(path, sizeof path, "%s/decisions", folder);
  mfab_site_options_t options = {.size = sizeof options, .fabric = &on_cpu, .frames = 5, .decisions = path};
  mfab_site_t *site = open_site(&options);
  mfab_site_t *second = NULL;
  ck_assert_int_eq(mfab_site_open(&options, &second), MFAB_ERR_ARGUMENT);
  ck_assert_ptr_nonnull(strstr(mfab_last_error(), "another job"));
  ck_assert_int_eq(mfab_site_close(site), MFAB_OK);
  ck_assert_int_eq(unlink(path), 0);

  heard_t heard = {0};
  options = options_for(&heard);
  options.frames = 5;
  options.metrics = path;
  site = open_site(&options);
  memset(&options, 0xff, sizeof options);
  path[strlen(folder) - 1] = '/';
  ck_assert_int_eq(mfab_site_run(site), MFAB_OK);
  ck_assert_int_eq(mfab_site_close(site), MFAB_OK);
  ck_assert_ptr_nonnull(strstr(heard.summary, "Played 5 frames"));
  (void)snprintf(path, sizeof path, "%s/decisions", folder);
  ck_assert_int_eq(unlink(path), 0);
  ck_assert_int_eq(rmdir(folder), 0);
}

static void *stop_site(void *site) {
  mfab_site_stop(site);
  return NULL;
}

START_TEST(a_thread_or_the_callback_stops_a_run_and_no_signal_is_caught) {
  heard_t heard = {0};
  mfab_site_options_t options = options_for(&heard);
  options.work_us = 1000000;
  mfab_site_t *site = open_site(&options);
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  struct sigaction before[4];
  for (int i = 0; i < 4; i++)
    ck_assert_int_eq(sigaction(signals[i], NULL, &before[i]), 0);
  pthread_t thread;
  heard.to_stop = _i ? site : NULL;
  ck_assert_int_eq(pthread_create(&thread, NULL, stop_site, _i ? NULL : site), 0);
  ck_assert_int_eq(mfab_site_run(site), MFAB_OK);
  ck_assert_int_eq(pthread_join(thread, NULL), 0);
  ck_assert_int_eq(heard.summaries, 1);
  ck_assert_ptr_nonnull(strstr(heard.summary, "Stopped after"));
  for (int i = 0; i < 4; i++) {
    struct sigaction after;
    ck_assert_int_eq(sigaction(signals[i], NULL, &after), 0);
    ck_assert(after.sa_handler == before[i].sa_handler);
  }
  ck_assert_int_eq(mfab_site_close(site), MFAB_OK);
}

START_TEST(bad_options_are_refused_with_their_cause) {
  static const mfab_source_t nameless = {0};
  static const mfab_source_t from_the_future = {.location = "a.y4m", .reserved = {[8] = 1}};
  static const struct {
    mfab_site_options_t options;
    const char *cause;
  } cases[] = {{{.tile = 30}, "multiple of 4"},
               {{.crop_width = 64}, "width and a height"},
               {{.focus = 1U << 20}, "--focus"},
               {{.decoder = (mfab_decoder_t)9}, "--decoder"},
               {{.analyser = "truth"}, "--truth"},
               {{.source_count = 1}, "no location"},
               {{.sources = &nameless, .source_count = 1}, "no location"},
               {{.sources = &from_the_future, .source_count = 1}, "this version lacks"},
               {{.truth = "rtsp://ann:hunter2@/truth"}, "ann:***@"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    mfab_site_options_t options = cases[i].options;
    options.size = sizeof options;
    options.fabric = &on_cpu;
    mfab_site_t *site = NULL;
    ck_assert_int_lt(mfab_site_open(&options, &site), 0);
    ck_assert_ptr_null(site);
    ck_assert_msg(strstr(mfab_last_error(), cases[i].cause), "%s", mfab_last_error());
  }
  ck_assert_int_eq(mfab_site_open(NULL, NULL), MFAB_ERR_ARGUMENT);
  ck_assert_int_eq(mfab_site_run(NULL), MFAB_ERR_ARGUMENT);
  ck_assert_int_eq(mfab_site_close(NULL), MFAB_OK);
}

typedef struct service {
  mfab_site_t *site;
  const mfab_source_t *next;
} service_t;

/* The first camera gives way to the second once it has played, and the run ends once that has. */
static void follow_service(void *context, mfab_site_message_t kind, const char *text) {
  service_t *service = context;
  (void)text;
  for (uint32_t i = 0; kind == MFAB_SITE_PROGRESS && i < mfab_site_source_count(service->site); i++) {
    mfab_source_status_t status = {.size = sizeof status};
    ck_assert_int_eq(mfab_site_get_source(service->site, i, &status), MFAB_OK);
    if (status.frames == 2 && strcmp(status.name, "first") == 0)
      ck_assert_int_eq(mfab_site_set_sources(service->site, service->next, 1), MFAB_OK);
    if (status.frames == 2 && strcmp(status.name, "second") == 0)
      mfab_site_stop(service->site);
  }
}

START_TEST(a_program_changes_the_cameras_of_a_service) {
  char clip[] = "/tmp/mailfab-clip-XXXXXX";
  int descriptor = mkstemp(clip);
  ck_assert_int_gt(dprintf(descriptor, "YUV4MPEG2 W16 H8 Cmono\nFRAME\n%128dFRAME\n%-128d", 1, 2), 0);
  ck_assert_int_eq(close(descriptor), 0);
  mfab_source_t sources[] = {{.location = clip, .name = "first"},
                             {.location = clip, .name = "second"},
                             {.location = clip, .name = "second"}};
  service_t service = {.next = &sources[1]};
  mfab_site_options_t options = {
      .size = sizeof options, .fabric = &on_cpu, .on_message = follow_service, .context = &service};
  mfab_site_t *run = open_site(&options);
  ck_assert_int_eq(mfab_site_set_sources(run, sources, 1), MFAB_ERR_STATE);
  ck_assert_int_eq(mfab_site_close(run), MFAB_OK);

  options.service = true;
  service.site = open_site(&options);
  ck_assert_int_eq(mfab_site_set_sources(service.site, sources, 1), MFAB_OK);
  ck_assert_int_eq(mfab_site_set_sources(service.site, sources, 3), MFAB_ERR_ARGUMENT);
  ck_assert_ptr_nonnull(strstr(mfab_last_error(), "two cameras have the name second"));
  ck_assert_int_eq(mfab_site_run(service.site), MFAB_OK);
  mfab_source_status_t second = {.size = sizeof second};
  ck_assert_int_eq(mfab_site_get_source(service.site, 1, &second), MFAB_OK);
  ck_assert_str_eq(second.name, "second");
  ck_assert_uint_eq(second.width, 16);
  ck_assert_int_eq(mfab_site_close(service.site), MFAB_OK);
  ck_assert_int_eq(unlink(clip), 0);
}

int main(void) {
  TCase *tests = tcase_create("site");
  tcase_set_timeout(tests, 120);
  tcase_add_test(tests, zero_is_the_default_and_a_site_runs_once);
  tcase_add_test(tests, the_options_are_copied_and_a_closed_site_frees_its_files);
  tcase_add_loop_test(tests, a_thread_or_the_callback_stops_a_run_and_no_signal_is_caught, 0, 2);
  tcase_add_test(tests, bad_options_are_refused_with_their_cause);
  tcase_add_test(tests, a_program_changes_the_cameras_of_a_service);
  Suite *suite = suite_create("site");
  suite_add_tcase(suite, tests);
  SRunner *runner = srunner_create(suite);
  srunner_run_all(runner, CK_NORMAL);
  int failed = srunner_ntests_failed(runner);
  srunner_free(runner);
  return failed > 0;
}
