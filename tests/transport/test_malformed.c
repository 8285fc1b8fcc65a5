/* Rank 1 sends what no sound rank would. Rank 0 must stop with an error that names it. */
#include "fabric/fabric_state.h"
#include "tests/transport/job.h"
#include "transport/group/group_state.h"
#include "transport/links/mesh.h"
#include "transport/records/wire.h"
#include "transport/tensors/regions.h"
#include "transport/tensors/wire.h"

#include <math.h>
#include <stdlib.h>

/* Null without LeakSanitizer. */
void __lsan_disable(void) __attribute__((weak));

enum {
  CREDITS = 2,
  LANE_BYTES = 1024,
  STAGING_BYTES = 4096,
  TENSORS_AT = MFAB_PROOF_BYTES,
  RECORDS_AT = TENSORS_AT + STAGING_BYTES
};

typedef struct tensors {
  mfab_range_t parcel;
  uint32_t piecewise;
  uint32_t in_block;
  mfab_wire_tensor_t list[CREDITS + 1];
} tensors_t;

typedef struct forgery {
  const char *complaint;
  mfab_message_kind_t kind;
  size_t bytes;
  union {
    mfab_wire_records_t records;
    mfab_wire_region_t region;
    mfab_wire_return_t back;
    tensors_t tensors;
    uint32_t words[4];
  } body;
} forgery_t;

#define RECORDS(...)                                                                                         \
  MFAB_MESSAGE_RECORDS, sizeof(mfab_wire_records_t), {                                                       \
    .records = { __VA_ARGS__ }                                                                               \
  }
#define REGION(...)                                                                                          \
  MFAB_MESSAGE_REGION, sizeof(mfab_wire_region_t), {                                                         \
    .region = { __VA_ARGS__ }                                                                                \
  }
#define RETURN(...)                                                                                          \
  MFAB_MESSAGE_RETURNS, sizeof(mfab_wire_return_t), {                                                        \
    .back = { __VA_ARGS__ }                                                                                  \
  }
#define TENSOR(...)                                                                                          \
  MFAB_MESSAGE_TENSORS, offsetof(tensors_t, list[1]), {                                                      \
    .tensors = { {TENSORS_AT, 256}, 0, 0, {{__VA_ARGS__}} }                                                  \
  }
#define BYTES(count, stride) .item.tensor = {NULL, {MFAB_DTYPE_UINT, 8, 1}, 1, {count}, {stride}}

