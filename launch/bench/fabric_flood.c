/* Grids that push records from memory, while grids on the other ranks pop and check them. */
#include "launch/bench/fabric.h"
#include "launch/bench/fabric_kernels.h"

enum { BLOCKS_PER_MULTIPROCESSOR = 3, BATCH = 1024, PASSES = 16 };

typedef struct trial {
  fabric_flood_t flood;
  size_t part_bytes; /* of the fixture's source: the records, and then room for each peer's copy */
  uint32_t passes;
  int senders; /* to this rank */
  mfab_lease_t sources[FABRIC_MOST_PEERS];
} trial_t;

static bool sends(const link_fixture_t *fixture, int rank) {
  return rank == 0 || fixture->ranks > 2;
}

static link_pattern_t pattern_of(const link_fixture_t *fixture, int rank) {
  return (link_pattern_t){(uint32_t)rank, fixture->generation, 0};
}

static mfab_status_t prepare(link_fixture_t *fixture, void *context) {
  trial_t *trial = context;
  mfab_status_t status =
      mfab_memory_fill(fixture->device, trial->flood.progress, 0, sizeof(fabric_progress_t), fixture->stream);
  return status < 0
             ? status
             : link_fill(fixture, fixture->source, trial->part_bytes, pattern_of(fixture, fixture->rank));
}

static uint64_t records_due(const trial_t *trial) {
  return (uint64_t)trial->senders * trial->passes * trial->flood.source_records;
}

static mfab_status_t run_flood(link_fixture_t *fixture, void *context) {
  trial_t *trial = context;
  trial->flood.generation = fixture->generation;
  trial->flood.pop_end += records_due(trial);
  mfab_status_t status = fabric_flood(&trial->flood, fixture->stream);
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

/* The kernel has checked each record in itself. The sum shows that each came once. */
static mfab_status_t check_flood(link_fixture_t *fixture, void *context) {
  const trial_t *trial = context;
  fabric_progress_t seen;
  uint64_t squares = 0;
  for (int rank = 0; rank < fixture->ranks; rank++) {
    for (uint64_t i = 0; rank != fixture->rank && sends(fixture, rank) && i < trial->flood.source_records;
         i++) {
      uint64_t first = link_word(pattern_of(fixture, rank), i * LINK_RECORD_WORDS);
      squares += first * first * trial->passes;
    }
  }
  mfab_status_t status =
      mfab_memory_copy(fixture->device, &seen, trial->flood.progress, sizeof seen, fixture->stream);
  if (status >= 0)
    status = mfab_stream_finish(fixture->device, fixture->stream);
  fixture->wrong += status >= 0 && (seen.popped != records_due(trial) || seen.squares != squares);
  return status;
}

static unsigned char *place_at(const trial_t *trial, unsigned char *source, int sender, int receiver) {
  return source + trial->part_bytes * (size_t)(sender < receiver ? sender + 1 : sender);
}

static mfab_status_t run_copies(link_fixture_t *fixture, void *context) {
  const trial_t *trial = context;
  uint32_t peers = (uint32_t)fixture->ranks - 1;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && sends(fixture, fixture->rank) && i < trial->passes * peers; i++) {
    const mfab_item_t *peer = &trial->sources[i % peers].item;
    status =
        mfab_memory_copy(fixture->device, place_at(trial, peer->tensor.data, fixture->rank, peer->origin),
                         fixture->source, trial->part_bytes, fixture->stream);
  }
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

static mfab_status_t check_copies(link_fixture_t *fixture, void *context) {
  const trial_t *trial = context;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < fixture->ranks; rank++)
    if (rank != fixture->rank && sends(fixture, rank))
      status = link_check(fixture, place_at(trial, fixture->source, rank, fixture->rank), trial->part_bytes,
                          pattern_of(fixture, rank));
  return status;
}

