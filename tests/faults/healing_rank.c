/* One rank of a job that heals, for healing.py. It sends records and tensors to every rank that is present,
 * checks all that comes, takes a command from each line of its input, and prints a line of JSON for each
 * event. When it is evicted it opens its fabric again. MAILFAB_TEST_SIMULATED=p2p or nccl gives it a
 * simulated GPU. */
#include "fabric/fabric_state.h"
#include "local/clock.h"
#include "tests/support/harness.h"
#include "tests/transport/simulated_gpus.h"

#include <mailfab/mailfab.h>

#if MAILFAB_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include <dirent.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
  MOST_RANKS = 8,
  MOST_LIVES = 1024,
  BATCH = 64,
  BURST = 11,
  BLOCKS = 24,
  BLOCK_BYTES = 4096,
  STAGING_BYTES = 64 << 10
};
enum { BROADCAST, DIRECT, TENSOR, WAYS };
enum { FIXED_BYTES = 100 << 10, FIXED_VALUE = 0xa5, PAUSE_US = 500, WAKER_PUSHES = 50, MOST_FILES = 256 };

typedef struct record {
  uint64_t life; /* when its sender began to open */
  uint64_t number;
  uint64_t pushed_ns;
  uint32_t rank;
  uint32_t way;
  uint64_t words[12];
} record_t;

/* What has come from one life of a peer. */
typedef struct life {
  uint64_t id;
  uint64_t evicted_ns; /* when this rank heard of that, or 0 */
  uint64_t next[WAYS];
  uint64_t heard[WAYS];
} life_t;

typedef struct peer {
  life_t *newest;
  uint64_t numbers[WAYS];
  uint64_t sent[WAYS]; /* since it joined */
  bool holds;          /* its last tensor is kept until its next comes */
  mfab_lease_t lease;
} peer_t;

static struct {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_stream_t stream;
  mfab_subscription_t *inbox;
  mfab_pool_t *pool;
  void *fixed;
  int rank;
  uint64_t life;
  peer_t peers[MOST_RANKS];
  life_t lives[MOST_LIVES];
  size_t life_count;
  uint64_t lost_tensors;
  bool is_quiet;
  bool is_deaf;
  pthread_t pusher;
  bool stops;      /* this and the next are shared with the pusher */
  uint64_t pushes; /* that it has tried */
} own;

static FILE *events;

#define PRINT(...) REQUIRE(fprintf(events, __VA_ARGS__) >= 0)
#define REQUIRE(holds) require(holds, #holds, __LINE__)

static void require(bool holds, const char *text, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "rank %d, line %d: %s does not hold; the last error is: %s\n", own.rank, line, text,
                mfab_last_error());
  _exit(EXIT_FAILURE);
}

static record_t make_record(uint32_t way, uint64_t number) {
  record_t record = {own.life, number, mfab_clock_ns(), (uint32_t)own.rank, way, {0}};
  for (size_t i = 0; i < sizeof record.words / sizeof *record.words; i++)
    record.words[i] = (record.life ^ record.pushed_ns) * (number + i + 1);
  return record;
}

/* Broadcasts come from a thread, so that they go on while links are made, and after an eviction. */
static void *push_broadcasts(void *unused) {
  mfab_stream_t stream = NULL;
  REQUIRE(mfab_stream_create(own.device, MFAB_STREAM_PERIPHERAL, &stream) == MFAB_OK);
  for (uint64_t number = 0; !__atomic_load_n(&own.stops, __ATOMIC_ACQUIRE); usleep(PAUSE_US)) {
    record_t records[BURST];
    uint64_t pushed = 0;
    for (uint64_t i = 0; i < BURST; i++)
      records[i] = make_record(BROADCAST, number + i);
    REQUIRE(mfab_pbm_try_push_bulk(mfab_fabric_outbox(own.fabric), records, sizeof *records, BURST, &pushed,
                                   stream) >= 0);
    number += pushed;
    __atomic_add_fetch(&own.pushes, 1, __ATOMIC_RELAXED);
  }
  REQUIRE(mfab_stream_destroy(own.device, stream) == MFAB_OK);
  return unused;
}

static void stop_pusher(void) {
  if (!__atomic_exchange_n(&own.stops, true, __ATOMIC_ACQ_REL))
    REQUIRE(pthread_join(own.pusher, NULL) == 0);
}

