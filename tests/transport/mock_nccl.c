/* A stand-in for NCCL between processes on simulated GPUs, as strict as NCCL may be.
 *
 * Groups run in order on one thread, which stands for the GPU. A send ends only once its receive is running.
 * Within a group, step d sends to rank + d and receives from rank - d, and a step waits for the one before
 * it. A call returns ncclInProgress, and its state stays with the calling thread until a later call joins it,
 * as in NCCL 2.19 to 2.25. An abort spoils the receives that are under way. A death is never reported, and a
 * broken rule ends the process.
 *
 * MOCK_NCCL_FAULT gives this rank one of these: id, start, hang (at the start), transfer, stall, corrupt. */
#include "tests/transport/simulated_gpus.h"

#include <nccl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum { MOST_RANKS = 16, MOST_TRANSFERS = 4096, QUERIES_IN_PROGRESS = 2, PAUSE_US = 100 };

typedef struct transfer {
  unsigned char *memory;
  uint64_t bytes;
  int peer;
  bool sends;
  bool started;
  bool ready; /* the receiver has said how many bytes it expects */
  uint64_t moved;
} transfer_t;

typedef struct group {
  struct group *next;
  simulated_stream_t *stream;
  size_t count;
  transfer_t transfers[MOST_TRANSFERS];
} group_t;

typedef struct greeting {
  int rank;
  char host[96];
  char bus_id[16];
} greeting_t;

struct ncclComm {
  ncclUniqueId id;
  int ranks;
  greeting_t self;
  bool tries_confined_p2p;
  char fault[16];
  int to[MOST_RANKS]; /* a socket for each direction */
  int from[MOST_RANKS];
  pthread_t gpu;
  bool connected;
  bool aborted;
  ncclResult_t error;
  int queries_left;
  bool *unjoined; /* in the thread that made the last call */
  group_t *first; /* a spent group, whose `next` is the first to run */
  group_t *last;
};

static __thread bool in_group;
static __thread bool unjoined;
static __thread group_t *open_group;
static __thread ncclComm_t open_comm;
static const char *last_error = "";
static int widest_group;

ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration): nccl.h gives no prototype */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */
EXPORTED int mock_nccl_widest_group(void);
EXPORTED bool mock_nccl_holds_this_thread(void);

/* The most peers in one group since the last call. */
int mock_nccl_widest_group(void) {
  return __atomic_exchange_n(&widest_group, 0, __ATOMIC_RELAXED);
}

bool mock_nccl_holds_this_thread(void) {
  return in_group || unjoined;
}

static void require(bool kept, const char *rule) {
  if (kept)
    return;
  (void)fprintf(stderr, "mock NCCL: %s\n", rule);
  abort();
}

static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

static bool has_fault(ncclComm_t comm, const char *fault) {
  return strcmp(comm->fault, fault) == 0;
}

static void fail(ncclComm_t comm, ncclResult_t error, const char *text) {
  STORE(last_error, text);
  STORE(comm->error, error);
}

/* False once the communicator has been aborted. */
static bool rest(ncclComm_t comm) {
  usleep(PAUSE_US);
  return !LOAD(comm->aborted);
}

static struct sockaddr_un address_of(ncclComm_t comm, int rank) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.80s-%d", comm->id.internal, rank);
  return address;
}

static void call_peer(ncclComm_t comm, int peer) {
  struct sockaddr_un address = address_of(comm, peer);
  comm->to[peer] = socket(AF_UNIX, SOCK_STREAM, 0);
  require(comm->to[peer] >= 0, "no socket");
  while (connect(comm->to[peer], (struct sockaddr *)&address, sizeof address) != 0)
    if (!rest(comm))
      return;
  (void)send(comm->to[peer], &comm->self, sizeof comm->self, MSG_NOSIGNAL); /* the peer may have gone */
}

static void answer_peer(ncclComm_t comm, int listener) {
  greeting_t peer;
  while (poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0) != 1)
    if (!rest(comm))
      return;
  int line = accept(listener, NULL, NULL);
  require(recv(line, &peer, sizeof peer, MSG_WAITALL) == sizeof peer, "no greeting");
  comm->from[peer.rank] = line;
  if (strcmp(peer.host, comm->self.host) == 0 && strcmp(peer.bus_id, comm->self.bus_id) == 0)
    fail(comm, ncclInvalidUsage, "Duplicate GPU detected");
}

