#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

void fuzz_fail(const char *condition, const char *file, int line) {
  (void)fprintf(stderr, "%s:%d: %s does not hold; the last error is '%s'\n", file, line, condition,
                mfab_last_error());
  abort();
}

void *fuzz_copy(const void *data, size_t bytes) {
  void *copy = malloc(bytes ? bytes : 1);
  fuzz_require(copy);
  return memcpy(copy, data, bytes);
}

void fuzz_seed(const void *data, size_t bytes) {
  static int seeds;
  char path[PATH_MAX];
  const char *folder = getenv("MAILFAB_FUZZ_SEEDS");
  fuzz_require(fuzz_one(data, bytes) >= 0);
  if (!folder)
    return;
  fuzz_require(snprintf(path, sizeof path, "%s/seed-%d", folder, seeds++) < (int)sizeof path);
  FILE *file = fopen(path, "wbe");
  fuzz_require(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc;
  (void)argv;
  fuzz_start();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  mfab_fail(MFAB_OK, "%s", "");
  if (fuzz_one(data, bytes) < 0)
    fuzz_require(*mfab_last_error());
  return 0;
}
