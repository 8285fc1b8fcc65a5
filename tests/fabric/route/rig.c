#include "tests/fabric/route/rig.h"

#include <math.h>
#include <stdlib.h>

/* Check's own assertions record each pass, which is too slow for every value. */
#define expect(condition, ...)                                                                               \
  do                                                                                                         \
    if (!(condition))                                                                                        \
      ck_abort_msg(__VA_ARGS__);                                                                             \
  while (0)

enum { POISON = 0xa5, BLOCK = MFAB_ROUTE_FP8_BLOCK };
enum { OF_COUNT, OF_ID, OF_WEIGHT, OF_ROW, OF_SCALE, OF_ANSWER };

typedef struct format {
  int mantissa_bits;
  int exponent_bits;
} format_t;

static const format_t E4M3 = {3, 4};

mfab_router_t *router;
mfab_router_options_t router_options;
const mfab_dtype_t BFLOAT16 = {MFAB_DTYPE_BFLOAT, 16, 1};
const mfab_dtype_t FLOAT16 = {MFAB_DTYPE_FLOAT, 16, 1};
const mfab_dtype_t FLOAT32 = {MFAB_DTYPE_FLOAT, 32, 1};

#define TOP_K router_options.top_k
#define MAX_ROWS router_options.max_rows

void rig_open(mfab_router_options_t options) {
  router_options = options;
  router_options.size = sizeof options;
  assert_ok(mfab_router_open(job.fabric, &router_options, &router));
}

void rig_close(void) {
  assert_ok(mfab_router_close(router));
  router = NULL;
}

static format_t format_of(mfab_dtype_t dtype) {
  return dtype.bits == 32                  ? (format_t){23, 8}
         : dtype.code == MFAB_DTYPE_BFLOAT ? (format_t){7, 8}
                                           : (format_t){10, 5};
}

static int least_exponent(format_t format) {
  return 2 - (1 << (format.exponent_bits - 1));
}

static float decode(uint32_t bits, format_t format) {
  uint32_t mantissa = bits & ((1U << format.mantissa_bits) - 1);
  int exponent = (int)(bits >> format.mantissa_bits & ((1U << format.exponent_bits) - 1));
  double magnitude = ldexp(mantissa + (exponent > 0 ? 1U << format.mantissa_bits : 0),
                           (exponent > 0 ? exponent - 1 : 0) + least_exponent(format) - format.mantissa_bits);
  return (float)(bits >> (format.mantissa_bits + format.exponent_bits) & 1 ? -magnitude : magnitude);
}

static float round_to(float value, format_t format) {
  int exponent =
      value != 0 && ilogbf(value) > least_exponent(format) ? ilogbf(value) : least_exponent(format);
  double quantum = ldexp(1, exponent - format.mantissa_bits);
  return (float)(rint(value / quantum) * quantum);
}

static bool are_same(float a, float b) {
  return a == b && !signbit(a) == !signbit(b);
}

static uint64_t draw(const step_t *step, int what, int rank, uint32_t row, uint32_t index) {
  uint64_t bits =
      step->seed << 48 ^ (uint64_t)what << 45 ^ (uint64_t)rank << 39 ^ (uint64_t)row << 22 ^ index;
  for (int round = 0; round < 2; round++)
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15U + 1;
  return bits ^ bits >> 32;
}

/* From 2^-14 to 2^1, and below that in float16. */
static uint32_t number_bits(uint64_t random, format_t format) {
  uint32_t exponent = (uint32_t)(random >> 40 & 15) + (uint32_t)(-14 - least_exponent(format));
  uint32_t sign = random >> 50 & 1;
  return (sign << format.exponent_bits | exponent) << format.mantissa_bits |
         (uint32_t)(random & ((1U << format.mantissa_bits) - 1));
}

uint32_t step_count(const step_t *step, int rank) {
  uint64_t random = draw(step, OF_COUNT, rank, 0, 0);
  return step->all_full || random % 5 == 0 ? MAX_ROWS
         : random % 5 == 1                 ? 0
                                           : (uint32_t)(random / 5 % MAX_ROWS);
}