static void connect_ranks(ncclComm_t comm) {
  struct sockaddr_un address = address_of(comm, comm->self.rank);
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, MOST_RANKS) == 0,
          "an id was used twice for one rank");
  for (int peer = 0; peer < comm->ranks; peer++)
    if (peer != comm->self.rank)
      call_peer(comm, peer);
  for (int others = 1; others < comm->ranks; others++)
    answer_peer(comm, listener);
  close(listener);
  STORE(comm->connected, true);
}

static bool is_over(const transfer_t *transfer) {
  return !transfer || (transfer->ready && transfer->moved == transfer->bytes);
}

/* True if anything moved. */
static bool advance(ncclComm_t comm, transfer_t *transfer) {
  if (is_over(transfer))
    return false;
  int line = transfer->sends ? comm->to[transfer->peer] : comm->from[transfer->peer];
  int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
  if (!transfer->ready) {
    uint64_t expected = transfer->bytes;
    ssize_t said = transfer->sends ? recv(line, &expected, sizeof expected, flags)
                                   : send(line, &expected, sizeof expected, flags);
    transfer->ready = said == sizeof expected;
    require(expected == transfer->bytes, "a send and its receive differ in size");
    return transfer->ready;
  }
  unsigned char *at = transfer->memory + transfer->moved;
  size_t left = transfer->bytes - transfer->moved;
  ssize_t moved = transfer->sends ? send(line, at, left, flags) : recv(line, at, left, flags);
  transfer->moved += moved > 0 ? (uint64_t)moved : 0;
  if (!transfer->sends && is_over(transfer) && has_fault(comm, "corrupt"))
    transfer->memory[transfer->bytes / 2] ^= 1;
  return moved > 0;
}

static transfer_t *take_next(group_t *group, int peer, bool sends) {
  for (transfer_t *transfer = group->transfers; transfer < group->transfers + group->count; transfer++) {
    if (transfer->started || transfer->peer != peer || transfer->sends != sends)
      continue;
    transfer->started = true;
    return transfer;
  }
  return NULL;
}

static void run_step(ncclComm_t comm, transfer_t *out, transfer_t *in) {
  while (!is_over(out) || !is_over(in)) {
    bool stuck = LOAD(comm->error) != ncclSuccess || has_fault(comm, "stall") || LOAD(comm->aborted);
    if (!stuck && advance(comm, out) + advance(comm, in) > 0)
      continue;
    if (LOAD(comm->aborted) || !rest(comm))
      break;
  }
  if (!is_over(in))
    memset(in->memory, 0xee, in->bytes);
}

static void run_group(ncclComm_t comm, group_t *group) {
  if (comm->tries_confined_p2p)
    fail(comm, ncclUnhandledCudaError, "Cuda failure 101 'invalid device ordinal'");
  if (has_fault(comm, "transfer"))
    fail(comm, ncclSystemError, "Connection refused");
  for (size_t left = group->count; left > 0;) {
    for (int step = 1; step < comm->ranks; step++) {
      transfer_t *out = take_next(group, (comm->self.rank + step) % comm->ranks, true);
      transfer_t *in = take_next(group, (comm->self.rank + comm->ranks - step) % comm->ranks, false);
      run_step(comm, out, in);
      left -= (size_t)(out != NULL) + (in != NULL);
    }
  }
  __atomic_add_fetch(&group->stream->done, 1, __ATOMIC_RELEASE);
}

static void *run_gpu(void *context) {
  ncclComm_t comm = context;
  if (has_fault(comm, "start"))
    fail(comm, ncclSystemError, "no socket interface found");
  else if (!has_fault(comm, "hang"))
    connect_ranks(comm);
  for (bool alive = true; alive || LOAD(comm->first->next);) {
    group_t *next = LOAD(comm->first->next);
    if (!next) {
      alive = rest(comm);
      continue;
    }
    free(comm->first);
    comm->first = next;
    run_group(comm, next);
  }
  return NULL;
}

static ncclResult_t leave_in_progress(ncclComm_t comm) {
  unjoined = true;
  comm->unjoined = &unjoined;
  comm->queries_left = QUERIES_IN_PROGRESS;
  return ncclInProgress;
}

static void join(ncclComm_t comm) {
  require(!comm->unjoined || comm->unjoined == &unjoined, "a call is joined by another thread");
  comm->unjoined = NULL;
  unjoined = false;
}

static void ensure_ready(ncclComm_t comm) {
  require(comm->queries_left == 0 && LOAD(comm->connected),
          "a communicator is used while a call is in progress");
  join(comm);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): nccl.h has names of another style */
