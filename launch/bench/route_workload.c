/* The answers are written beforehand, as a function of where they lie. So a sum is right only if its row took
 * the slots and positions that a prefix sum gives it. */
#include "launch/bench/route.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WIDTH = 7168 };

typedef struct route_choice {
  uint32_t id;
  uint32_t owner;
  uint32_t slot;
  uint32_t position; /* in the owner's groups */
  float weight;
  bool first; /* of its row's at this owner */
} choice_t;

static uint64_t mix(uint64_t high, uint64_t low) {
  uint64_t bits = (high << 32 | low) * 0x9e3779b97f4a7c15U + 1;
  bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U;
  return bits ^ bits >> 32;
}

static size_t entries(const route_workload_t *workload) {
  return (size_t)workload->tokens * ROUTE_TOP_K;
}

static uint32_t scale_count(const route_workload_t *workload) {
  return workload->width / MFAB_ROUTE_FP8_BLOCK;
}

static choice_t *choices_of(const route_workload_t *workload, uint32_t routing, uint32_t sender) {
  return workload->choices + ((size_t)routing * workload->ranks + sender) * entries(workload);
}

static uint32_t owner_of(const route_workload_t *workload, uint32_t id) {
  return id * workload->ranks / ROUTE_EXPERTS;
}

static void choose_for_row(const route_workload_t *workload, choice_t *row, uint64_t seed, uint32_t *slots,
                           uint32_t *counts) {
  bool taken[ROUTE_EXPERTS] = {0};
  bool served[MFAB_ROUTE_MAX_RANKS] = {0};
  for (uint32_t k = 0, tries = 0; k < ROUTE_TOP_K; tries++) {
    uint64_t random = mix(seed, tries);
    uint32_t id = random % ROUTE_EXPERTS;
    uint32_t owner = owner_of(workload, id);
    if (taken[id])
      continue;
    slots[owner] += !served[owner];
    row[k++] = (choice_t){
        id, owner, slots[owner] - 1, counts[id]++, (float)(1 + (random >> 20) % 8) / 8, !served[owner]};
    taken[id] = served[owner] = true;
  }
}

static void choose(route_workload_t *workload, uint32_t routing) {
  uint32_t counts[ROUTE_EXPERTS] = {0};
  uint32_t starts[ROUTE_EXPERTS];
  uint32_t ends[MFAB_ROUTE_MAX_RANKS] = {0};
  for (uint32_t sender = 0; sender < workload->ranks; sender++) {
    uint32_t slots[MFAB_ROUTE_MAX_RANKS] = {0};
    for (uint32_t row = 0; row < workload->tokens; row++)
      choose_for_row(workload, choices_of(workload, routing, sender) + (size_t)row * ROUTE_TOP_K,
                     (routing * MFAB_ROUTE_MAX_RANKS + sender) << 16 | row, slots, counts);
    for (uint32_t peer = 0; sender == workload->rank && peer < workload->ranks; peer++)
      workload->rows_to[peer] += slots[peer];
  }
  for (uint32_t id = 0; id < ROUTE_EXPERTS; id++) {
    starts[id] = ends[owner_of(workload, id)];
    ends[owner_of(workload, id)] += (counts[id] + ROUTE_ALIGNMENT - 1) / ROUTE_ALIGNMENT * ROUTE_ALIGNMENT;
  }
  for (choice_t *choice = choices_of(workload, routing, 0); choice < choices_of(workload, routing + 1, 0);
       choice++)
    choice->position += starts[choice->id];
  if (workload->grouped && ends[workload->rank] > workload->groups.capacity)
    workload->groups.capacity = ends[workload->rank];
}

static void write_row(const route_workload_t *workload, uint32_t sender, uint32_t row, uint64_t *words) {
  for (uint32_t i = 0; i < workload->width / sizeof *words; i++)
    words[i] = mix(sender << 16 | row, i);
}

static float scale_of(uint32_t sender, uint32_t row, uint32_t index) {
  return (float)(mix(sender << 16 | row, index) >> 44);
}

/* Small whole numbers, which bf16 holds exactly. */
static float answer_value(uint32_t key, uint32_t column) {
  return (float)(int32_t)((key + column * 0x9e3779b1U) >> 27);
}

