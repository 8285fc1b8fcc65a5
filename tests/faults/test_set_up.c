/* Fails each allocation and each backend call of set-up in turn. With peers, the last rank has the fault. */
#include "tests/faults/injector.h"
#include "tests/support/harness.h"

#include <mailfab/mpi.h>
#include <mailfab/vision.h>

#include <stdio.h>
#include <stdlib.h>

enum { SLOTS = 4, RECORDS = 64, WINDOW_BYTES = 4096 };

static int rank;
static int ranks = 1;
static mfab_device_t *device;
static mfab_pbm_t *pbm;
static mfab_subscription_t *subscription;
static mfab_pbm_writer_t *writer;
static mfab_ftm_t *ftm;
static mfab_pool_t *pool;
static mfab_vision_t *vision;
static mfab_fabric_t *fabric;
static mfab_rounds_t *rounds;

static mfab_status_t open_device(void) {
  return mfab_device_open(NULL, &device);
}

static mfab_status_t close_device(void) {
  return mfab_device_close(device);
}

static mfab_status_t create_pbm(void) {
  return mfab_pbm_create(test_device, &(mfab_pbm_options_t){sizeof(mfab_pbm_options_t), RECORDS, 0}, &pbm);
}

static mfab_status_t destroy_pbm(void) {
  return mfab_pbm_destroy(pbm);
}

static mfab_status_t subscribe(void) {
  return mfab_pbm_subscribe(pbm, MFAB_DELIVERY_LOSSY, &subscription, test_stream);
}

static mfab_status_t unsubscribe(void) {
  return mfab_pbm_unsubscribe(subscription, test_stream);
}

static mfab_status_t create_writer(void) {
  return mfab_pbm_writer_create(pbm, RECORDS, &writer);
}

static mfab_status_t destroy_writer(void) {
  return mfab_pbm_writer_destroy(writer);
}

static mfab_status_t create_host_ftm(void) {
  mfab_ftm_options_t options = {sizeof options, SLOTS, 2, MFAB_OVERFLOW_DEMOTE, MFAB_PLACEMENT_HOST, pbm, 0};
  return mfab_ftm_create(test_device, &options, &ftm);
}

static mfab_status_t create_gpu_ftm(void) {
  mfab_ftm_options_t options = {sizeof options, SLOTS, 2, MFAB_OVERFLOW_REFUSE, MFAB_PLACEMENT_GPU, NULL, 0};
  return mfab_ftm_create(test_device, &options, &ftm);
}

static mfab_status_t destroy_ftm(void) {
  return mfab_ftm_destroy(ftm);
}

static mfab_status_t create_pool(void) {
  return mfab_pool_create(test_device, WINDOW_BYTES, 2, &pool);
}

static mfab_status_t destroy_pool(void) {
  return mfab_pool_destroy(pool);
}

static mfab_status_t create_vision(void) {
  mfab_vision_options_t options = {
      .size = sizeof options,
      .cameras = (mfab_camera_t[]){{.width = 64, .height = 48}, {.producer = 1, .width = 32, .height = 32}},
      .camera_count = 2,
      .tile = 16};
  return mfab_vision_create(test_device, &options, &vision);
}

static mfab_status_t destroy_vision(void) {
  return mfab_vision_destroy(vision);
}

/* A named link has no fallback to hide a fault. */
static mfab_status_t open_over(mfab_link_kind_t transport) {
  mfab_fabric_options_t options = {.size = sizeof options,
                                   .timeout_s = 20,
                                   .transport = ranks > 1 ? transport : MFAB_LINK_AUTO,
                                   .mailbox_records = RECORDS,
                                   .lane_bytes = WINDOW_BYTES,
                                   .staging_bytes = WINDOW_BYTES,
                                   .focus_capacity = SLOTS};
  return mfab_fabric_open(&options, &fabric);
}

static mfab_status_t open_fabric(void) {
  return open_over(test_backend == MFAB_BACKEND_CPU ? MFAB_LINK_SHM : MFAB_LINK_P2P);
}

static mfab_status_t open_packed_fabric(void) {
  return open_over(MFAB_LINK_MPI);
}

static mfab_status_t close_fabric(void) {
  return mfab_fabric_close(fabric);
}

static mfab_status_t create_fabric_pool(void) {
  return mfab_fabric_create_pool(fabric, WINDOW_BYTES, 2, &pool);
}

static mfab_status_t create_rounds(void) {
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = &(mfab_producer_t){.id = (uint32_t)rank, .tiles = 8},
                                   .producer_count = 1,
                                   .focus = 1,
                                   .observers = 2,
                                   .pin = 2,
                                   .revisit = 64};
  return mfab_rounds_create(fabric, &options, &rounds);
}