EXPORTED ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  struct timespec now = {0, 0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail for this clock */
  (void)snprintf(id->internal, sizeof id->internal, "mailfab-mock-nccl-%d-%ld-%ld", getpid(),
                 (long)now.tv_sec, now.tv_nsec);
  STORE(last_error, (const char *)"no socket interface found");
  return strcmp(setting("MOCK_NCCL_FAULT"), "id") == 0 ? ncclInternalError : ncclSuccess;
}

EXPORTED ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int ranks, ncclUniqueId id, int rank,
                                             ncclConfig_t *config) {
  ncclComm_t comm = *made = calloc(1, sizeof *comm);
  require(comm && ranks <= MOST_RANKS && config->blocking == 0 && !unjoined, "a communicator cannot be made");
  *comm = (struct ncclComm){.id = id, .ranks = ranks, .self.rank = rank, .first = calloc(1, sizeof(group_t))};
  comm->last = comm->first;
  comm->tries_confined_p2p = *setting("MOCK_NCCL_CONFINED") && strcmp(setting("NCCL_P2P_DISABLE"), "1") != 0;
  (void)snprintf(comm->self.host, sizeof comm->self.host, "%s", setting("NCCL_HOSTID"));
  (void)snprintf(comm->self.bus_id, sizeof comm->self.bus_id, "%s", setting("MOCK_NCCL_BUS_ID"));
  (void)snprintf(comm->fault, sizeof comm->fault, "%s", setting("MOCK_NCCL_FAULT"));
  require(comm->first && pthread_create(&comm->gpu, NULL, run_gpu, comm) == 0, "no thread");
  return leave_in_progress(comm);
}

EXPORTED ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result) {
  bool connected = LOAD(comm->connected);
  *result = LOAD(comm->error);
  comm->queries_left -= comm->queries_left > 0;
  if (*result == ncclSuccess && (!connected || comm->queries_left > 0))
    *result = ncclInProgress;
  return ncclSuccess;
}

EXPORTED ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  ensure_ready(comm);
  *count = comm->ranks;
  return ncclSuccess;
}

EXPORTED ncclResult_t ncclCommAbort(ncclComm_t comm) {
  join(comm);
  STORE(comm->aborted, true);
  require(pthread_join(comm->gpu, NULL) == 0, "no thread to join");
  for (int peer = 0; peer < comm->ranks; peer++) {
    if (comm->to[peer] > 0)
      close(comm->to[peer]);
    if (comm->from[peer] > 0)
      close(comm->from[peer]);
  }
  free(comm->first);
  free(comm);
  return ncclSuccess;
}

EXPORTED ncclResult_t ncclGroupStart(void) {
  require(!in_group && !unjoined, "a group starts before the last call is joined");
  in_group = true;
  return ncclSuccess;
}

static ncclResult_t add(ncclComm_t comm, transfer_t transfer, void *stream) {
  ensure_ready(comm);
  open_group = open_group ? open_group : calloc(1, sizeof *open_group);
  require(in_group && open_group && open_group->count < MOST_TRANSFERS && transfer.peer >= 0 &&
              transfer.peer < comm->ranks && transfer.peer != comm->self.rank,
          "a transfer is out of place");
  open_comm = comm;
  open_group->stream = stream;
  open_group->transfers[open_group->count++] = transfer;
  return ncclSuccess;
}

EXPORTED ncclResult_t ncclSend(const void *memory, size_t count, ncclDataType_t type, int peer,
                               ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are sent");
  return add(comm, (transfer_t){.memory = (void *)memory, .bytes = count, .peer = peer, .sends = true},
             stream);
}

EXPORTED ncclResult_t ncclRecv(void *memory, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                               cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are received");
  return add(comm, (transfer_t){.memory = memory, .bytes = count, .peer = peer}, stream);
}

EXPORTED ncclResult_t ncclGroupEnd(void) {
  group_t *group = open_group;
  require(in_group, "a group ends on a thread that began none");
  in_group = false;
  open_group = NULL;
  if (!group)
    return ncclSuccess;
  unsigned peers = 0;
  for (size_t i = 0; i < group->count; i++)
    peers |= 1U << group->transfers[i].peer;
  if (__builtin_popcount(peers) > LOAD(widest_group))
    STORE(widest_group, __builtin_popcount(peers));
  __atomic_add_fetch(&group->stream->queued, 1, __ATOMIC_RELEASE);
  group_t *before = open_comm->last;
  open_comm->last = group;
  STORE(before->next, group);
  return leave_in_progress(open_comm);
}

EXPORTED const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled error";
}

EXPORTED const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return LOAD(last_error);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
