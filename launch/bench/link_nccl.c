/* The rows nccl.bulk, nccl.tiles and nccl.tiles.packed, against a communicator of the bench's own. */
#include "launch/bench/link.h"

#include <dlfcn.h>
#include <nccl.h>

#define NCCL_CALLS(X)                                                                                        \
  X(ncclGetUniqueId)                                                                                         \
  X(ncclCommInitRank)                                                                                        \
  X(ncclCommDestroy) X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend) X(ncclRecv) X(ncclGetErrorString)
#define MEMBER(name) __typeof__(name) *(name);

typedef struct raw {
  NCCL_CALLS(MEMBER)
  ncclComm_t comm;
} raw_t;

static mfab_status_t check(const raw_t *raw, ncclResult_t result, const char *call) {
  return result == ncclSuccess
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_NCCL, "%s failed: %s", call, raw->ncclGetErrorString(result));
}

#define NCCL(raw, call, ...) check(raw, (raw)->call(__VA_ARGS__), #call)

/* The fabric has loaded NCCL, and has set what it needs in the environment. */
static bool find_nccl(raw_t *raw) {
  void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
  bool complete = library != NULL;
#define FIND(call) complete = complete && (raw->call = dlsym(library, #call));
  NCCL_CALLS(FIND)
  return complete;
}

static mfab_status_t connect_raw(link_fixture_t *fixture, raw_t *raw) {
  ncclUniqueId own = {0};
  ncclUniqueId ids[2];
  mfab_status_t status = fixture->rank == 0 ? NCCL(raw, ncclGetUniqueId, &own) : MFAB_OK;
  if (status < 0 || (status = mfab_fabric_allgather(fixture->fabric, &own, sizeof own, ids)) < 0)
    return status;
  return NCCL(raw, ncclCommInitRank, &raw->comm, 2, ids[0], fixture->rank);
}

static mfab_status_t transfer(link_fixture_t *fixture, const raw_t *raw, size_t offset, size_t bytes) {
  return fixture->rank == 0
             ? NCCL(raw, ncclSend, fixture->source + offset, bytes, ncclUint8, 1, raw->comm, fixture->stream)
             : NCCL(raw, ncclRecv, fixture->sink + offset, bytes, ncclUint8, 0, raw->comm, fixture->stream);
}

static mfab_status_t move_whole(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  mfab_status_t status =
      transfer(fixture, exchange->baseline_state, 0, exchange->pieces * exchange->piece_bytes);
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

static mfab_status_t move_each_tile(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  const raw_t *raw = exchange->baseline_state;
  mfab_status_t status = check(raw, raw->ncclGroupStart(), "ncclGroupStart");
  for (uint32_t i = 0; status >= 0 && i < exchange->pieces; i++)
    status = transfer(fixture, raw, i * exchange->pitch, exchange->piece_bytes);
  if (status < 0 || (status = check(raw, raw->ncclGroupEnd(), "ncclGroupEnd")) < 0)
    return status;
  return mfab_stream_finish(fixture->device, fixture->stream);
}

static mfab_status_t compare(link_fixture_t *fixture, raw_t *raw, link_comparison_t comparison,
                             link_exchange_t exchange) {
  mfab_lease_t leases[LINK_MOST_TILES];
  exchange.leases = leases;
  exchange.baseline_state = raw;
  comparison.unit = "GB/s";
  comparison.amount = (double)(exchange.pieces * exchange.piece_bytes);
  comparison.repeats = fixture->bench->quick ? 3 : 21;
  comparison.ends_everywhere = true;
  comparison.measured = link_tensors;
  comparison.context = &exchange;
  return link_compare(fixture, &comparison);
}

mfab_status_t link_nccl_rows(link_fixture_t *fixture) {
  link_comparison_t bulk = {
      .name = "nccl.bulk", .baseline = "one ncclSend and ncclRecv", .reference.run = move_whole};
  link_comparison_t tiles = {.name = "nccl.tiles",
                             .baseline = "an ncclSend and ncclRecv for each tile, in one group",
                             .reference.run = move_each_tile};
  /* mailfab packs small tiles into one message, so this baseline sends them as one too. */
  link_comparison_t packed = {
      .name = "nccl.tiles.packed", .baseline = bulk.baseline, .reference.run = move_whole};
  link_exchange_t small = {.peer = 1, .pieces = LINK_MOST_TILES, .piece_bytes = 12 << 10, .pitch = 16 << 10};
  raw_t raw = {0};
  if (!find_nccl(&raw))
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the NCCL that the fabric loaded is not libnccl.so.2");
  mfab_status_t status = connect_raw(fixture, &raw);
  if (status >= 0)
    status = compare(fixture, &raw, bulk, link_bulk_exchange());
  if (status >= 0)
    status = compare(fixture, &raw, tiles, small);
  if (status >= 0)
    status = compare(fixture, &raw, packed, small);
  return status < 0 ? status : NCCL(&raw, ncclCommDestroy, raw.comm);
}