static uint16_t to_bfloat16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static float rounded(float value) {
  uint32_t bits = (uint32_t)to_bfloat16(value) << 16;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static size_t answer_rows(const route_workload_t *workload) {
  return workload->grouped ? workload->groups.capacity : (size_t)workload->ranks * workload->tokens;
}

mfab_status_t route_workload_allocate(route_workload_t *workload, size_t bytes, void *place) {
  void **memory = &workload->allocations[workload->allocation_count++];
  mfab_status_t status = mfab_memory_alloc(workload->device, MFAB_MEMORY_DEVICE, bytes, memory);
  memcpy(place, memory, sizeof *memory);
  return status;
}

static mfab_status_t copy(const route_workload_t *workload, const void *to, const void *from, size_t bytes) {
  mfab_status_t status = mfab_memory_copy(workload->device, (void *)to, from, bytes, workload->stream);
  return status < 0 ? status : mfab_stream_finish(workload->device, workload->stream);
}

static mfab_status_t allocate(route_workload_t *workload) {
  mfab_rows_t *rows = workload->rows;
  mfab_groups_t *groups = &workload->groups;
  size_t tokens = workload->tokens;
  size_t capacity = groups->capacity;
  const struct {
    void *place;
    size_t bytes;
  } parts[] = {
      {&rows->data, tokens * workload->width},
      {&rows->scales, tokens * scale_count(workload) * sizeof(float)},
      {&rows->ids, ROUTE_ROUTINGS * entries(workload) * sizeof(int32_t)},
      {&rows->weights, ROUTE_ROUTINGS * entries(workload) * sizeof(float)},
      {&workload->sums, tokens * workload->width * sizeof(uint16_t)},
      {&workload->missing, tokens * sizeof(uint32_t)},
      {&groups->rows, capacity * workload->width},
      {&groups->scales, capacity * scale_count(workload) * sizeof(float)},
      {&groups->experts, capacity * sizeof(int32_t)},
      {&groups->counts, workload->grouped * ROUTE_EXPERTS * sizeof(int32_t)},
      {&workload->answers.data, capacity * workload->width * sizeof(uint16_t)},
  };
  workload->scratch_bytes = (answer_rows(workload) + 1) * workload->width * sizeof(uint16_t);
  mfab_status_t status = mfab_memory_alloc(workload->device, MFAB_MEMORY_PINNED, workload->scratch_bytes,
                                           (void **)&workload->scratch);
  for (size_t i = 0; status >= 0 && i < sizeof parts / sizeof *parts; i++)
    if (parts[i].bytes > 0)
      status = route_workload_allocate(workload, parts[i].bytes, parts[i].place);
  return status;
}

static mfab_status_t upload_routing(route_workload_t *workload, uint32_t routing) {
  size_t count = entries(workload);
  mfab_rows_t *rows = &workload->rows[routing];
  *rows = workload->rows[0];
  rows->ids = (const int32_t *)rows->ids + routing * count;
  rows->weights += routing * count;
  int32_t *ids = (int32_t *)workload->scratch;
  float *weights = (float *)(ids + count);
  for (size_t i = 0; i < count; i++) {
    ids[i] = (int32_t)choices_of(workload, routing, workload->rank)[i].id;
    weights[i] = choices_of(workload, routing, workload->rank)[i].weight;
  }
  mfab_status_t status = copy(workload, rows->ids, ids, count * sizeof *ids);
  return status < 0 ? status : copy(workload, rows->weights, weights, count * sizeof *weights);
}

static mfab_status_t upload_data(route_workload_t *workload) {
  size_t width = workload->width;
  size_t scales = scale_count(workload);
  float *scale_values = (float *)(workload->scratch + workload->tokens * width);
  for (uint32_t row = 0; row < workload->tokens; row++) {
    write_row(workload, workload->rank, row, (uint64_t *)(workload->scratch + row * width));
    for (uint32_t i = 0; i < scales; i++)
      scale_values[row * scales + i] = scale_of(workload->rank, row, i);
  }
  mfab_status_t status = copy(workload, workload->rows->data, workload->scratch, workload->tokens * width);
  if (status >= 0)
    status = copy(workload, workload->rows->scales, scale_values, workload->tokens * scales * sizeof(float));
  return status;
}

mfab_status_t route_workload_answer(route_workload_t *workload) {
  size_t width = workload->width;
  workload->generation++;
  for (size_t row = 0; row < answer_rows(workload); row++)
    for (uint32_t key = (uint32_t)mix(workload->generation << 8 | workload->rank, row), i = 0; i < width; i++)
      ((uint16_t *)workload->scratch)[row * width + i] = to_bfloat16(answer_value(key, i));
  return copy(workload, workload->grouped ? workload->answers.data : workload->arrivals.answers,
              workload->scratch, answer_rows(workload) * width * sizeof(uint16_t));
}

mfab_status_t route_workload_make(route_workload_t *workload) {
  workload->rows[0] = (mfab_rows_t){sizeof(mfab_rows_t), workload->tokens, workload->width,
                                    .scale_count = scale_count(workload)};
  workload->groups = (mfab_groups_t){sizeof(mfab_groups_t), .alignment = ROUTE_ALIGNMENT};
  workload->answers =
      (mfab_answers_t){sizeof(mfab_answers_t), NULL, workload->width, {MFAB_DTYPE_BFLOAT, 16, 1}, 0};
  workload->choices = calloc((size_t)ROUTE_ROUTINGS * workload->ranks * entries(workload), sizeof(choice_t));
  if (!workload->choices)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the routings");
  for (uint32_t routing = 0; routing < ROUTE_ROUTINGS; routing++)
    choose(workload, routing);
  mfab_status_t status = allocate(workload);
  for (uint32_t routing = 0; status >= 0 && routing < ROUTE_ROUTINGS; routing++)
    status = upload_routing(workload, routing);
  return status < 0 ? status : upload_data(workload);
}

mfab_status_t route_workload_free(route_workload_t *workload) {
  mfab_status_t status = mfab_memory_free(workload->device, MFAB_MEMORY_PINNED, workload->scratch);
  for (size_t i = 0; i < workload->allocation_count; i++)
    status =
        first_error(status, mfab_memory_free(workload->device, MFAB_MEMORY_DEVICE, workload->allocations[i]));
  free(workload->choices);
  return status;
}

mfab_status_t route_workload_poison(route_workload_t *workload) {
  return mfab_memory_fill(workload->device, workload->sums, 0xff,
                          (size_t)workload->tokens * workload->width * sizeof(uint16_t), workload->stream);
}

/* Where a choice's row, and its answer, lie at its owner. */
static size_t index_of(const route_workload_t *workload, const choice_t *choice, uint32_t sender) {
  return workload->grouped ? choice->position : (size_t)sender * workload->tokens + choice->slot;
}

static mfab_status_t check_rows(route_workload_t *workload, uint32_t routing, uint64_t *wrong) {
  const mfab_arrivals_t *arrivals = &workload->arrivals;
  size_t rows = answer_rows(workload);
  size_t scales = scale_count(workload);
  size_t all_entries = workload->ranks * entries(workload);
  float *scale_values = (float *)(workload->scratch + rows * workload->width);
  float *weights = scale_values + rows * scales;
  uint32_t *experts = (uint32_t *)(weights + all_entries);
  mfab_status_t status =
      copy(workload, workload->scratch, workload->grouped ? workload->groups.rows : arrivals->rows,
           rows * workload->width);
  if (status >= 0)
    status = copy(workload, scale_values, workload->grouped ? workload->groups.scales : arrivals->scales,
                  rows * scales * sizeof(float));
  if (status >= 0)
    status = copy(workload, weights, arrivals->weights, all_entries * sizeof(float));
  if (status >= 0)
    status = copy(workload, experts, arrivals->experts, all_entries * sizeof(int32_t));
  uint32_t first_expert = (workload->rank * ROUTE_EXPERTS + workload->ranks - 1) / workload->ranks;
  for (size_t i = 0; status >= 0 && i < all_entries; i++) {
    const choice_t *choice = choices_of(workload, routing, 0) + i;
    uint32_t sender = (uint32_t)(i / entries(workload));
    uint32_t row = (uint32_t)(i % entries(workload) / ROUTE_TOP_K);
    if (choice->owner != workload->rank)
      continue;
    uint64_t words[MOST_WIDTH / sizeof(uint64_t)];
    size_t index = index_of(workload, choice, sender);
    size_t entry = sender * entries(workload) + (size_t)choice->slot * ROUTE_TOP_K + i % ROUTE_TOP_K;
    write_row(workload, sender, row, words);
    bool right = memcmp(words, workload->scratch + index * workload->width, workload->width) == 0 &&
                 weights[entry] == choice->weight && experts[entry] == choice->id - first_expert;
    for (uint32_t scale = 0; scale < scales; scale++)
      right &= scale_values[index * scales + scale] == scale_of(sender, row, scale);
    *wrong += !right;
  }
  return status;
}

static bool is_sum_right(const route_workload_t *workload, const choice_t *row, const uint16_t *sum) {
  float total[MOST_WIDTH] = {0};
  uint32_t width = workload->width;
  for (uint32_t first = 0; first < ROUTE_TOP_K; first++) {
    if (!row[first].first)
      continue;
    float answer[MOST_WIDTH] = {0};
    for (uint32_t k = first; k < (workload->grouped ? ROUTE_TOP_K : first + 1); k++) {
      uint32_t key = (uint32_t)mix(workload->generation << 8 | row[k].owner,
                                   index_of(workload, &row[k], workload->rank));
      float weight = row[k].owner != row[first].owner ? 0 : workload->grouped ? row[k].weight : 1;
      for (uint32_t i = 0; i < width; i++)
        answer[i] += weight * answer_value(key, i);
    }
    for (uint32_t i = 0; i < width; i++)
      total[i] += rounded(answer[i]);
  }
  uint32_t differences = 0;
  for (uint32_t i = 0; i < width; i++)
    differences += sum[i] != to_bfloat16(total[i]);
  return differences == 0;
}

mfab_status_t route_workload_check(route_workload_t *workload, uint32_t routing, uint64_t *wrong) {
  const uint16_t *sums = (const uint16_t *)workload->scratch;
  const choice_t *choices = choices_of(workload, routing, workload->rank);
  mfab_status_t status =
      copy(workload, sums, workload->sums, (size_t)workload->tokens * workload->width * sizeof *sums);
  for (size_t row = 0; status >= 0 && row < workload->tokens; row++)
    *wrong += !is_sum_right(workload, choices + row * ROUTE_TOP_K, sums + row * workload->width);
  if (status >= 0)
    status = copy(workload, workload->scratch, workload->missing, workload->tokens * sizeof(uint32_t));
  for (size_t row = 0; status >= 0 && row < workload->tokens; row++)
    *wrong += ((const uint32_t *)workload->scratch)[row] != 0;
  return status < 0 ? status : check_rows(workload, routing, wrong);
}