/* From its first on, every record and tensor of a life must come, once and in order. */
static const life_t *count(int rank, uint64_t id, int way, uint64_t number) {
  life_t *life = own.lives;
  while (life < own.lives + own.life_count && life->id != id)
    life++;
  REQUIRE(life < own.lives + MOST_LIVES);
  if (life == own.lives + own.life_count)
    own.lives[own.life_count++] = (life_t){.id = id};
  if (!own.peers[rank].newest || own.peers[rank].newest->id < id)
    own.peers[rank].newest = life;
  REQUIRE(life->heard[way] == 0 || number == life->next[way]);
  life->next[way] = number + 1;
  life->heard[way]++;
  return life;
}

static uint64_t pop_records(void) {
  record_t records[BATCH];
  uint64_t popped = 0;
  REQUIRE(mfab_pbm_try_pop_bulk(own.inbox, records, BATCH, &popped, own.stream) >= 0);
  for (const record_t *record = records; record < records + popped; record++) {
    REQUIRE(record->rank < MOST_RANKS && record->way <= DIRECT);
    for (size_t i = 0; i < sizeof record->words / sizeof *record->words; i++)
      REQUIRE(record->words[i] == (record->life ^ record->pushed_ns) * (record->number + i + 1));
    const life_t *life = count((int)record->rank, record->life, (int)record->way, record->number);
    REQUIRE(life->evicted_ns == 0 || record->pushed_ns < life->evicted_ns);
  }
  return popped;
}

static int value_of(uint64_t number) {
  return number % 4 == 0 ? (int)(number / 4 % 251) : FIXED_VALUE;
}

/* A rank that was evicted may read what its lender has used again. It must then be told so. */
static void release(peer_t *peer) {
  static unsigned char bytes[FIXED_BYTES];
  if (!peer->holds)
    return;
  const mfab_item_t *item = &peer->lease.item;
  size_t length = (size_t)item->tensor.shape[0];
  REQUIRE(mfab_memory_copy(own.device, bytes, item->tensor.data, length, own.stream) >= 0);
  REQUIRE(mfab_stream_finish(own.device, own.stream) == MFAB_OK);
  bool intact = bytes[0] == value_of(item->tag) && memcmp(bytes, bytes + 1, length - 1) == 0;
  mfab_deadline_t deadline = mfab_deadline_after(10);
  while (!intact && mfab_progress(own.fabric) != MFAB_ERR_EVICTED)
    REQUIRE(mfab_deadline_pause(&deadline));
  mfab_status_t status =
      mfab_ftm_release(mfab_fabric_focus(own.fabric), &peer->lease, MFAB_NO_INSIGHT, own.stream);
  REQUIRE(status == MFAB_LOST || (status == MFAB_OK && intact));
  peer->holds = false;
}

static mfab_member_info_t member(int rank) {
  mfab_member_info_t info = {.size = sizeof info};
  REQUIRE(mfab_fabric_get_member(own.fabric, rank, &info) == MFAB_OK);
  return info;
}

static uint64_t pop(void) {
  uint64_t moved = pop_records();
  for (mfab_lease_t lease; mfab_ftm_try_pop(mfab_fabric_focus(own.fabric), &lease, own.stream) == MFAB_OK;
       moved++) {
    peer_t *peer = &own.peers[lease.item.origin];
    release(peer);
    peer->lease = lease;
    peer->holds = true;
    count(lease.item.origin, lease.item.label, TENSOR, lease.item.tag);
  }
  for (int rank = 0; rank < mfab_fabric_ranks(own.fabric); rank++)
    if (own.is_quiet || member(rank).leaving)
      release(&own.peers[rank]);
  return moved;
}

static void note_ending(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)context;
  (void)item;
  (void)insight;
  own.lost_tensors += outcome == MFAB_OUTCOME_LOST;
}

/* In turn: lent from a pool; copied into the window; into a staging block; and lent unregistered, or else
 * copied into a receive buffer. */