static const forgery_t forgeries[] = {
    {"do not fit the lane", MFAB_MESSAGE_RECORDS, 3, {.records = {.answered = 0}}},
    {"do not fit the lane", RECORDS(.answered = 1)},
    {"do not fit the lane", RECORDS(.parcel = {RECORDS_AT, 100})},
    {"outside its window", RECORDS(.parcel = {RECORDS_AT, LANE_BYTES + 128})},
    {"outside its window", RECORDS(.parcel = {RECORDS_AT + 4, 128})},
    {"outside its window", RECORDS(.parcel = {UINT64_MAX - 127, 256})},
    {"do not fit together", MFAB_MESSAGE_PIECE, 8, {.words = {8}}},
    {"do not fit together", MFAB_MESSAGE_PIECE, 16, {.words = {7}}},
    {"do not fit together", MFAB_MESSAGE_PIECE, 16, {.words = {16, 8}}},
    {"do not fit together", MFAB_MESSAGE_PIECE, 16, {.words = {UINT32_MAX}}},
    {"another piece", MFAB_MESSAGE_PIECE, 16, {.words = {8, 0, MFAB_MESSAGE_PIECE << 24}}},
    {"no header", MFAB_MESSAGE_PIECE, 12, {.words = {4}}},
    {"cut short", MFAB_MESSAGE_GATHER, 8, {.words = {0}}},
    {"cannot have", MFAB_MESSAGE_RING, 0, {.words = {0}}},
    {"out of turn",
     MFAB_MESSAGE_STAGING_REQUEST,
     sizeof(mfab_wire_request_t),
     {.words = {MFAB_REQUEST_GIVE_BACK}}},
    {"not asked for", MFAB_MESSAGE_STAGING_GRANT, sizeof(mfab_wire_grant_t), {.words = {MFAB_GRANT_BLOCK}}},
    {"out of range",
     MFAB_MESSAGE_STAGING_GRANT,
     sizeof(mfab_wire_grant_t),
     {.words = {MFAB_GRANT_RECEIPT, 1}}},
    {"outside its window",
     MFAB_MESSAGE_TENSORS,
     offsetof(tensors_t, list[1]),
     {.tensors = {.parcel = {0, 256}, .in_block = 1}}},
    {"out of range", REGION(.region = MFAB_MAX_REGIONS)},
    {"out of range", REGION(.word = MFAB_REGION_UNMAPPED + 1)},
    {"outside its allocation", REGION(.bytes = 2, .share = {.offset = UINT64_MAX, .allocation_bytes = 4096})},
    {"not mapped", REGION(.word = MFAB_REGION_RETIRE)},
    {"not offered", REGION(.word = MFAB_REGION_MAPPED)},
    {"cut short", MFAB_MESSAGE_RETURNS, 7, {.back = {.id = 0}}},
    {"does not hold", RETURN(.id = 0)},
    {"does not hold", RETURN(.id = UINT64_MAX)},
    {"cut short", MFAB_MESSAGE_TENSORS, offsetof(tensors_t, list) + 8, {.back = {.id = 0}}},
    {"credit", MFAB_MESSAGE_TENSORS, sizeof(tensors_t), {.back = {.id = 0}}},
    {"outside its window",
     MFAB_MESSAGE_TENSORS,
     offsetof(tensors_t, list[1]),
     {.tensors = {.parcel = {0, 256}, .piecewise = 1}}},
    {"no region", TENSOR(BYTES(1, 1), .region = MFAB_IN_PLACE)},
    {"no region", TENSOR(BYTES(1, 1), .region = 3)},
    {"no region", TENSOR(BYTES(1, 1), .region = MFAB_IN_PARCEL, .offset = 257)},
    {"leaves its region", TENSOR(BYTES(257, 1), .region = MFAB_IN_PARCEL)},
    {"leaves its region", TENSOR(BYTES(2, -1), .region = MFAB_IN_PARCEL)},
    {"overflow", TENSOR(BYTES(3, INT64_MAX), .region = MFAB_IN_PARCEL)},
    {"dimensions", TENSOR(.item.tensor.ndim = 9, .region = MFAB_IN_PARCEL)},
    {"NaN", TENSOR(BYTES(1, 1), .item.score = NAN, .region = MFAB_IN_PARCEL)},
};

static const struct {
  const char *complaint;
  int bytes;
  mfab_wire_header_t header;
} headers[] = {
    {"no header", 3, {MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, 0, 0}},
    {"no header", 8, {0, MFAB_WIRE_VERSION, 0, 0}},
    {"wire version", 8, {MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION + 1, 0, 0}},
    {"unknown", 8, {MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, MFAB_MESSAGE_KINDS, 0}},
    {"unknown", 8, {MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, 0, 1}},
};

static void open_small(mfab_link_kind_t transport) {
  job_open((mfab_fabric_options_t){.transport = transport,
                                   .mailbox_records = 8,
                                   .lane_bytes = LANE_BYTES,
                                   .staging_bytes = STAGING_BYTES,
                                   .focus_capacity = CREDITS});
  /* Rank 0 may hear the forgery within a barrier of the fabric's own. */
  ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
}

static void expect_complaint(const char *complaint) {
  job_await_failure(5);
  assert_error(mfab_progress(job.fabric), MFAB_ERR_PEER,
               job.rank == 0 ? "rank 1 s" : "rank 0 failed: rank 1 s");
  assert_error(job_try_close(), MFAB_ERR_PEER, complaint);
}

START_TEST(a_malformed_body_is_an_error_that_names_its_sender) {
  open_small(forgeries[_i].kind == MFAB_MESSAGE_RECORDS ? MFAB_LINK_MPI : MFAB_LINK_SHM);
  if (job.rank == 1)
    assert_ok(
        mfab_group_send(job.fabric->group, 0, forgeries[_i].kind, &forgeries[_i].body, forgeries[_i].bytes));
  expect_complaint(forgeries[_i].complaint);
}
END_TEST

