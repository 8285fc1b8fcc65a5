/* The input is a run of wire messages, each after its 16-bit length. Rank 0 takes them as if from rank 1,
 * which only helps to open a new fabric for each input. With RAW set in the length, the bytes go into rank
 * 1's ring as they are. */
#include "transport/records/wire.h"
#include "consensus/vote/ballot.h"
#include "fabric/fabric_state.h"
#include "tests/fuzz/fuzz.h"
#include "transport/fifo.h"
#include "transport/group/group_state.h"
#include "transport/links/mesh.h"
#include "transport/tensors/regions.h"
#include "transport/tensors/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 4, LANE_BYTES = 1024, MOST_LOANS = 4, MOST_LOAN_BYTES = 1 << 16 };
enum { RAW = 1 << 15 };
enum { FIRST_SEND_ID = 1 << 22 }; /* as the sender numbers them */

static int rank;
static mfab_fabric_t *fabric;
static mfab_rounds_t *rounds;
static mfab_subscription_t *inbox;
static mfab_range_t flows[MFAB_FLOWS];

/* Heap blocks stand in for the regions that are offered, so that no input can name another process. */
static struct loan {
  unsigned char *memory;
  uint64_t bytes;
} loans[MOST_LOANS];
static mfab_fifo_t granted; /* the staging block and the receive buffers that rank 1 has been given */
static mfab_status_t (*real_unmap)(const mfab_share_t *share, void *memory);

static mfab_status_t (*real_share)(mfab_device_t *device, const void *memory, size_t bytes,
                                   mfab_share_t *share);

static mfab_status_t share_block(mfab_device_t *device, const void *memory, size_t bytes,
                                 mfab_share_t *share) {
  fuzz_require(mfab_fifo_push(&granted, &(struct loan){(unsigned char *)memory, bytes}) == MFAB_OK);
  return real_share(device, memory, bytes, share);
}

static mfab_status_t map_loan(const mfab_share_t *share, void **memory) {
  for (struct loan *loan = loans; share->allocation_bytes <= MOST_LOAN_BYTES && loan < loans + MOST_LOANS;
       loan++)
    if (!loan->memory) {
      fuzz_require(share->offset <= share->allocation_bytes);
      loan->bytes = share->allocation_bytes - share->offset;
      fuzz_require(*memory = loan->memory = calloc(loan->bytes + 1, 1));
      return MFAB_OK;
    }
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "there is no room for the region");
}

static mfab_status_t unmap_loan(const mfab_share_t *share, void *memory) {
  for (struct loan *loan = loans; loan < loans + MOST_LOANS; loan++)
    if (loan->memory == memory)
      return MFAB_OK;
  return real_unmap(share, memory);
}