/* Each rank lends its source to all, which maps it there. */
static mfab_status_t borrow_sources(link_fixture_t *fixture, trial_t *trial) {
  mfab_item_t item = {
      .tensor = {fixture->source, {MFAB_DTYPE_UINT, 8, 1}, 1, {(int64_t)fixture->source_bytes}, {1}}};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < fixture->ranks; rank++)
    if (rank != fixture->rank)
      status = mfab_fabric_try_send_tensors(fixture->fabric, rank, &item, 1, NULL, &(uint32_t){0},
                                            fixture->stream);
  for (int i = 0; status >= 0 && i < fixture->ranks - 1; i++) {
    status = mfab_fabric_wait_focus(fixture->fabric);
    if (status >= 0)
      status = mfab_ftm_try_pop(mfab_fabric_focus(fixture->fabric), &trial->sources[i], fixture->stream);
  }
  return status;
}

/* The ranks may share a GPU, so together they take no more blocks than it holds at once. */
static mfab_status_t plan(link_fixture_t *fixture, trial_t *trial) {
  uint32_t blocks = (uint32_t)(fixture->info.multiprocessors * BLOCKS_PER_MULTIPROCESSOR / fixture->ranks);
  bool pushes = sends(fixture, fixture->rank);
  trial->part_bytes = fixture->source_bytes / (size_t)fixture->ranks;
  trial->senders = fixture->ranks > 2 ? fixture->ranks - 1 : !pushes;
  trial->passes = fixture->bench->quick ? 1 : PASSES / (fixture->ranks > 2 ? (uint32_t)fixture->ranks : 1);
  uint32_t pushing = trial->senders > 0 ? (blocks + 2) / 3 : blocks;
  trial->flood = (fabric_flood_t){.source = fixture->source,
                                  .source_records = (uint32_t)(trial->part_bytes / LINK_RECORD_BYTES),
                                  .batch = BATCH,
                                  .pop_batch = BATCH,
                                  .pushing_blocks = pushes ? pushing : 0,
                                  .popping_blocks = trial->senders > 0 ? blocks - (pushes ? pushing : 0) : 0,
                                  .timeout_ns = (uint64_t)(fixture->info.timeout_s * 1e9 / 2),
                                  .progress = (fabric_progress_t *)fixture->sink,
                                  .device_wrong = fixture->device_wrong};
  trial->flood.to_push = (uint64_t)trial->passes * trial->flood.source_records;
  mfab_status_t status =
      mfab_pbm_attach(mfab_fabric_outbox(fixture->fabric), MFAB_RING_LAYOUT, &trial->flood.outbox);
  return status < 0 ? status
                    : mfab_subscription_attach(fixture->inbox, MFAB_RING_LAYOUT, &trial->flood.inbox);
}

mfab_status_t fabric_flood_row(link_fixture_t *fixture) {
  trial_t trial = {0};
  int pairs = fixture->ranks > 2 ? fixture->ranks * (fixture->ranks - 1) : 1;
  mfab_status_t status = plan(fixture, &trial);
  if (status >= 0)
    status = borrow_sources(fixture, &trial);
  link_comparison_t comparison = {.name = pairs > 1 ? "fabric.all_to_all" : "fabric.records",
                                  .unit = "M/s",
                                  .amount = (double)trial.flood.to_push * pairs,
                                  .repeats = fixture->bench->quick ? 2 : 11,
                                  .ends_everywhere = true,
                                  .measured = {.prepare = prepare, .run = run_flood, .check = check_flood},
                                  .baseline = "copies into the peers' mapped memory",
                                  .reference = {.prepare = prepare, .run = run_copies, .check = check_copies},
                                  .context = &trial};
  if (status >= 0)
    status = link_compare(fixture, &comparison);
  if (status < 0)
    return status;
  return mfab_ftm_release_bulk(mfab_fabric_focus(fixture->fabric), trial.sources,
                               (uint32_t)fixture->ranks - 1, NULL, fixture->stream);
}
