/* One step of routing, checked against a plain model. Every input is a function of the step's seed, so each
 * rank knows what all the others bring. The model's results are exact, so backends that pass agree bit for
 * bit. */
#ifndef MFAB_TESTS_ROUTE_RIG_H
#define MFAB_TESTS_ROUTE_RIG_H

#include "tests/transport/job.h"

MFAB_BEGIN_DECLS

typedef enum pattern { IDS_RANDOM, IDS_WITH_GAPS, IDS_ALL_THE_SAME, IDS_NONE, PATTERNS } pattern_t;

typedef struct step {
  uint64_t seed;
  uint32_t flight;
  pattern_t pattern;
  bool all_full; /* every rank brings max_rows; otherwise any number */
  uint32_t row_bytes;
  uint32_t gap_bytes; /* between rows */
  uint32_t scale_count;
  bool to_fp8;
  bool by_column; /* the scales, both as they are brought and in the groups */
  bool wide_ids;
  bool unweighted;
  uint32_t alignment; /* 0 for a dispatch by sender */
  bool in_place;      /* the answers of such a dispatch */
  uint32_t width;
  mfab_dtype_t dtype;
  uint64_t unheard;    /* the ranks whose rows do not come here */
  uint64_t unanswered; /* and those whose answers do not */

  /* Device memory, which step_load makes once. */
  unsigned char *memory;
  mfab_rows_t rows;
  mfab_groups_t groups;
  mfab_answers_t answers;
  void *sums;
  uint32_t *missing;
} step_t;

extern mfab_router_t *router;
extern mfab_router_options_t router_options;
extern const mfab_dtype_t BFLOAT16, FLOAT16, FLOAT32;

void rig_open(mfab_router_options_t options);
void rig_close(void);

uint32_t step_count(const step_t *step, int rank);
/* The rows that go from one rank to another. */
uint32_t step_rows_between(const step_t *step, int from, int to);

/* Puts the rows and this rank's answers on the device, and poisons the outputs. */
void step_load(step_t *step);
void step_free(step_t *step);
void step_dispatch(const step_t *step);
void step_dispatch_receive(const step_t *step);
/* Also writes the answers, if they go in place. */
void step_check_arrivals(const step_t *step);
mfab_status_t step_combine(const step_t *step);
void step_check_sums(const step_t *step);
/* All of the above, in which mfab_router_check must give `expected`. */
void step_run(step_t step, mfab_status_t expected);

/* A step of any form that the router holds. */
step_t step_at_random(uint64_t seed);

MFAB_END_DECLS
#endif
