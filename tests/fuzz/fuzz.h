/* What the fuzzers share. Each defines the first two functions. */
#ifndef MFAB_TESTS_FUZZ_H
#define MFAB_TESTS_FUZZ_H

#include <mailfab/status.h>

/* Sets up, and gives each seed to fuzz_seed. */
void fuzz_start(void);
/* Returns the parser's verdict. */
mfab_status_t fuzz_one(const uint8_t *data, size_t bytes);

/* Requires that the input is accepted, and saves it in the folder that MAILFAB_FUZZ_SEEDS names. */
void fuzz_seed(const void *data, size_t bytes);
#define fuzz_seed_text(literal) fuzz_seed(literal, sizeof(literal) - 1)

/* An aligned copy with no room to spare, so that the sanitizer sees a read past its end. */
void *fuzz_copy(const void *data, size_t bytes);

void fuzz_fail(const char *condition, const char *file, int line) __attribute__((noreturn));
#define fuzz_require(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))

#endif