static int id_of(const step_t *step, int rank, uint32_t row, uint32_t k) {
  uint64_t random = step->pattern == IDS_ALL_THE_SAME ? step->seed : draw(step, OF_ID, rank, row, k);
  bool gap = step->pattern == IDS_NONE || (step->pattern == IDS_WITH_GAPS && random >> 20 & 1);
  return gap ? -1 : (int)(random % router_options.experts);
}

static int first_expert(int rank) {
  return (int)ceil((double)rank * router_options.experts / job.ranks);
}

static int owner_of(int id) {
  int owner = -1;
  while (id >= first_expert(owner + 1))
    owner++;
  return owner;
}

static float weight_of(const step_t *step, int rank, uint32_t row, uint32_t k) {
  return step->unweighted ? 1 : (float)(draw(step, OF_WEIGHT, rank, row, k) % 1000) / 999;
}

static bool goes_to(const step_t *step, int from, uint32_t row, int to) {
  for (uint32_t k = 0; k < TOP_K; k++)
    if (owner_of(id_of(step, from, row, k)) == to)
      return true;
  return false;
}

uint32_t step_rows_between(const step_t *step, int from, int to) {
  uint32_t rows = 0;
  for (uint32_t row = 0; row < step_count(step, from); row++)
    rows += goes_to(step, from, row, to);
  return rows;
}

/* Every eleventh block is all zeros. */
static uint16_t value_to_cast(const step_t *step, int rank, uint32_t row, uint32_t index) {
  uint32_t bits = number_bits(draw(step, OF_ROW, rank, row, index), format_of(BFLOAT16));
  return (row + index / BLOCK) % 11 == 0 ? 0 : (uint16_t)bits;
}

static float scale_of(const step_t *step, int rank, uint32_t row, uint32_t index) {
  return (float)(draw(step, OF_SCALE, rank, row, index) % 100000);
}

/* `answerer` is the id's k in the groups, and otherwise the rank. */
static uint32_t answer_bits(const step_t *step, int rank, uint32_t row, uint32_t answerer, uint32_t column) {
  return number_bits(draw(step, OF_ANSWER, rank, row, answerer << 16 | column), format_of(step->dtype));
}

static size_t arriving_bytes(const step_t *step) {
  return step->to_fp8 ? step->row_bytes / 2 : step->row_bytes;
}

static size_t arriving_scales(const step_t *step) {
  return step->to_fp8 ? (arriving_bytes(step) + BLOCK - 1) / BLOCK : step->scale_count;
}

static size_t answer_bytes(const step_t *step) {
  return step->width * step->dtype.bits / 8;
}

/* An id that comes to this rank. */
typedef struct visit {
  int sender;
  uint32_t row;
  uint32_t slot;
  uint32_t k;
  int expert;
  uint32_t position;
} visit_t;

typedef struct visits {
  visit_t *all;
  size_t count;
  uint32_t counts[MFAB_ROUTE_MAX_LOCAL_EXPERTS];
  uint32_t starts[MFAB_ROUTE_MAX_LOCAL_EXPERTS + 1];
} visits_t;

static int local_experts(void) {
  return first_expert(job.rank + 1) - first_expert(job.rank);
}

static visits_t list_visits(const step_t *step) {
  visits_t visits = {.all = calloc((size_t)job.ranks * MAX_ROWS * TOP_K, sizeof(visit_t))};
  ck_assert_ptr_nonnull(visits.all);
  for (int sender = 0; sender < job.ranks; sender++)
    for (uint32_t row = 0, slot = 0; !(step->unheard >> sender & 1) && row < step_count(step, sender);
         row++) {
      for (uint32_t k = 0; k < TOP_K; k++) {
        int expert = id_of(step, sender, row, k) - first_expert(job.rank);
        if (owner_of(id_of(step, sender, row, k)) == job.rank)
          visits.all[visits.count++] = (visit_t){sender, row, slot, k, expert, visits.counts[expert]++};
      }
      slot += goes_to(step, sender, row, job.rank);
    }
  for (int expert = 0; expert < local_experts(); expert++) {
    uint32_t end = visits.starts[expert] + visits.counts[expert];
    while (step->alignment > 0 && end % step->alignment != 0)
      end++;
    visits.starts[expert + 1] = end;
  }
  for (visit_t *visit = visits.all; visit < visits.all + visits.count; visit++)
    visit->position += visits.starts[visit->expert];
  return visits;
}