typedef struct step {
  mfab_status_t (*make)(void);
  mfab_status_t (*undo)(void); /* NULL when its base does */
} step_t;

typedef enum scope { ALONE = 1, WITH_PEERS = 2, GPU_ONLY = 4 } scope_t;

typedef struct subject {
  const char *name;
  unsigned scope;
  step_t step;
  step_t base; /* what it is made on, without faults */
} subject_t;

static const subject_t subjects[] = {
    {"device", ALONE, .step = {open_device, close_device}},
    {"peripheral mailbox", ALONE, .step = {create_pbm, destroy_pbm}},
    {"subscription", ALONE, {subscribe, unsubscribe}, {create_pbm, destroy_pbm}},
    {"writer", ALONE, {create_writer, destroy_writer}, {create_pbm, destroy_pbm}},
    {"focus mailbox", ALONE, {create_host_ftm, destroy_ftm}, {create_pbm, destroy_pbm}},
    {"focus mailbox on the GPU", ALONE | GPU_ONLY, .step = {create_gpu_ftm, destroy_ftm}},
    {"pool", ALONE, .step = {create_pool, destroy_pool}},
    {"vision", ALONE, .step = {create_vision, destroy_vision}},
    {"fabric", ALONE | WITH_PEERS, .step = {open_fabric, close_fabric}},
    {"fabric over mpi", WITH_PEERS, .step = {open_packed_fabric, close_fabric}},
    {"fabric's pool", ALONE, {create_fabric_pool, NULL}, {open_fabric, close_fabric}},
    {"rounds", ALONE | WITH_PEERS, {create_rounds, NULL}, {open_fabric, close_fabric}},
};

typedef struct trial {
  const subject_t *subject;
  fault_t fault;
  int spared;
  char call[32]; /* the one that failed, or empty */
} trial_t;

/* A rank that fails ends the job, since its peer would wait for it in the next trial. */
static void require(const trial_t *trial, bool condition, const char *what, const char *detail) {
  if (condition)
    return;
  printf("%s, rank %d, fault in call %d (%s): %s: %s\n", trial->subject->name, rank, trial->spared,
         trial->call, what, detail);
  if (ranks > 1 && fflush(stdout) == 0)
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  ck_abort_msg("%s: %s", what, detail);
}

static bool stops_sharing(const trial_t *trial) {
  return strcmp(trial->call, "share") == 0 || strcmp(trial->call, "map") == 0;
}

static void require_error(const trial_t *trial, mfab_status_t status) {
  const char *text = mfab_last_error();
  if (stops_sharing(trial)) {
    require(trial, status == MFAB_ERR_UNAVAILABLE && strstr(text, "between ranks"), "the link is not named",
            text);
    return;
  }
  require(trial, status < 0 && status != MFAB_ERR_TIMEOUT, mfab_status_name(status), text);
  require(trial, strstr(text, trial->fault == FAULT_BACKEND ? "injected" : "memory"),
          "the cause is not named", text);
  require(trial, rank == ranks - 1 || strstr(text, "rank 1"), "the rank is not named", text);
}

/* A fabric that has failed cannot free what MPI may still touch: the buffer of each unfinished message, and
 * once the mpi link has sent a parcel, its windows and its pinned memory. */
static holdings_t left_to_mpi(const holdings_t *change) {
  int64_t links = change->of[MPI_PARCELS] > 0;
  return (holdings_t){{[HOST_BLOCKS] = change->of[MPI_TRANSFERS] + 2 * links,
                       [HOST_BYTES] = INT64_MAX,
                       [DEVICE_BLOCKS] = 2 * links,
                       [DESCRIPTORS] = links}};
}

static void require_nothing_left(const trial_t *trial, const holdings_t *before, bool failed) {
  holdings_t change = injector_holdings();
  for (resource_t resource = 0; resource < RESOURCES; resource++)
    change.of[resource] -= before->of[resource];
  holdings_t most = failed && ranks > 1 ? left_to_mpi(&change) : (holdings_t){0};
  for (resource_t resource = 0; resource <= DESCRIPTORS; resource++)
    require(trial, change.of[resource] >= 0 && change.of[resource] <= most.of[resource],
            "the count has changed", resource_names[resource]);
}