static mfab_status_t send_tensor(int rank, uint32_t *sent) {
  static const int64_t lengths[] = {BLOCK_BYTES, 1000, STAGING_BYTES - 1024, FIXED_BYTES};
  uint64_t number = own.peers[rank].numbers[TENSOR];
  mfab_owner_t owner = {note_ending, NULL};
  mfab_item_t item = {.tensor = {own.fixed, {MFAB_DTYPE_UINT, 8, 1}, 1, {lengths[number % 4]}, {1}},
                      .tag = number,
                      .label = own.life};
  if (number % 4 != 0)
    return mfab_fabric_try_send_tensors(own.fabric, rank, &item, 1, number % 8 == 3 ? &owner : NULL, sent,
                                        own.stream);
  if (mfab_pool_try_acquire(own.pool, &item.tensor.data, own.stream) != MFAB_OK)
    return MFAB_OK;
  REQUIRE(mfab_memory_fill(own.device, item.tensor.data, value_of(number), BLOCK_BYTES, own.stream) >= 0);
  mfab_status_t status = mfab_fabric_try_send_tensors(own.fabric, rank, &item, 1, &owner, sent, own.stream);
  REQUIRE(mfab_pool_release(own.pool, item.tensor.data, own.stream) == MFAB_OK);
  return status;
}

static void send_to(int rank) {
  peer_t *peer = &own.peers[rank];
  record_t record = make_record(DIRECT, peer->numbers[DIRECT]);
  uint64_t records = 0;
  uint32_t tensors = 0;
  mfab_status_t status = send_tensor(rank, &tensors);
  if (tensors > 0) { /* so the tensors' credits keep a slow link from filling with single records */
    status = mfab_fabric_try_send_records(own.fabric, rank, &record, 1, &records, own.stream);
    REQUIRE(mfab_stream_finish(own.device, own.stream) == MFAB_OK);
  }
  REQUIRE(status >= 0 || status == MFAB_ERR_PEER || status == MFAB_ERR_EVICTED);
  peer->numbers[DIRECT] += records;
  peer->sent[DIRECT] += records;
  peer->numbers[TENSOR] += tensors;
  peer->sent[TENSOR] += tensors;
}

static void print_changes(void) {
  static const char *const kinds[] = {"died", "evicted", "leaving", "left", "joined", "waiting", "admitted"};
  mfab_member_change_t change = {.size = sizeof change};
  while (mfab_fabric_next_change(own.fabric, &change) == MFAB_OK) {
    peer_t *peer = &own.peers[change.rank];
    if (change.kind == MFAB_RANK_EVICTED && peer->newest && mfab_fabric_is_lost(own.fabric, change.rank))
      peer->newest->evicted_ns = mfab_clock_ns();
    if (change.kind == MFAB_RANK_JOINED)
      peer->sent[DIRECT] = peer->sent[TENSOR] = 0;
    PRINT("{\"event\": \"%s\", \"rank\": %d, \"epoch\": %u}\n", kinds[change.kind], change.rank,
          change.epoch);
  }
}

static void print_usage(void) {
  size_t spare = 0;
  size_t total = 0;
  char pages[64] = "";
  int files = 0;
  FILE *memory = fopen("/proc/self/statm", "re");
  REQUIRE(memory && fgets(pages, sizeof pages, memory) && fclose(memory) == 0);
  DIR *open_files = opendir("/proc/self/fd");
  while (open_files && readdir(open_files))
    files++;
  REQUIRE(open_files && closedir(open_files) == 0);
#if MAILFAB_HAS_CUDA
  mfab_device_info_t device = {.size = sizeof device};
  REQUIRE(mfab_device_get_info(own.device, &device) == MFAB_OK);
  if (device.backend == MFAB_BACKEND_CUDA && simulated_machine == MACHINE_NONE)
    REQUIRE(cudaSetDevice(device.ordinal) == cudaSuccess && cudaMemGetInfo(&spare, &total) == cudaSuccess);
#endif
  PRINT("\"mapped_bytes\": %ld, \"files\": %d, \"gpu_bytes\": %zu", strtol(pages, NULL, 10) * getpagesize(),
        files, total - spare);
}

static void print_counts(const char *event) {
  PRINT("{\"event\": \"%s\", \"life\": %lu, \"lost\": %lu, \"peers\": [", event, own.life, own.lost_tensors);
  for (int rank = 0; rank < mfab_fabric_ranks(own.fabric); rank++) {
    const peer_t *peer = &own.peers[rank];
    life_t life = peer->newest ? *peer->newest : (life_t){0};
    mfab_link_info_t link = {.size = sizeof link};
    REQUIRE(mfab_fabric_get_link_info(own.fabric, own.rank, rank, &link) == MFAB_OK);
    PRINT("%s{\"state\": %d, \"silent\": %f, \"link\": \"%s\", \"life\": %lu, \"heard\": [%lu, %lu, %lu], "
          "\"sent\": [%lu, %lu]}",
          rank ? ", " : "", member(rank).state, member(rank).silent_s, mfab_link_name(link.kind), life.id,
          life.heard[BROADCAST], life.heard[DIRECT], life.heard[TENSOR], peer->sent[DIRECT],
          peer->sent[TENSOR]);
  }
  PRINT("], ");
  print_usage();
  PRINT("}\n");
}