/* Leaves rank 0 with records, a tensor and a ballot under way, so that there is something to answer. */
static void open_fabric(void) {
  static _Alignas(16) uint8_t record[128];
  static const float scores[] = {0.5F, 0.25F};
  mfab_fabric_options_t options = {.size = sizeof options,
                                   .backend = MFAB_BACKEND_CPU,
                                   .transport = MFAB_LINK_SHM,
                                   .mailbox_records = 8,
                                   .lane_bytes = LANE_BYTES,
                                   .staging_bytes = LANE_BYTES,
                                   .focus_capacity = SLOTS};
  mfab_rounds_options_t terms = {sizeof terms, &(mfab_producer_t){.id = (uint32_t)rank, .tiles = 2}, 1,
                                 .focus = 1};
  fuzz_require(mfab_fabric_open(&options, &fabric) == MFAB_OK &&
               mfab_pbm_subscribe(fabric->inbox, MFAB_DELIVERY_RELIABLE, &inbox, NULL) == MFAB_OK &&
               mfab_rounds_create(fabric, &terms, &rounds) == MFAB_OK);
  /* Rank 1 must not hear the answers to what it never sent. */
  fuzz_require(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  if (rank != 0)
    return;
  granted = MFAB_FIFO_OF(struct loan);
  memcpy(flows, fabric->mesh->flows, sizeof flows);
  real_unmap = fabric->device->ops.unmap;
  real_share = fabric->device->ops.share;
  fabric->device->ops.share = share_block;
  fabric->device->ops.map = map_loan;
  fabric->device->ops.unmap = unmap_loan;
  mfab_item_t item = {.tensor = {record, {MFAB_DTYPE_UINT, 8, 1}, 1, {sizeof record}, {1}}};
  fuzz_require(mfab_fabric_try_send_records(fabric, 1, record, 1, &(uint64_t){0}, NULL) == MFAB_OK &&
               mfab_fabric_try_send_tensors(fabric, 1, &item, 1, NULL, &(uint32_t){0}, NULL) == MFAB_OK &&
               mfab_round_close_scores(rounds, scores, 0, NULL) == MFAB_OK &&
               mfab_progress(fabric) == MFAB_OK);
}

/* The barrier keeps each rank's abort from its peer until that is done. */
static void close_fabric(void) {
  fuzz_require(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  mfab_fabric_abort(fabric, mfab_fail(MFAB_ERR_STATE, "the input has ended"));
  fuzz_require(mfab_fabric_close(fabric) < 0);
  for (struct loan *loan = loans; loan < loans + MOST_LOANS; loan++)
    free(loan->memory);
  memset(loans, 0, sizeof loans);
  mfab_fifo_free(&granted);
}

static bool lies_in(const mfab_tensor_t *tensor, const unsigned char *memory, uint64_t bytes) {
  double element = tensor->dtype.bits * tensor->dtype.lanes / 8.0;
  double low = (double)((intptr_t)tensor->data - (intptr_t)memory);
  double high = low + element;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
    if (tensor->shape[dim] == 0)
      return true;
    *(tensor->strides[dim] < 0 ? &low : &high) +=
        (double)(tensor->shape[dim] - 1) * (double)tensor->strides[dim] * element;
  }
  return low >= 0 && high <= (double)bytes;
}

static void check_lease(const mfab_lease_t *lease) {
  const mfab_tensor_t *tensor = &lease->item.tensor;
  mfab_range_t window = flows[MFAB_FLOW_TENSORS];
  fuzz_require(tensor->ndim <= MFAB_MAX_DIMS && lease->item.origin == 1);
  bool sound = lies_in(tensor, fabric->mesh->links[1].incoming + window.offset, window.bytes);
  for (size_t i = 0; i < granted.count; i++) {
    const struct loan *space = mfab_fifo_at(&granted, i);
    sound |= lies_in(tensor, space->memory, space->bytes);
  }
  for (const struct loan *loan = loans; loan < loans + MOST_LOANS; loan++)
    sound |= loan->memory && lies_in(tensor, loan->memory, loan->bytes);
  fuzz_require(sound);
}

/* Does what a program would do with whatever has come. */
static mfab_status_t use_arrivals(void) {
  _Alignas(16) uint8_t record[128];
  const mfab_decision_t *decision = NULL;
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  mfab_lease_t lease;
  fuzz_require(mfab_rounds_get_stats(rounds, &stats) == MFAB_OK);
  mfab_status_t status = stats.rounds ? mfab_progress(fabric) : mfab_round_try_decide(rounds, &decision);
  while (status >= 0 && mfab_pbm_try_pop(inbox, record, &(uint64_t){0}, NULL) == MFAB_OK) {
  }
  while (status >= 0 && mfab_ftm_try_pop(fabric->focus, &lease, NULL) == MFAB_OK) {
    check_lease(&lease);
    fuzz_require(mfab_ftm_release(fabric->focus, &lease, 1, NULL) == MFAB_OK);
  }
  return status;
}

static mfab_status_t find_in_ring(const void *stream, size_t bytes) {
  mfab_ring_end_t *reader = &fabric->group->members[1].reader;
  for (size_t i = 0; i < bytes; i++)
    reader->ring->bytes[reader->ring->written++ % reader->capacity] = ((const uint8_t *)stream)[i];
  return mfab_group_progress(fabric->group);
}

static bool go_on(int again) {
  fuzz_require(MPI_Bcast(&again, 1, MPI_INT, 0, MPI_COMM_WORLD) == MPI_SUCCESS);
  return again;
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  mfab_status_t status = MFAB_OK;
  go_on(true);
  open_fabric();
  for (size_t at = 0; status >= 0 && at + 2 <= bytes;) {
    size_t length = data[at] | (size_t)data[at + 1] << 8;
    bool raw = length & RAW;
    at += 2;
    length %= RAW;
    length = length < bytes - at ? length : bytes - at;
    mfab_wire_header_t *message = fuzz_copy(data + at, length);
    status = raw ? find_in_ring(message, length) : mfab_group_deliver(fabric->group, 1, message, length);
    if (status >= 0)
      status = use_arrivals();
    free(message);
    at += length;
  }
  char cause[MFAB_ERROR_TEXT_BYTES];
  (void)snprintf(cause, sizeof cause, "%s", mfab_last_error());
  close_fabric();
  return status < 0 ? mfab_fail(status, "%s", cause) : status;
}

static uint8_t seed[1024];
static size_t seed_bytes;

static void add(mfab_message_kind_t kind, const void *body, size_t bytes) {
  mfab_wire_header_t header = {.magic = MFAB_WIRE_MAGIC, .version = MFAB_WIRE_VERSION, .kind = (uint8_t)kind};
  size_t length = sizeof header + bytes;
  seed[seed_bytes++] = (uint8_t)length;
  seed[seed_bytes++] = (uint8_t)(length >> 8);
  memcpy(seed + seed_bytes, &header, sizeof header);
  memcpy(seed + seed_bytes + sizeof header, body, bytes);
  seed_bytes += length;
}

static void add_raw(const void *stream, size_t bytes) {
  seed[seed_bytes++] = (uint8_t)bytes;
  seed[seed_bytes++] = RAW >> 8;
  memcpy(seed + seed_bytes, stream, bytes);
  seed_bytes += bytes;
}

static void end_seed(void) {
  fuzz_seed(seed, seed_bytes);
  seed_bytes = 0;
}

static void add_tensor(mfab_range_t parcel, uint32_t region, bool in_block, uint16_t buffer) {
  mfab_wire_tensor_t tensor = {.item.tensor = {NULL, {MFAB_DTYPE_UINT, 8, 1}, 2, {4, 8}, {-8, 1}},
                               .region = region,
                               .generation = region == MFAB_MAX_REGIONS,
                               .offset = 32};
  uint8_t body[sizeof(mfab_wire_tensors_t) + sizeof tensor];
  memcpy(body,
         &(mfab_wire_tensors_t){
             .parcel = parcel, .buffer = buffer, .in_block = in_block, .wants_receipt = in_block},
         sizeof(mfab_wire_tensors_t));
  memcpy(body + sizeof(mfab_wire_tensors_t), &tensor, sizeof tensor);
  add(MFAB_MESSAGE_TENSORS, body, sizeof body);
}

static void make_buffer_seeds(void) {
  mfab_wire_buffer_request_t request = {MFAB_BUFFER_ASK, 1, {0, 4096}};
  add(MFAB_MESSAGE_BUFFER_REQUEST, &request, sizeof request);
  add_tensor((mfab_range_t){256, 256}, MFAB_IN_PARCEL, false, 1);
  add(MFAB_MESSAGE_BACKLOG_QUERY, "", 0);
  request.word = MFAB_BUFFER_GIVE_BACK;
  add(MFAB_MESSAGE_BUFFER_REQUEST, &request, sizeof request);
  add(MFAB_MESSAGE_BUFFER_GRANT, &(mfab_wire_buffer_grant_t){.word = MFAB_BUFFER_RECEIPT},
      sizeof(mfab_wire_buffer_grant_t));
  end_seed();
}

static void make_export_seeds(void) {
  mfab_wire_export_t export = {MFAB_EXPORT_WHOLE, .generation = 1, .bytes = 64, .share.allocation_bytes = 64};
  add(MFAB_MESSAGE_EXPORT, &export, sizeof export);
  add_tensor((mfab_range_t){0}, MFAB_MAX_REGIONS, false, 0);
  export.word = MFAB_EXPORT_WITHDRAW;
  add(MFAB_MESSAGE_EXPORT, &export, sizeof export);
  end_seed();
}

static void make_seeds(void) {
  add(MFAB_MESSAGE_PING, "", 0);
  add(MFAB_MESSAGE_GATHER, &(mfab_wire_gather_t){"to gather", .word = MFAB_ALLGATHER_FLAT},
      sizeof(mfab_wire_gather_t));
  end_seed();
  add(MFAB_MESSAGE_RECORDS, &(mfab_wire_records_t){{flows[MFAB_FLOW_RECORDS].offset, 256}, 1},
      sizeof(mfab_wire_records_t));
  end_seed();
  add(MFAB_MESSAGE_SIGNAL_COUNT, (uint64_t[]){0, 0, 1}, 3 * sizeof(uint64_t));
  add(MFAB_MESSAGE_SIGNALS, &(mfab_wire_records_t){{flows[MFAB_FLOW_SIGNALS].offset, 128}, 0},
      sizeof(mfab_wire_records_t));
  end_seed();
  add_tensor((mfab_range_t){flows[MFAB_FLOW_TENSORS].offset, 256}, MFAB_IN_PARCEL, false, 0);
  end_seed();
  add(MFAB_MESSAGE_STAGING_REQUEST, &(mfab_wire_request_t){MFAB_REQUEST_BLOCK}, sizeof(mfab_wire_request_t));
  add_tensor((mfab_range_t){0, 256}, MFAB_IN_PARCEL, true, 0);
  add(MFAB_MESSAGE_STAGING_REQUEST, &(mfab_wire_request_t){MFAB_REQUEST_GIVE_BACK},
      sizeof(mfab_wire_request_t));
  add(MFAB_MESSAGE_STAGING_GRANT, &(mfab_wire_grant_t){.word = MFAB_GRANT_CROWDED},
      sizeof(mfab_wire_grant_t));
  end_seed();
  add_raw(&(uint64_t){sizeof(mfab_wire_header_t)}, sizeof(uint64_t));
  add_raw(&(mfab_wire_header_t){MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, MFAB_MESSAGE_PING, 0},
          sizeof(mfab_wire_header_t));
  end_seed();
  mfab_wire_region_t region = {MFAB_REGION_OFFER, .bytes = 64, .share.allocation_bytes = 64};
  add(MFAB_MESSAGE_REGION, &region, sizeof region);
  add_tensor((mfab_range_t){0}, 0, false, 0);
  region.word = MFAB_REGION_RETIRE;
  add(MFAB_MESSAGE_REGION, &region, sizeof region);
  end_seed();
  add(MFAB_MESSAGE_RETURNS, &(mfab_wire_return_t){FIRST_SEND_ID, MFAB_OUTCOME_RELEASED, 1},
      sizeof(mfab_wire_return_t));
  end_seed();
  /* An empty ballot, in two pieces: its header, and its head. */
  enum { HEADER = sizeof(mfab_wire_header_t), HEAD = sizeof(mfab_ballot_head_t) };
  uint32_t first[4] = {HEADER + HEAD, 0};
  memcpy(first + 2, &(mfab_wire_header_t){MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, MFAB_MESSAGE_BALLOT, 0},
         HEADER);
  add(MFAB_MESSAGE_PIECE, first, sizeof first);
  add(MFAB_MESSAGE_PIECE, (uint32_t[2 + HEAD / 4]){HEADER + HEAD, HEADER}, 8 + HEAD);
  end_seed();
}

static void finish(void) {
  go_on(false);
  fuzz_require(MPI_Finalize() == MPI_SUCCESS);
}

void fuzz_start(void) {
  /* Reading the real machine would take most of each input's time. */
  fuzz_require(setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1) == 0);
  fuzz_require(setenv("MAILFAB_PROGRESS", "manual", 1) == 0); /* an input must do the same each time */
  int ranks = 0;
  fuzz_require(MPI_Init(NULL, NULL) == MPI_SUCCESS && MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS &&
               MPI_Comm_size(MPI_COMM_WORLD, &ranks) == MPI_SUCCESS && ranks == 2);
  if (rank == 0) {
    fuzz_require(atexit(finish) == 0);
    end_seed(); /* an empty one, which learns the window's layout */
    make_seeds();
    make_buffer_seeds();
    make_export_seeds();
    return;
  }
  while (go_on(false)) {
    open_fabric();
    close_fabric();
  }
  exit(MPI_Finalize() == MPI_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE);
}