static void *next_part(const step_t *step, size_t *used, size_t bytes) {
  void *part = step->memory ? step->memory + *used : NULL;
  *used += (bytes + 256) / 256 * 256;
  return part;
}

/* Gives the bytes that the step needs. */
static size_t lay_out(step_t *step) {
  size_t count = step_count(step, job.rank);
  size_t all_rows = (size_t)job.ranks * MAX_ROWS;
  size_t capacity = step->alignment ? all_rows * TOP_K + (size_t)local_experts() * (step->alignment - 1) : 0;
  size_t used = 0;
  mfab_rows_t *rows = &step->rows;
  mfab_groups_t *groups = &step->groups;
  *rows = (mfab_rows_t){.size = sizeof *rows,
                        .count = (uint32_t)count,
                        .row_bytes = step->row_bytes,
                        .pitch = step->gap_bytes ? step->row_bytes + step->gap_bytes : 0,
                        .scale_strides = {step->by_column, step->by_column ? MAX_ROWS : 0},
                        .scale_count = step->scale_count,
                        .wide_ids = step->wide_ids,
                        .to_fp8 = step->to_fp8};
  rows->data = next_part(step, &used, (size_t)MAX_ROWS * (step->row_bytes + step->gap_bytes));
  rows->ids = next_part(step, &used, sizeof(int64_t) * MAX_ROWS * TOP_K);
  rows->weights = step->unweighted ? NULL : next_part(step, &used, sizeof(float) * MAX_ROWS * TOP_K);
  rows->scales = next_part(step, &used, sizeof(float) * MAX_ROWS * step->scale_count);
  *groups = (mfab_groups_t){sizeof *groups, (uint32_t)capacity, step->alignment,
                            .scales_by_column = step->by_column};
  groups->rows = next_part(step, &used, capacity * arriving_bytes(step));
  groups->scales = next_part(step, &used, capacity * arriving_scales(step) * sizeof(float));
  groups->weights = next_part(step, &used, capacity * sizeof(float));
  groups->experts = next_part(step, &used, capacity * sizeof(int32_t));
  groups->entries = next_part(step, &used, capacity * sizeof(int32_t));
  groups->counts = next_part(step, &used, (size_t)local_experts() * sizeof(int32_t));
  groups->starts = next_part(step, &used, (size_t)(local_experts() + 1) * sizeof(int32_t));
  step->answers = (mfab_answers_t){sizeof step->answers, NULL, step->width, step->dtype, 0};
  step->answers.data = next_part(step, &used, (step->alignment ? capacity : all_rows) * answer_bytes(step));
  step->sums = next_part(step, &used, MAX_ROWS * answer_bytes(step));
  step->missing = next_part(step, &used, MAX_ROWS * sizeof(uint32_t));
  return used;
}

/* The step as it lies in a copy on the host. Free its `memory`. */
static step_t mirror(const step_t *step, bool fetches) {
  step_t copy = *step;
  size_t bytes = lay_out(&copy);
  copy.memory = malloc(bytes);
  ck_assert_ptr_nonnull(copy.memory);
  lay_out(&copy);
  memset(copy.memory, POISON, bytes);
  if (fetches)
    job_copy(copy.memory, step->memory, bytes);
  return copy;
}

static void write_row(const step_t *host, uint32_t row) {
  unsigned char *data = (unsigned char *)host->rows.data + (size_t)row * (host->row_bytes + host->gap_bytes);
  for (uint32_t i = 0; i < arriving_bytes(host); i++)
    if (host->to_fp8)
      ((uint16_t *)data)[i] = value_to_cast(host, job.rank, row, i);
    else
      data[i] = (unsigned char)draw(host, OF_ROW, job.rank, row, i);
  for (uint32_t i = 0; i < host->scale_count; i++)
    ((float *)host->rows.scales)[host->by_column ? i * MAX_ROWS + row : row * host->scale_count + i] =
        scale_of(host, job.rank, row, i);
  for (uint32_t k = 0; k < TOP_K; k++) {
    if (host->wide_ids)
      ((int64_t *)host->rows.ids)[row * TOP_K + k] = id_of(host, job.rank, row, k);
    else
      ((int32_t *)host->rows.ids)[row * TOP_K + k] = id_of(host, job.rank, row, k);
    if (!host->unweighted)
      ((float *)host->rows.weights)[row * TOP_K + k] = weight_of(host, job.rank, row, k);
  }
}