/* As a firewall would that has forgotten them. */
static void reset_connections(void) {
  for (int file = STDERR_FILENO + 1; file < MOST_FILES; file++) {
    struct sockaddr_in far = {0};
    if (getpeername(file, (struct sockaddr *)&far, &(socklen_t){sizeof far}) == 0 &&
        far.sin_family == AF_INET)
      (void)shutdown(file, SHUT_RDWR); /* it may have closed meanwhile */
  }
}

static void tamper_with_open(mfab_device_t *device) {
  static bool has_reset;
  (void)device;
  if (getenv("MAILFAB_TEST_RESET_IN_OPEN") && !has_reset)
    reset_connections();
  has_reset = true;
}

static void open_fabric(void) {
  mfab_fabric_options_t options = {
      .size = sizeof options, .mailbox_records = 256, .lane_bytes = 32 << 10, .focus_capacity = 12};
  memset(&own, 0, sizeof own);
  own.life = mfab_clock_ns();
  own.rank = mfab_launcher_rank();
  options.staging_bytes = getenv("MAILFAB_STAGING_BYTES") ? 0 : STAGING_BYTES;
  if (mfab_fabric_open_on(NULL, &options, tamper_with_open, &own.fabric) < 0) {
    PRINT("{\"event\": \"refused\", \"why\": \"%s\"}\n", mfab_last_error());
    exit(EXIT_SUCCESS); /* NOLINT(concurrency-mt-unsafe): there is no other thread */
  }
  own.device = mfab_fabric_device(own.fabric);
  const char *deadline = getenv("MAILFAB_EVICT");
  REQUIRE(mfab_fabric_heals(own.fabric) == (deadline && strcmp(deadline, "0") != 0));
  REQUIRE(mfab_stream_create(own.device, MFAB_STREAM_FOCUS, &own.stream) == MFAB_OK);
  mfab_status_t status = MFAB_ERR_STATE;
  while (status == MFAB_ERR_STATE)
    status =
        mfab_pbm_subscribe(mfab_fabric_inbox(own.fabric), MFAB_DELIVERY_RELIABLE, &own.inbox, own.stream);
  REQUIRE(status == MFAB_OK);
  status = mfab_fabric_create_pool(own.fabric, BLOCK_BYTES, BLOCKS, &own.pool);
  REQUIRE(status == MFAB_OK || status == MFAB_ERR_EVICTED);
  REQUIRE(mfab_memory_alloc(own.device, MFAB_MEMORY_DEVICE, FIXED_BYTES, &own.fixed) == MFAB_OK);
  REQUIRE(mfab_memory_fill(own.device, own.fixed, FIXED_VALUE, FIXED_BYTES, own.stream) >= 0);
  REQUIRE(pthread_create(&own.pusher, NULL, push_broadcasts, NULL) == 0);
  PRINT("{\"event\": \"open\", \"life\": %lu, \"ns\": %lu, \"guest\": %d}\n", own.life, mfab_clock_ns(),
        member(own.rank).state == MFAB_MEMBER_GUEST);
}

static mfab_status_t close_fabric(void) {
  mfab_hold_t *hold = NULL;
  stop_pusher();
  for (int rank = 0; rank < MOST_RANKS; rank++)
    release(&own.peers[rank]);
  REQUIRE(mfab_stream_finish(own.device, own.stream) == MFAB_OK);
  REQUIRE(mfab_stream_destroy(own.device, own.stream) == MFAB_OK);
  REQUIRE(mfab_memory_hold(own.device, own.fixed, &hold) == MFAB_OK); /* until its tensors have returned */
  REQUIRE(mfab_memory_free(own.device, MFAB_MEMORY_DEVICE, own.fixed) == MFAB_OK);
  mfab_status_t status = mfab_fabric_close(own.fabric);
  REQUIRE(mfab_memory_let_go(hold) == MFAB_OK);
  return status;
}

