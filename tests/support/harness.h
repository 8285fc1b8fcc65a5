/* What every Check suite shares. A suite defines test_suite(); main takes the backend, cpu or cuda. */
#ifndef MFAB_TESTS_HARNESS_H
#define MFAB_TESTS_HARNESS_H

#include <mailfab/device.h>

#include <check.h>
#include <string.h>

MFAB_BEGIN_DECLS

Suite *test_suite(void);

/* The backend under test, with a device and a stream on it. MAILFAB_BACKEND names it too. */
extern mfab_backend_t test_backend;
extern mfab_device_t *test_device;
extern mfab_stream_t test_stream;

/* Ends the suite as skipped. */
void test_skip(const char *reason) __attribute__((noreturn));

/* A seeded generator. */
uint64_t test_random(uint64_t *state);
uint32_t test_below(uint64_t *state, uint32_t bound);
/* How many seeds a seeded test tries: `usual`, unless MAILFAB_TEST_SEEDS asks for a longer run. */
uint64_t test_seeds(uint64_t usual);

/* A device of the CPU backend, to compare the test device with. The caller closes it. */
mfab_device_t *test_open_cpu(void);

/* Zeroed memory on the test device, and copies that have finished when they return. */
void *test_alloc(mfab_memory_kind_t kind, size_t bytes);
void test_free(mfab_memory_kind_t kind, void *memory);
void test_copy(void *to, const void *from, size_t bytes);

void test_check_status(mfab_status_t got, mfab_status_t expected, const char *text, const char *call,
                       const char *file, int line);

#define assert_status(call, expected) test_check_status(call, expected, NULL, #call, __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, MFAB_OK)
/* The call fails with this status, and its message holds `text`. */
#define assert_error(call, expected, text) test_check_status(call, expected, text, #call, __FILE__, __LINE__)

MFAB_END_DECLS
#endif