void step_load(step_t *step) {
  size_t bytes = lay_out(step);
  step->memory = step->memory ? step->memory : job_alloc(MFAB_MEMORY_DEVICE, bytes);
  lay_out(step);
  step_t host = mirror(step, false);
  for (uint32_t row = 0; row < step->rows.count; row++)
    write_row(&host, row);
  visits_t visits = list_visits(step);
  for (const visit_t *visit = visits.all; visit < visits.all + visits.count; visit++) {
    size_t index = step->alignment ? visit->position : (size_t)visit->sender * MAX_ROWS + visit->slot;
    unsigned char *answer = (unsigned char *)host.answers.data + index * answer_bytes(step);
    for (uint32_t i = 0; i < step->width; i++) {
      uint32_t bits =
          answer_bits(step, visit->sender, visit->row, step->alignment ? visit->k : (uint32_t)job.rank, i);
      memcpy(answer + i * step->dtype.bits / 8, &bits, step->dtype.bits / 8);
    }
  }
  job_copy(step->memory, host.memory, bytes);
  free(visits.all);
  free(host.memory);
}

void step_free(step_t *step) {
  job_free(MFAB_MEMORY_DEVICE, step->memory);
  step->memory = NULL;
}

void step_dispatch(const step_t *step) {
  assert_ok(mfab_router_dispatch(router, step->flight, &step->rows, step->alignment ? &step->groups : NULL,
                                 job.stream));
}

void step_dispatch_receive(const step_t *step) {
  assert_ok(
      mfab_router_dispatch_receive(router, step->flight, step->alignment ? &step->groups : NULL, job.stream));
}

static void check_cast(const step_t *step, const visit_t *visit, const unsigned char *row, uint32_t block,
                       float scale) {
  uint32_t end = (uint32_t)fmin((block + 1) * BLOCK, (double)arriving_bytes(step));
  float values[BLOCK] = {0};
  float peak = 1e-4F;
  for (uint32_t i = block * BLOCK; i < end; i++) {
    values[i % BLOCK] = decode(value_to_cast(step, visit->sender, visit->row, i), format_of(BFLOAT16));
    peak = fmaxf(peak, fabsf(values[i % BLOCK]));
  }
  expect(scale == peak / 448, "scale %u of row %u of rank %d is %g", block, visit->row, visit->sender, scale);
  for (uint32_t i = block * BLOCK; i < end; i++)
    expect(are_same(decode(row[i], E4M3), round_to(values[i % BLOCK] * (448 / peak), E4M3)),
           "value %u of row %u of rank %d was cast to %#x", i, visit->row, visit->sender, row[i]);
}

static void check_row(const step_t *step, const visit_t *visit, const unsigned char *row, const float *scales,
                      size_t scale_step) {
  for (uint32_t i = 0; i < arriving_scales(step); i++)
    if (step->to_fp8)
      check_cast(step, visit, row, i, scales[i * scale_step]);
    else
      expect(scales[i * scale_step] == scale_of(step, visit->sender, visit->row, i),
             "scale %u of row %u of rank %d is wrong", i, visit->row, visit->sender);
  for (uint32_t i = 0; !step->to_fp8 && i < step->row_bytes; i++)
    expect(row[i] == (unsigned char)draw(step, OF_ROW, visit->sender, visit->row, i),
           "byte %u of row %u of rank %d is wrong", i, visit->row, visit->sender);
}

