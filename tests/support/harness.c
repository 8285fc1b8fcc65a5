#include "tests/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77 };

mfab_backend_t test_backend;
mfab_device_t *test_device;
mfab_stream_t test_stream;

static bool has_peers(void) {
  return getenv("OMPI_COMM_WORLD_SIZE") || getenv("MAILFAB_PEERS");
}

void test_skip(const char *reason) {
  printf("skipped: %s\n", reason);
  exit(EXIT_SKIPPED);
}

uint64_t test_random(uint64_t *state) {
  uint64_t mixed = *state += 0x9e3779b97f4a7c15U;
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
  return mixed ^ (mixed >> 32);
}

uint32_t test_below(uint64_t *state, uint32_t bound) {
  return (uint32_t)(test_random(state) % bound);
}

uint64_t test_seeds(uint64_t usual) {
  const char *asked = getenv("MAILFAB_TEST_SEEDS");
  return asked ? strtoull(asked, NULL, 10) : usual;
}

mfab_device_t *test_open_cpu(void) {
  mfab_device_options_t options = {.size = sizeof options, .backend = MFAB_BACKEND_CPU};
  mfab_device_t *cpu = NULL;
  assert_ok(mfab_device_open(&options, &cpu));
  return cpu;
}

void test_check_status(mfab_status_t got, mfab_status_t expected, const char *text, const char *call,
                       const char *file, int line) {
  if (got == expected && (!text || strstr(mfab_last_error(), text)))
    return;
  ck_abort_msg("%s:%d: %s gave %s (%s), and not %s %s", file, line, call, mfab_status_name(got),
               got < 0 ? mfab_last_error() : "no error", mfab_status_name(expected), text ? text : "");
}

void *test_alloc(mfab_memory_kind_t kind, size_t bytes) {
  void *memory = NULL;
  assert_ok(mfab_memory_alloc(test_device, kind, bytes, &memory));
  return memory;
}

void test_free(mfab_memory_kind_t kind, void *memory) {
  assert_ok(mfab_memory_free(test_device, kind, memory));
}

void test_copy(void *to, const void *from, size_t bytes) {
  assert_ok(mfab_memory_copy(test_device, to, from, bytes, test_stream));
  assert_ok(mfab_stream_finish(test_device, test_stream));
}

static bool open_device(const char *backend) {
  test_backend = strcmp(backend, "cuda") == 0 ? MFAB_BACKEND_CUDA : MFAB_BACKEND_CPU;
  if (setenv("MAILFAB_BACKEND", backend, 1) != 0)
    return false;
  mfab_status_t status = mfab_device_open(NULL, &test_device);
  if (status == MFAB_ERR_UNAVAILABLE && !getenv("MAILFAB_REQUIRE_GPU"))
    test_skip(mfab_last_error());
  return status == MFAB_OK &&
         mfab_stream_create(test_device, MFAB_STREAM_PERIPHERAL, &test_stream) == MFAB_OK;
}

int main(int argc, char **argv) {
  if (!open_device(argc > 1 ? argv[1] : "cpu")) {
    printf("cannot start: %s\n", mfab_last_error());
    return EXIT_FAILURE;
  }
  SRunner *runner = srunner_create(test_suite());
  /* Neither CUDA nor MPI survives a fork. */
  srunner_set_fork_status(runner, CK_NOFORK);
  srunner_run_all(runner, CK_ENV);
  bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
  srunner_free(runner);
  if (!passed && has_peers()) {
    (void)fflush(stdout);
    _exit(EXIT_FAILURE); /* the other ranks may be waiting for this one */
  }
  if (mfab_stream_destroy(test_device, test_stream) < 0 || mfab_device_close(test_device) < 0) {
    printf("cannot close the device: %s\n", mfab_last_error());
    return EXIT_FAILURE;
  }
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