static void finish(void) {
  REQUIRE(close_fabric() == MFAB_OK);
  PRINT("{\"event\": \"closed\", \"lost\": %lu}\n", own.lost_tensors);
  exit(EXIT_SUCCESS); /* NOLINT(concurrency-mt-unsafe): the other thread has ended */
}

static void leave(void) {
  mfab_status_t status = MFAB_QUEUED;
  stop_pusher();
  own.is_quiet = true;
  while (status == MFAB_QUEUED) {
    status = mfab_fabric_try_withdraw(own.fabric);
    pop();
  }
  REQUIRE(status == MFAB_OK);
  while (pop() >= BATCH)
    continue;
  print_counts("withdrawn");
  finish();
}

static void gather(void) {
  int32_t all[MOST_RANKS] = {0};
  mfab_status_t status = mfab_fabric_allgather(own.fabric, &(int32_t){own.rank + 1}, sizeof *all, all);
  PRINT("{\"event\": \"gathered\", \"status\": %d, \"all\": [", status);
  for (int rank = 0; rank < mfab_fabric_ranks(own.fabric); rank++)
    PRINT("%s%d", rank ? ", " : "", all[rank]);
  PRINT("]}\n");
}

/* A command is one letter. */
static void obey(void) {
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  char command = 0;
  if (poll(&input, 1, 0) != 1)
    return;
  REQUIRE(read(STDIN_FILENO, &command, 1) == 1);
  if (command == 'n')
    print_counts("counts");
  if (command == 'a')
    PRINT("{\"event\": \"admit\", \"status\": %d}\n", mfab_fabric_admit(own.fabric));
  if (command == 'g')
    gather();
  if (command == 'd') /* it stops popping, or starts again */
    own.is_deaf = !own.is_deaf;
  if (command == 'x')
    (void)mfab_fabric_abort(own.fabric,
                            mfab_fail(MFAB_ERR_STATE, "it was told to")); /* the loop meets the error */
  if (command == 'r')
    reset_connections();
  if (command == 'w' && raise(SIGSTOP) == 0) /* as a writer that is stopped just before it asks */
    PRINT("{\"event\": \"confirmed\", \"is_member\": %d}\n",
          mfab_fabric_confirm_membership(own.fabric) == MFAB_OK);
  if (command == 'l')
    leave();
  own.is_quiet |= command == 'q';
  if (command == 'c')
    finish();
}

static mfab_status_t run(void) {
  for (;; usleep(PAUSE_US)) {
    mfab_status_t status = mfab_progress(own.fabric);
    print_changes();
    if (status < 0)
      return status;
    for (int rank = 0; !own.is_quiet && rank < mfab_fabric_ranks(own.fabric); rank++)
      if (rank != own.rank && !mfab_fabric_is_lost(own.fabric, rank))
        send_to(rank);
    while (!own.is_deaf && pop() >= BATCH)
      continue;
    obey();
  }
}

START_TEST(a_rank_takes_part_until_it_is_told_to_stop) {
  const char *link = getenv("MAILFAB_TEST_SIMULATED");
  REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
  /* Check has used stdout already, and a stream in use cannot be made to flush each line. */
  events = fdopen(STDOUT_FILENO, "w");
  REQUIRE(fflush(stdout) == 0 && events && setvbuf(events, NULL, _IOLBF, 0) == 0);
  if (link && *link)
    simulated_machine = strcmp(link, "p2p") == 0 ? MACHINE_PEERS : MACHINE_NO_PEER_ACCESS;
  for (;;) {
    open_fabric();
    mfab_status_t status = run();
    PRINT("{\"event\": \"%s\", \"ns\": %lu, \"why\": \"%s\"}\n",
          status == MFAB_ERR_EVICTED ? "out" : "failed", mfab_clock_ns(), mfab_last_error());
    for (uint64_t until = __atomic_load_n(&own.pushes, __ATOMIC_RELAXED) + WAKER_PUSHES;
         __atomic_load_n(&own.pushes, __ATOMIC_RELAXED) < until;) /* none of these may be believed */
      usleep(PAUSE_US);
    REQUIRE(close_fabric() == status);
    if (status != MFAB_ERR_EVICTED)
      return;
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("healing rank");
  TCase *life = tcase_create("life");
  tcase_add_test(life, a_rank_takes_part_until_it_is_told_to_stop);
  suite_add_tcase(suite, life);
  return suite;
}