static mfab_status_t make_with_fault(trial_t *trial) {
  const subject_t *subject = trial->subject;
  if (rank == ranks - 1)
    (ranks > 1 && !subject->base.make ? injector_arm_in_group : injector_arm)(trial->fault, trial->spared);
  mfab_fail(MFAB_OK, "no error");
  mfab_status_t status = subject->step.make();
  const char *call = injector_disarm();
  (void)snprintf(trial->call, sizeof trial->call, "%s", call ? call : "");
  ck_assert(ranks == 1 ||
            MPI_Bcast(trial->call, sizeof trial->call, MPI_CHAR, ranks - 1, MPI_COMM_WORLD) == MPI_SUCCESS);
  return status;
}

/* Returns whether the fault came. */
static bool run_trial(trial_t *trial, bool counts) {
  const subject_t *subject = trial->subject;
  holdings_t before = injector_holdings();
  if (subject->base.make)
    assert_ok(subject->base.make());
  /* Or the peer might hear of the fault while it still makes the base. */
  ck_assert(ranks == 1 || MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  mfab_status_t status = make_with_fault(trial);
  /* Only a named p2p or shm link cannot do without shared memory. Messages can always go by MPI. */
  bool falls_back = strcmp(trial->call, "share_rings") == 0 || strcmp(trial->call, "map_rings") == 0;
  bool must_fail =
      *trial->call && !falls_back &&
      (!stops_sharing(trial) ||
       (ranks > 1 && (subject->step.make == open_fabric || subject->step.make == create_rounds)));
  if (!must_fail)
    require(trial, status == MFAB_OK, "it failed", mfab_last_error());
  else if (status >= 0 && rank != ranks - 1) /* the fault came within the last exchange */
    require_error(trial, mfab_fabric_agree(fabric, MFAB_OK));
  else
    require_error(trial, status);

  mfab_status_t undone = status >= 0 && subject->step.undo ? subject->step.undo() : MFAB_OK;
  if (subject->base.undo && subject->base.undo() < 0)
    undone = MFAB_ERR_STATE;
  require(trial, undone == MFAB_OK || (must_fail && subject->scope & WITH_PEERS), "its end failed",
          mfab_last_error());
  if (counts)
    require_nothing_left(trial, &before, must_fail);
  return *trial->call;
}

static int next_call(int call) {
  do
    call++;
  while (injector_is_repeat(call));
  ck_assert(ranks == 1 || MPI_Bcast(&call, 1, MPI_INT, ranks - 1, MPI_COMM_WORLD) == MPI_SUCCESS);
  return call;
}

START_TEST(each_fault_is_an_error_and_leaves_nothing) {
  trial_t trial = {&subjects[_i / FAULTS], _i % FAULTS, INJECTOR_SPARE_ALL, ""};
  run_trial(&trial, false); /* CUDA and MPI keep the descriptors of their first use */
  int faults = 0;
  for (trial.spared = 0; run_trial(&trial, true); trial.spared = next_call(trial.spared))
    faults++;
  if (rank == 0)
    printf("%s: failed %d of %d %s\n", trial.subject->name, faults, trial.spared,
           trial.fault == FAULT_BACKEND ? "backend calls" : "allocations");
  ck_assert_msg(trial.spared > 0 || trial.subject->step.make == subscribe, "no fault was injected");
}
END_TEST

static bool has_peers(void) {
  return getenv("OMPI_COMM_WORLD_SIZE") != NULL;
}

/* The suite owns MPI, because the library does not finalise it after a fabric has failed. */
static void start(void) {
  ck_assert(!has_peers() ||
            (MPI_Init(NULL, NULL) == MPI_SUCCESS && MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS &&
             MPI_Comm_size(MPI_COMM_WORLD, &ranks) == MPI_SUCCESS));
  /* Reading the real machine would take most of each trial. */
  ck_assert_int_eq(setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1), 0);
}

static void stop(void) {
  ck_assert(!has_peers() || MPI_Finalize() == MPI_SUCCESS);
}

Suite *test_suite(void) {
  Suite *suite = suite_create("set-up");
  TCase *tests = tcase_create("set-up");
  tcase_add_unchecked_fixture(tests, start, stop);
  for (int i = 0; i < (int)(sizeof subjects / sizeof *subjects); i++)
    if (subjects[i].scope & (has_peers() ? WITH_PEERS : ALONE) &&
        (test_backend == MFAB_BACKEND_CUDA || !(subjects[i].scope & GPU_ONLY)))
      tcase_add_loop_test(tests, each_fault_is_an_error_and_leaves_nothing, i * FAULTS, (i + 1) * FAULTS);
  suite_add_tcase(suite, tests);
  return suite;
}
