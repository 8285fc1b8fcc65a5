/* The rows nccl.bulk and nccl.tiles, against a communicator of the bench's own. */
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

static mfab_status_t connect_raw(link_rig_t *rig, raw_t *raw) {
  ncclUniqueId own = {0};
  ncclUniqueId ids[2];
  mfab_status_t status = rig->rank == 0 ? NCCL(raw, ncclGetUniqueId, &own) : MFAB_OK;
  if (status < 0 || (status = mfab_fabric_allgather(rig->fabric, &own, sizeof own, ids)) < 0)
    return status;
  return NCCL(raw, ncclCommInitRank, &raw->comm, 2, ids[0], rig->rank);
}

static mfab_status_t transfer(link_rig_t *rig, const raw_t *raw, size_t offset, size_t bytes) {
  return rig->rank == 0
             ? NCCL(raw, ncclSend, rig->source + offset, bytes, ncclUint8, 1, raw->comm, rig->stream)
             : NCCL(raw, ncclRecv, rig->sink + offset, bytes, ncclUint8, 0, raw->comm, rig->stream);
}

static mfab_status_t move_whole(link_rig_t *rig, void *context) {
  const link_exchange_t *exchange = context;
  mfab_status_t status = transfer(rig, exchange->rival, 0, exchange->pieces * exchange->piece_bytes);
  return status < 0 ? status : mfab_stream_finish(rig->device, rig->stream);
}

static mfab_status_t move_each_tile(link_rig_t *rig, void *context) {
  const link_exchange_t *exchange = context;
  const raw_t *raw = exchange->rival;
  mfab_status_t status = check(raw, raw->ncclGroupStart(), "ncclGroupStart");
  for (uint32_t i = 0; status >= 0 && i < exchange->pieces; i++)
    status = transfer(rig, raw, i * exchange->pitch, exchange->piece_bytes);
  if (status < 0 || (status = check(raw, raw->ncclGroupEnd(), "ncclGroupEnd")) < 0)
    return status;
  return mfab_stream_finish(rig->device, rig->stream);
}

static mfab_status_t compare(link_rig_t *rig, raw_t *raw, link_contest_t contest, link_exchange_t exchange) {
  mfab_lease_t leases[LINK_MOST_TILES];
  exchange.leases = leases;
  exchange.rival = raw;
  contest.unit = "GB/s";
  contest.amount = (double)(exchange.pieces * exchange.piece_bytes);
  contest.repeats = rig->bench->quick ? 3 : 21;
  contest.ends_everywhere = true;
  contest.ours = link_tensors;
  contest.context = &exchange;
  return link_compare(rig, &contest);
}

mfab_status_t link_nccl_rows(link_rig_t *rig) {
  link_contest_t bulk = {
      .name = "nccl.bulk", .baseline = "one ncclSend and ncclRecv", .theirs.run = move_whole};
  link_contest_t tiles = {.name = "nccl.tiles",
                          .baseline = "an ncclSend and ncclRecv for each tile, in one group",
                          .theirs.run = move_each_tile};
  link_exchange_t small = {.peer = 1, .pieces = LINK_MOST_TILES, .piece_bytes = 12 << 10, .pitch = 16 << 10};
  raw_t raw = {0};
  if (!find_nccl(&raw))
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the NCCL that the fabric loaded is not libnccl.so.2");
  mfab_status_t status = connect_raw(rig, &raw);
  if (status < 0 || (status = compare(rig, &raw, bulk, link_bulk_exchange())) < 0 ||
      (status = compare(rig, &raw, tiles, small)) < 0)
    return status;
  return NCCL(&raw, ncclCommDestroy, raw.comm);
}