static void check_groups(const step_t *step, const visits_t *visits) {
  step_t host = mirror(step, true);
  const mfab_groups_t *groups = &host.groups;
  ck_assert_mem_eq(groups->counts, visits->counts, (size_t)local_experts() * sizeof(int32_t));
  ck_assert_mem_eq(groups->starts, visits->starts, (size_t)(local_experts() + 1) * sizeof(int32_t));
  for (const visit_t *visit = visits->all; visit < visits->all + visits->count; visit++) {
    size_t at = visit->position;
    uint32_t entry = ((uint32_t)visit->sender * MAX_ROWS + visit->slot) * TOP_K + visit->k;
    expect(groups->experts[at] == visit->expert && groups->entries[at] == (int32_t)entry &&
               groups->weights[at] == weight_of(step, visit->sender, visit->row, visit->k),
           "position %zu has the wrong expert, entry or weight", at);
    check_row(step, visit, (unsigned char *)groups->rows + at * arriving_bytes(step),
              groups->scales + (step->by_column ? at : at * arriving_scales(step)),
              step->by_column ? groups->capacity : 1);
  }
  size_t padding = 0;
  for (size_t at = 0; at < groups->capacity; at++)
    padding += groups->experts[at] == -1 && groups->entries[at] == -1 && groups->weights[at] == 0;
  ck_assert_uint_eq(padding, groups->capacity - visits->count);
  free(host.memory);
}

static void *fetch(const void *memory, size_t bytes) {
  void *copy = calloc(bytes + 1, 1);
  ck_assert_ptr_nonnull(copy);
  if (bytes > 0)
    job_copy(copy, memory, bytes);
  return copy;
}

static void check_senders(const step_t *step, const visits_t *visits, const mfab_arrivals_t *arrivals) {
  size_t ranks = (size_t)job.ranks;
  int32_t *counts = fetch(arrivals->counts, ranks * sizeof(int32_t));
  unsigned char *rows = fetch(arrivals->rows, ranks * arrivals->row_stride);
  float *scales = fetch(arrivals->scales, ranks * arrivals->scale_stride * sizeof(float));
  int32_t *experts = fetch(arrivals->experts, ranks * MAX_ROWS * TOP_K * sizeof(int32_t));
  float *weights = fetch(arrivals->weights, ranks * MAX_ROWS * TOP_K * sizeof(float));
  int32_t *origins = fetch(arrivals->origins, ranks * MAX_ROWS * sizeof(int32_t));
  for (int sender = 0; sender < job.ranks; sender++)
    ck_assert_int_eq(counts[sender],
                     step->unheard >> sender & 1 ? 0 : step_rows_between(step, sender, job.rank));
  for (const visit_t *visit = visits->all; visit < visits->all + visits->count; visit++) {
    size_t sender = (size_t)visit->sender;
    size_t at = sender * MAX_ROWS + visit->slot;
    expect(origins[at] == (int32_t)visit->row, "slot %u of rank %zu has row %d", visit->slot, sender,
           origins[at]);
    for (uint32_t k = 0; k < TOP_K; k++) {
      int id = id_of(step, visit->sender, visit->row, k);
      bool own = owner_of(id) == job.rank;
      expect(experts[at * TOP_K + k] == (own ? id - first_expert(job.rank) : -1) &&
                 weights[at * TOP_K + k] == (own ? weight_of(step, visit->sender, visit->row, k) : 0),
             "id %u of row %u of rank %zu, or its weight, is wrong", k, visit->row, sender);
    }
    if (!step->alignment)
      check_row(step, visit, rows + sender * arrivals->row_stride + visit->slot * arriving_bytes(step),
                scales + sender * arrivals->scale_stride + visit->slot * arriving_scales(step), 1);
  }
  void *copies[] = {counts, rows, scales, experts, weights, origins};
  for (size_t i = 0; i < sizeof copies / sizeof *copies; i++)
    free(copies[i]);
}

void step_check_arrivals(const step_t *step) {
  mfab_arrivals_t arrivals = {.size = sizeof arrivals};
  assert_ok(mfab_router_get_arrivals(router, step->flight, &arrivals));
  visits_t visits = list_visits(step);
  check_senders(step, &visits, &arrivals);
  if (step->alignment)
    check_groups(step, &visits);
  if (step->in_place && step->width > 0)
    job_copy(arrivals.answers, step->answers.data, (size_t)job.ranks * MAX_ROWS * answer_bytes(step));
  free(visits.all);
}

mfab_status_t step_combine(const step_t *step) {
  mfab_answers_t answers = step->answers;
  answers.data = step->in_place ? NULL : answers.data;
  return mfab_router_combine(router, step->flight, &answers, step->sums, step->missing, job.stream);
}

