/* The steps on the CPU backend, which are the reference for the kernels. The hosts carry its notes. */
#include "fabric/route/notes.h"

/* Rounds a finite magnitude to the nearest even of a smaller format, and gives its bits there. */
static uint32_t narrow(float magnitude, int mantissa_bits, int exponent_bias) {
  if (magnitude < ldexpf(1, 1 - exponent_bias))
    return (uint32_t)rintf(ldexpf(magnitude, exponent_bias - 1 + mantissa_bits));
  int dropped = 23 - mantissa_bits;
  uint32_t bits = route_bits(magnitude) - ((uint32_t)(127 - exponent_bias) << 23);
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint8_t to_fp8(float value) {
  if (isnan(value))
    return 0x7f;
  return (uint8_t)(route_bits(value) >> 31 << 7 | narrow(fminf(fabsf(value), ROUTE_FP8_MOST), 3, 7));
}

static void write_value(void *values, size_t index, route_type_t type, float value) {
  uint32_t bits = route_bits(value);
  if (type == ROUTE_FLOAT32)
    ((float *)values)[index] = route_canonical(value);
  else if (isnan(value))
    ((uint16_t *)values)[index] = 0x7fff;
  else if (type == ROUTE_BFLOAT16)
    ((uint16_t *)values)[index] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  else
    ((uint16_t *)values)[index] = (uint16_t)(bits >> 31 << 15 | narrow(fminf(fabsf(value), 65536), 10, 15));
}

static void cast_row(const void *row, uint32_t width, uint8_t *cast, float *scales) {
  for (uint32_t start = 0; start < width; start += MFAB_ROUTE_FP8_BLOCK) {
    uint32_t end = (uint32_t)mfab_min(start + MFAB_ROUTE_FP8_BLOCK, width);
    float peak = ROUTE_FP8_LEAST_PEAK;
    for (uint32_t i = start; i < end; i++) {
      float magnitude = fabsf(route_read(row, i, ROUTE_BFLOAT16));
      peak = magnitude > peak ? magnitude : peak;
    }
    scales[start / MFAB_ROUTE_FP8_BLOCK] = peak / ROUTE_FP8_MOST;
    for (uint32_t i = start; i < end; i++)
      cast[i] = to_fp8(route_read(row, i, ROUTE_BFLOAT16) * (ROUTE_FP8_MOST / peak));
  }
}

static void *slot_at(const route_job_t *job, uint32_t peer, route_part_t part, uint32_t slot) {
  return route_share_at(job, peer, part) + slot * route_slot_bytes(job, part);
}

static void *slot_of(const route_job_t *job, uint32_t sender, route_part_t part, uint32_t slot) {
  return route_share_of(job, sender, part) + slot * route_slot_bytes(job, part);
}

static void store_row(const route_job_t *job, uint32_t row, uint32_t peer, uint32_t slot) {
  const mfab_rows_t *rows = &job->rows;
  float *scales = slot_at(job, peer, ROUTE_SCALES, slot);
  int32_t *experts = slot_at(job, peer, ROUTE_EXPERTS, slot);
  float *weights = slot_at(job, peer, ROUTE_WEIGHTS, slot);
  if (job->row_bytes > 0) {
    const unsigned char *data = (const unsigned char *)rows->data + row * rows->pitch;
    if (rows->to_fp8)
      cast_row(data, job->row_bytes, slot_at(job, peer, ROUTE_ROWS, slot), scales);
    else
      memcpy(slot_at(job, peer, ROUTE_ROWS, slot), data, job->row_bytes);
  }
  for (uint32_t i = 0; i < rows->scale_count; i++)
    scales[i] = rows->scales[row * rows->scale_strides[0] + i * rows->scale_strides[1]];
  for (uint32_t k = 0; k < job->top_k; k++) {
    int64_t id = route_id(job, row, k);
    bool owned = route_owner(job, id) == (int)peer;
    experts[k] = owned ? (int32_t)(id - route_first_expert(job, peer)) : -1;
    weights[k] = !owned ? 0 : rows->weights ? rows->weights[(size_t)row * job->top_k + k] : 1;
  }
  *(int32_t *)slot_at(job, peer, ROUTE_ORIGINS, slot) = (int32_t)row;
}

static void send_row(const route_job_t *job, uint32_t row) {
  uint32_t *sent = route_flight(job)->sent;
  uint64_t served = 0;
  for (uint32_t k = 0; k < job->top_k; k++) {
    int64_t id = route_id(job, row, k);
    uint32_t owner = (uint32_t)route_owner(job, id);
    int32_t *place = &job->places[(size_t)row * job->top_k + k];
    *place = ROUTE_NOWHERE;
    if (owner >= MFAB_ROUTE_MAX_RANKS && id != -1)
      route_note_bad_id(job, row, id);
    if (owner >= MFAB_ROUTE_MAX_RANKS)
      continue;
    *place = (int32_t)(owner << ROUTE_OWNER_SHIFT);
    if (job->state->absent >> owner & 1)
      continue;
    if (served >> owner & 1)
      *place |= ROUTE_REPEAT;
    else
      store_row(job, row, owner, sent[owner]++);
    *place |= (int32_t)sent[owner] - 1;
    served |= 1ULL << owner;
  }
}

static mfab_status_t meet(const route_job_t *job, mfab_stream_t stream) {
  (void)stream;
  for (uint32_t peer = 0; peer < job->ranks; peer++) {
    bool absent = job->state->absent >> peer & 1;
    if (job->tells)
      route_tell(job, peer, absent);
    if (job->hears)
      route_hear(job, peer, absent, job->board->incoming[job->flight][job->phase][peer]);
  }
  return MFAB_OK;
}

static mfab_status_t send_rows(const route_job_t *job, mfab_stream_t stream) {
  memset(route_flight(job)->sent, 0, sizeof route_flight(job)->sent);
  for (uint32_t row = 0; row < job->rows.count; row++)
    send_row(job, row);
  return meet(job, stream);
}

static void label(const mfab_groups_t *groups, uint32_t position, int32_t expert, int32_t entry,
                  float weight) {
  if (groups->experts)
    groups->experts[position] = expert;
  if (groups->entries)
    groups->entries[position] = entry;
  if (groups->weights)
    groups->weights[position] = weight;
}

static void place_row(const route_job_t *job, uint32_t sender, uint32_t slot, uint32_t position) {
  const mfab_groups_t *groups = &job->groups;
  const float *scales = slot_of(job, sender, ROUTE_SCALES, slot);
  if (job->row_bytes > 0)
    memcpy((unsigned char *)groups->rows + (size_t)position * job->row_bytes,
           slot_of(job, sender, ROUTE_ROWS, slot), job->row_bytes);
  for (size_t i = 0; groups->scales && i < job->scale_count; i++)
    groups->scales[groups->scales_by_column ? i * groups->capacity + position
                                            : (size_t)position * job->scale_count + i] = scales[i];
}

/* Turns each expert's count into its start. Groups that do not fit are all left empty. */
static void lay_out_groups(const route_job_t *job, uint32_t *next) {
  const mfab_groups_t *groups = &job->groups;
  uint32_t step = groups->alignment;
  uint64_t needed = 0;
  for (uint32_t expert = 0; expert < job->local_experts; expert++)
    needed += (next[expert] + step - 1) / step * step;
  bool fits = needed <= groups->capacity;
  route_flight(job)->overflow = fits ? 0 : (uint32_t)needed;
  uint32_t start = 0;
  for (uint32_t expert = 0; expert <= job->local_experts; expert++) {
    uint32_t count = fits ? next[expert] : 0;
    if (groups->counts && expert < job->local_experts)
      groups->counts[expert] = (int32_t)count;
    if (groups->starts)
      groups->starts[expert] = (int32_t)start;
    next[expert] = start;
    start += (count + step - 1) / step * step;
  }
}

static mfab_status_t group_rows(const route_job_t *job, mfab_stream_t stream) {
  (void)stream;
  const route_flight_t *flight = route_flight(job);
  const int32_t *experts = slot_of(job, 0, ROUTE_EXPERTS, 0);
  const float *weights = slot_of(job, 0, ROUTE_WEIGHTS, 0);
  uint32_t share = job->max_rows * job->top_k;
  uint32_t next[MFAB_ROUTE_MAX_LOCAL_EXPERTS + 1] = {0};
  for (uint32_t sender = 0; sender < job->ranks; sender++)
    for (uint32_t i = 0; i < (uint32_t)flight->counts[sender] * job->top_k; i++)
      if ((uint32_t)experts[sender * share + i] < job->local_experts)
        next[experts[sender * share + i]]++;
  lay_out_groups(job, next);
  for (uint32_t position = 0; position < job->groups.capacity; position++)
    label(&job->groups, position, -1, -1, 0);
  for (uint32_t sender = 0; sender < job->ranks; sender++)
    for (uint32_t i = 0; i < (uint32_t)flight->counts[sender] * job->top_k; i++) {
      uint32_t entry = sender * share + i;
      job->positions[entry] = -1;
      if ((uint32_t)experts[entry] >= job->local_experts || flight->overflow > 0)
        continue;
      uint32_t position = next[experts[entry]]++;
      job->positions[entry] = (int32_t)position;
      label(&job->groups, position, experts[entry], (int32_t)entry, weights[entry]);
      place_row(job, sender, i / job->top_k, position);
    }
  return MFAB_OK;
}

typedef struct terms {
  uint32_t count;
  const void *rows[MFAB_ROUTE_MAX_TOP_K];
  float weights[MFAB_ROUTE_MAX_TOP_K];
} terms_t;

static void add_term(terms_t *terms, const void *row, float weight) {
  terms->rows[terms->count] = row;
  terms->weights[terms->count++] = weight;
}

static void add_up(const route_job_t *job, const terms_t *terms, void *sum) {
  for (uint32_t i = 0; i < job->width; i++) {
    float total = 0;
    for (uint32_t term = 0; term < terms->count; term++)
      total = fmaf(terms->weights[term], route_read(terms->rows[term], i, job->type), total);
    write_value(sum, i, job->type, total);
  }
}

static mfab_status_t answer_rows(const route_job_t *job, mfab_stream_t stream) {
  (void)stream;
  const unsigned char *answers = job->answers;
  for (uint32_t sender = 0; job->width > 0 && sender < job->ranks; sender++)
    for (uint32_t slot = 0; slot < (uint32_t)route_flight(job)->counts[sender]; slot++) {
      size_t row = (size_t)sender * job->max_rows + slot;
      const int32_t *positions = job->positions + row * job->top_k;
      const float *weights = slot_of(job, sender, ROUTE_WEIGHTS, slot);
      terms_t terms = {0};
      if (!job->grouped)
        add_term(&terms, answers + row * job->answer_bytes, 1);
      for (uint32_t k = 0; job->grouped && k < job->top_k; k++)
        if (positions[k] >= 0)
          add_term(&terms, answers + (size_t)positions[k] * job->answer_bytes, weights[k]);
      add_up(job, &terms, slot_of(job, sender, ROUTE_ANSWERS, slot));
    }
  return MFAB_OK;
}

static void sum_row(const route_job_t *job, uint32_t row) {
  terms_t terms = {0};
  uint32_t missing = job->refused ? UINT32_MAX >> (32 - job->top_k) : 0;
  for (uint32_t k = 0; !job->refused && k < job->top_k; k++) {
    int32_t place = job->places[(size_t)row * job->top_k + k];
    uint32_t owner = (uint32_t)place >> ROUTE_OWNER_SHIFT;
    if (place == ROUTE_NOWHERE)
      continue;
    if (!route_flight(job)->answers[owner])
      missing |= 1U << k;
    else if (!(place & ROUTE_REPEAT))
      add_term(&terms, slot_at(job, owner, ROUTE_ANSWERS, place & ROUTE_SLOT_MASK), 1);
  }
  if (job->width > 0)
    add_up(job, &terms, (unsigned char *)job->sums + (size_t)row * job->answer_bytes);
  if (job->missing)
    job->missing[row] = missing;
}

static bool drop_doubtful_answers(const route_job_t *job) {
  bool any = false;
  mfab_fence_total();
  for (uint32_t peer = 0; peer < job->ranks; peer++)
    if (route_flight(job)->answers[peer] && route_was_given_up(job, peer)) {
      route_flight(job)->answers[peer] = 0;
      route_give_up(job, peer);
      any = true;
    }
  return any;
}

static mfab_status_t sum_rows(const route_job_t *job, mfab_stream_t stream) {
  mfab_status_t status = meet(job, stream);
  do
    for (uint32_t row = 0; row < job->rows.count + job->refused; row++)
      sum_row(job, row);
  while (drop_doubtful_answers(job));
  return status;
}

static mfab_status_t load(bool *starts_early) {
  *starts_early = false;
  return MFAB_OK;
}

static mfab_status_t finish(void) {
  return MFAB_OK;
}

const route_steps_t mfab_route_cpu = {send_rows, meet, group_rows, answer_rows, sum_rows, load, finish};