START_TEST(a_malformed_header_is_an_error_that_names_its_sender) {
  open_small(MFAB_LINK_SHM);
  if (job.rank == 1)
    ck_assert_int_eq(MPI_Send(&headers[_i].header, headers[_i].bytes, MPI_BYTE, 0, MFAB_LOAD_MESSAGE,
                              job.fabric->group->comm),
                     MPI_SUCCESS);
  expect_complaint(headers[_i].complaint);
}
END_TEST

static const struct {
  const char *complaint;
  uint64_t length;
  uint64_t written;
} frames[] = {
    {"more than its ring holds", 8, 1 << 20},
    {"more than its ring holds", 8, 12},
    {"more than its ring holds", 8, UINT64_MAX - 7},
    {"too long", UINT64_MAX, 8},
    {"too long", 1ULL << 31, 8},
    {"no header", 0, 8},
};

START_TEST(a_malformed_ring_is_an_error_that_names_its_writer) {
  open_small(MFAB_LINK_SHM);
  if (job.rank == 1) {
    const mfab_ring_end_t *writer = &job.fabric->group->members[0].writer;
    memcpy(writer->ring->bytes + writer->position % writer->capacity, &frames[_i].length, sizeof(uint64_t));
    __atomic_store_n(&writer->ring->written, writer->position + frames[_i].written, __ATOMIC_RELEASE);
  }
  expect_complaint(frames[_i].complaint);
}
END_TEST

START_TEST(a_parcel_shorter_than_announced_is_an_error_that_names_its_sender) {
  mfab_wire_records_t message = {.parcel = {RECORDS_AT, 128}};
  open_small(MFAB_LINK_MPI);
  if (job.rank == 1) {
    ck_assert_int_eq(MPI_Send(&message, 8, MPI_BYTE, 0, MFAB_LOAD_PARCEL, job.fabric->group->comm),
                     MPI_SUCCESS);
    assert_ok(mfab_group_send(job.fabric->group, 0, MFAB_MESSAGE_RECORDS, &message, sizeof message));
  }
  expect_complaint("shorter than it announced");
}
END_TEST

/* Rank 1 gives up once its receive has matched. The bytes then come, while the caller uses MPI. */
START_TEST(a_fabric_that_fails_within_a_transfer_leaves_mpi_usable) {
  static uint8_t source[8 << 20];
  mfab_item_t item = job_bytes_item(source, sizeof source, 0);
  if (__lsan_disable) /* what MPI may still write to is never freed */
    __lsan_disable();
  job_open((mfab_fabric_options_t){.transport = MFAB_LINK_MPI});
  const mfab_link_t *link = &job.fabric->mesh->links[0];
  ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
  if (job.rank == 0)
    job_send(1, &item, 1, NULL);
  for (double start_s = job_now_s(); job.rank == 1 && link->expected == link->landed;)
    job_poll(start_s);
  if (job.rank == 1) {
    mfab_fabric_abort(job.fabric, mfab_fail(MFAB_ERR_STATE, "the caller gives up"));
    assert_error(job_try_close(), MFAB_ERR_STATE, "gives up");
  }
  for (int turn = 0; turn < 200; turn++)
    ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
  if (job.rank == 0)
    assert_error(job_try_close(), MFAB_ERR_PEER, "gives up");
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("malformed");
  TCase *tests = tcase_create("malformed");
  /* Over shared memory, MPI would finish a transfer in the call that starts it. */
  if (setenv("OMPI_MCA_btl", "self,tcp", 1) != 0)
    exit(EXIT_FAILURE);
  /* Forgeries go past the fabric's lock. */
  if (setenv("MAILFAB_PROGRESS", "manual", 1) != 0)
    exit(EXIT_FAILURE);
  job_start_mpi();
  tcase_add_loop_test(tests, a_malformed_body_is_an_error_that_names_its_sender, 0,
                      sizeof forgeries / sizeof *forgeries);
  tcase_add_loop_test(tests, a_malformed_header_is_an_error_that_names_its_sender, 0,
                      sizeof headers / sizeof *headers);
  tcase_add_loop_test(tests, a_malformed_ring_is_an_error_that_names_its_writer, 0,
                      sizeof frames / sizeof *frames);
  tcase_add_test(tests, a_parcel_shorter_than_announced_is_an_error_that_names_its_sender);
  tcase_add_test(tests, a_fabric_that_fails_within_a_transfer_leaves_mpi_usable);
  suite_add_tcase(suite, tests);
  return suite;
}