static float answer_of(const step_t *step, uint32_t row, const int *owners, int owner, uint32_t column) {
  format_t format = format_of(step->dtype);
  if (!step->alignment)
    return decode(answer_bits(step, job.rank, row, (uint32_t)owner, column), format);
  float total = 0;
  for (uint32_t k = 0; k < TOP_K; k++)
    if (owners[k] == owner)
      total = fmaf(weight_of(step, job.rank, row, k),
                   decode(answer_bits(step, job.rank, row, k, column), format), total);
  return round_to(total, format);
}

static void check_sum(const step_t *host, uint32_t row) {
  int owners[MFAB_ROUTE_MAX_TOP_K] = {0};
  uint32_t missing = 0;
  for (uint32_t k = 0; k < TOP_K; k++) {
    owners[k] = owner_of(id_of(host, job.rank, row, k));
    missing |= (uint32_t)(owners[k] >= 0 && host->unanswered >> owners[k] & 1) << k;
  }
  expect(host->missing[row] == missing, "row %u lacks %#x, and not %#x", row, host->missing[row], missing);
  for (uint32_t column = 0; column < host->width; column++) {
    uint64_t done = host->unanswered;
    float total = 0;
    for (uint32_t k = 0; k < TOP_K; k++)
      if (owners[k] >= 0 && !(done >> owners[k] & 1)) {
        total += answer_of(host, row, owners, owners[k], column);
        done |= 1ULL << owners[k];
      }
    size_t at = (size_t)row * host->width + column;
    float sum = decode(host->dtype.bits == 32 ? ((uint32_t *)host->sums)[at] : ((uint16_t *)host->sums)[at],
                       format_of(host->dtype));
    expect(are_same(sum, round_to(total, format_of(host->dtype))),
           "seed %llu: sum %u of row %u is %a, and not %a", (unsigned long long)host->seed, column, row, sum,
           round_to(total, format_of(host->dtype)));
  }
}

void step_check_sums(const step_t *step) {
  step_t host = mirror(step, true);
  for (uint32_t row = 0; row < step->rows.count; row++)
    check_sum(&host, row);
  ck_assert_uint_eq(((unsigned char *)host.sums)[step->rows.count * answer_bytes(step)], POISON);
  free(host.memory);
}

void step_run(step_t step, mfab_status_t expected) {
  step_load(&step);
  step_dispatch(&step);
  step_check_arrivals(&step);
  ck_assert_msg(step_combine(&step) >= 0, "%s", mfab_last_error());
  assert_status(mfab_router_check(router, job.stream), expected);
  step_check_sums(&step);
  step_free(&step);
}

/* Half of the sizes suit the kernels' widest loads. */
static uint32_t size_up_to(uint64_t *state, uint32_t most) {
  uint64_t random = test_random(state) >> 8;
  uint32_t size = random % 4 == 0 ? most : (uint32_t)(random / 8 % (most + 1));
  return random & 4 ? size / 16 * 16 : size;
}

step_t step_at_random(uint64_t seed) {
  static const uint32_t alignments[] = {0, 0, 0, 1, 3, 16};
  const mfab_dtype_t dtypes[] = {BFLOAT16, FLOAT16, FLOAT32};
  uint64_t state = seed * 7919 + 1;
  uint64_t bits = test_random(&state) >> 16;
  step_t step = {.seed = seed,
                 .pattern = seed % 8 < 6 ? seed % 2 : seed % PATTERNS,
                 .gap_bytes = bits % 4 == 0   ? 2
                              : bits % 4 == 1 ? 32
                                              : 0,
                 .to_fp8 = bits >> 2 & 1 && router_options.scale_count * BLOCK >= router_options.row_bytes,
                 .by_column = bits >> 3 & 1,
                 .wide_ids = bits >> 4 & 1,
                 .unweighted = (bits >> 5 & 7) == 0,
                 .alignment = alignments[(bits >> 9) % 6],
                 .dtype = dtypes[(bits >> 20) % 3]};
  step.in_place = !step.alignment && bits >> 8 & 1;
  step.row_bytes = size_up_to(&state, router_options.row_bytes) * (step.to_fp8 ? 2 : 1);
  step.scale_count = step.to_fp8 ? 0 : size_up_to(&state, router_options.scale_count);
  step.width = size_up_to(&state, router_options.answer_bytes * 8 / step.dtype.bits);
  return step;
}
