#include "transport/tensors/receiver.h"
#include "local/device/memory.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "local/focus/ftm_holdings.h"
#include "local/focus/ftm_link.h"
#include "local/focus/item.h"
#include "transport/fifo.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/imports.h"
#include "transport/tensors/wire.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>

/* A full mailbox takes at most this many from one peer before it turns to the next. */
enum { ADMISSIONS_PER_TURN = 256 };

typedef struct batch {
  uint64_t ticket;
  size_t tensors;
} batch_t;

typedef struct ended {
  mfab_wire_return_t back;
  mfab_span_t span; /* empty unless a forward may be reading the tensor */
} ended_t;

typedef struct held_return {
  mfab_held_return_t held;
  int rank;
  mfab_wire_return_t back;
} held_return_t;

typedef struct peer {
  struct mfab_receiver *receiver;
  mfab_fifo_t items;
  mfab_fifo_t batches;
  size_t held; /* announced and not returned */
  mfab_fifo_t returns;
  uint64_t misses; /* the mailbox's, at the last report */
  bool lingers;    /* it is dead, and its memory is kept for the tensors that have yet to end */
  uint64_t newest_id;

  bool has_past; /* it has come back, and something of its past lives is left */
  bool withholds_window;
  uint64_t past_id; /* the newest of theirs */
  size_t past_held; /* among `held` */
  mfab_fifo_t remains;
} peer_t;

struct mfab_receiver {
  mfab_mesh_t *mesh;
  mfab_regions_t *regions;
  mfab_staging_pool_t *staging;
  mfab_buffer_pool_t *buffers;
  mfab_imports_t *imports;
  mfab_ftm_t *focus;
  uint32_t credits;
  peer_t *peers;
  size_t waiting;
  size_t held; /* of all peers */
  int lingering;
  int pasts;
  mfab_fifo_t kept; /* remains that stay until the close */
  mfab_disposal_t disposal;
  int first_served;
  bool turns_away;
  mfab_loan_listener_t hear_loan;
  void *loan_context;
  pthread_mutex_t lock; /* guards the returns: any thread that uses the mailbox may add one */
  size_t returns;       /* also read without the lock */
};

static unsigned char *find_lent(const mfab_receiver_t *receiver, int rank, const mfab_wire_tensor_t *tensor,
                                size_t *bytes) {
  if (tensor->region < MFAB_MAX_REGIONS)
    return mfab_region_mapped(receiver->regions, rank, tensor->region, tensor->generation, bytes);
  return mfab_imports_find(receiver->imports, rank, tensor->region - MFAB_MAX_REGIONS, tensor->generation,
                           bytes);
}

static mfab_status_t resolve(const mfab_receiver_t *receiver, int rank, mfab_landing_t parcel,
                             const mfab_wire_tensor_t *tensor, mfab_item_t *item, mfab_extent_t *extent) {
  *item = tensor->item;
  item->origin = rank;
  if (tensor->region == MFAB_IN_PLACE && rank == receiver->mesh->rank)
    return MFAB_OK;
  size_t bytes = parcel.bytes;
  unsigned char *base =
      tensor->region == MFAB_IN_PARCEL ? parcel.memory : find_lent(receiver, rank, tensor, &bytes);
  if (!base || tensor->offset > bytes)
    return mfab_fail_malformed(rank, "a tensor lies in no region that is mapped here");
  item->tensor.data = base + tensor->offset;
  if (mfab_item_check_fields(item, extent) < 0)
    return mfab_fail_malformed(rank, mfab_last_error());
  return mfab_extent_within(extent, base, bytes) ? MFAB_OK
                                                 : mfab_fail_malformed(rank, "a tensor leaves its region");
}

static mfab_status_t find_parcel(const mfab_receiver_t *receiver, int rank,
                                 const mfab_wire_tensors_t *message, mfab_landing_t *parcel) {
  const mfab_mesh_t *mesh = receiver->mesh;
  mfab_landing_t place = mfab_link_window(mesh, &mesh->links[rank]);
  mfab_range_t space = mesh->flows[MFAB_FLOW_TENSORS];
  if (message->parcel.bytes == 0) {
    *parcel = (mfab_landing_t){.memory = place.memory};
    return MFAB_OK;
  }
  if (message->in_block || message->buffer != 0) {
    place = message->in_block ? mfab_staging_pool_block(receiver->staging, rank)
                              : mfab_buffer_pool_find(receiver->buffers, rank, message->buffer);
    space = (mfab_range_t){0, place.bytes};
  }
  if (!mfab_range_holds(space, message->parcel) || message->parcel.offset % 16 != 0)
    return mfab_fail_malformed(rank, "a parcel lies outside its window");
  *parcel = mfab_landing_part(place, message->parcel);
  return MFAB_OK;
}

/* Puts the items behind the peer's last, and expects their bytes. */
static mfab_status_t unpack(mfab_receiver_t *receiver, int rank, const mfab_wire_tensors_t *message,
                            batch_t *batch) {
  mfab_mesh_t *mesh = receiver->mesh;
  mfab_link_t *link = &mesh->links[rank];
  mfab_fifo_t *items = &receiver->peers[rank].items;
  mfab_landing_t parcel = {0};
  if (message->buffer != 0 && (message->piecewise || message->in_block))
    return mfab_fail_malformed(rank, "a parcel lies in two places");
  mfab_status_t status = find_parcel(receiver, rank, message, &parcel);
  if (status >= 0)
    status = mfab_fifo_reserve(items, batch->tensors);
  for (size_t i = 0; status >= 0 && i < batch->tensors; i++) {
    const mfab_wire_tensor_t *tensor = &message->tensors[i];
    mfab_extent_t extent = {0};
    status = resolve(receiver, rank, parcel, tensor, mfab_fifo_at(items, items->count + i), &extent);
    if (status >= 0 && message->piecewise)
      status = mfab_link_expect_in(mesh, link, parcel, (mfab_range_t){tensor->offset, extent.dense_bytes},
                                   &batch->ticket);
  }
  if (message->buffer != 0) /* its pieces are the last parcels that the link expects */
    batch->ticket = link->expected;
  else if (status >= 0 && parcel.bytes > 0 && !message->piecewise)
    status = mfab_link_expect_in(mesh, link, parcel, (mfab_range_t){0, parcel.bytes}, &batch->ticket);
  if (status >= 0 && message->wants_receipt)
    status = mfab_staging_pool_owe_receipt(receiver->staging, rank, batch->ticket);
  return status;
}

/* Takes the kernels' loans out of the batch that has just been unpacked. */
static mfab_status_t divert_loans(mfab_receiver_t *receiver, int rank, const mfab_wire_tensors_t *message,
                                  batch_t *batch) {
  mfab_fifo_t *items = &receiver->peers[rank].items;
  size_t kept = 0;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < batch->tensors; i++) {
    const mfab_item_t *item = mfab_fifo_at(items, items->count + i);
    uint32_t cell = message->tensors[i].cell;
    if (cell == 0)
      *(mfab_item_t *)mfab_fifo_at(items, items->count + kept++) = *item;
    else if (receiver->hear_loan)
      status = receiver->hear_loan(receiver->loan_context, rank, item, cell, batch->ticket);
    else
      status = mfab_fail_malformed(rank, "it lends a tile, and the tiles are not open");
  }
  batch->tensors = kept;
  return status;
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_receiver_t *receiver = context;
  const mfab_wire_tensors_t *message = body;
  peer_t *peer = &receiver->peers[rank];
  if (bytes <= sizeof *message || (bytes - sizeof *message) % sizeof *message->tensors != 0)
    return mfab_fail_malformed(rank, "a list of tensors is cut short");
  batch_t batch = {.tensors = (bytes - sizeof *message) / sizeof *message->tensors};
  if (batch.tensors > receiver->credits - (peer->held - peer->past_held))
    return mfab_fail_malformed(rank, "it sends more tensors than it has credit for");
  size_t announced = batch.tensors;
  mfab_status_t status = unpack(receiver, rank, message, &batch);
  if (status >= 0)
    status = divert_loans(receiver, rank, message, &batch);
  if (status >= 0 && batch.tensors > 0)
    status = mfab_fifo_push(&peer->batches, &batch);
  if (status < 0)
    return status;
  peer->items.count += batch.tensors;
  peer->newest_id = message->tensors[announced - 1].item.owner_tag;
  peer->held += announced;
  receiver->held += announced;
  receiver->waiting += batch.tensors;
  /* Room is made now, since the mailbox's callback cannot report a failure. */
  pthread_mutex_lock(&receiver->lock);
  status = mfab_fifo_reserve(&peer->returns, peer->held - peer->returns.count);
  pthread_mutex_unlock(&receiver->lock);
  return status;
}

static void add_return(peer_t *peer, ended_t ended) {
  pthread_mutex_lock(&peer->receiver->lock);
  *(ended_t *)mfab_fifo_at(&peer->returns, peer->returns.count++) = ended;
  __atomic_store_n(&peer->receiver->returns, peer->receiver->returns + 1, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&peer->receiver->lock);
}

/* The owner's callback of every item that was admitted. */
static void note_return(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  peer_t *peer = context;
  const mfab_mesh_t *mesh = peer->receiver->mesh;
  ended_t ended = {.back = {item->owner_tag, outcome, insight}};
  if (item->origin != mesh->rank)
    ended.span = mfab_borrowed_span_to_check(mesh->device->borrowed, &item->tensor);
  add_return(peer, ended);
}

/* A reader is starved when it has taken all that there is and keeps some, or looks past what waits. */
static mfab_status_t hear_query(void *context, int rank, const void *body, size_t bytes) {
  mfab_receiver_t *receiver = context;
  peer_t *peer = &receiver->peers[rank];
  (void)body;
  if (bytes != 0)
    return mfab_fail_malformed(rank, "its query on what this rank holds has a body");
  mfab_holdings_t holdings = mfab_ftm_get_holdings(receiver->focus, (mfab_owner_t){note_return, peer});
  bool wants_more =
      (holdings.depth == 0 && receiver->held > 0) || holdings.misses != peer->misses || holdings.watch_unmet;
  mfab_wire_backlog_t report = {holdings.leased_tensors, holdings.leased_bytes,
                                wants_more && peer->items.count == 0};
  peer->misses = holdings.misses;
  return mfab_group_send(receiver->mesh->group, rank, MFAB_MESSAGE_BACKLOG_REPORT, &report, sizeof report);
}

mfab_status_t mfab_receiver_open(mfab_mesh_t *mesh, mfab_regions_t *regions, mfab_staging_pool_t *staging,
                                 mfab_ftm_t *focus, uint32_t credits, mfab_receiver_t **receiver) {
  mfab_receiver_t *made = *receiver = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the receiver");
  *made = (mfab_receiver_t){.mesh = mesh,
                            .regions = regions,
                            .staging = staging,
                            .buffers = mfab_staging_pool_buffers(staging),
                            .focus = focus,
                            .credits = credits,
                            .kept = MFAB_FIFO_OF(mfab_remnant_t),
                            .lock = PTHREAD_MUTEX_INITIALIZER};
  mfab_disposal_open(&made->disposal, mesh->device);
  if (!(made->peers = calloc((size_t)mesh->size, sizeof *made->peers)))
    return mfab_fail_memory("the receiver");
  for (int rank = 0; rank < mesh->size; rank++)
    made->peers[rank] = (peer_t){.receiver = made,
                                 .items = MFAB_FIFO_OF(mfab_item_t),
                                 .batches = MFAB_FIFO_OF(batch_t),
                                 .returns = MFAB_FIFO_OF(ended_t),
                                 .remains = MFAB_FIFO_OF(mfab_remnant_t)};
  mfab_group_listen(mesh->group, MFAB_MESSAGE_TENSORS, hear, made);
  mfab_group_listen(mesh->group, MFAB_MESSAGE_BACKLOG_QUERY, hear_query, made);
  mfab_status_t status = mfab_imports_open(mesh, &made->imports);
  if (status < 0 || mesh->size == 1)
    return status;
  return mfab_borrowed_add(mesh->device->borrowed, mesh->windows, mesh->windows_bytes);
}

static mfab_status_t dispose_of(mfab_receiver_t *receiver, mfab_fifo_t *remains) {
  mfab_status_t status = MFAB_OK;
  for (const mfab_remnant_t *remnant; (remnant = mfab_fifo_front(remains)); mfab_fifo_drop(remains, 1)) {
    if (remnant->borrowed)
      mfab_borrowed_remove(receiver->mesh->device->borrowed, remnant->borrowed);
    status = mfab_first_error(
        status, remnant->mapped
                    ? mfab_disposal_unmap(&receiver->disposal, remnant->memory)
                    : mfab_disposal_free(&receiver->disposal, MFAB_MEMORY_SHAREABLE, remnant->memory));
  }
  mfab_fifo_free(remains);
  return status;
}

mfab_status_t mfab_receiver_close(mfab_receiver_t *receiver) {
  mfab_status_t status = receiver->imports ? mfab_imports_close(receiver->imports) : MFAB_OK;
  mfab_group_listen(receiver->mesh->group, MFAB_MESSAGE_TENSORS, NULL, NULL);
  mfab_group_listen(receiver->mesh->group, MFAB_MESSAGE_BACKLOG_QUERY, NULL, NULL);
  for (int rank = 0; receiver->peers && rank < receiver->mesh->size; rank++) {
    mfab_fifo_free(&receiver->peers[rank].items);
    mfab_fifo_free(&receiver->peers[rank].batches);
    mfab_fifo_free(&receiver->peers[rank].returns);
    status = mfab_first_error(status, dispose_of(receiver, &receiver->peers[rank].remains));
  }
  status = mfab_first_error(status, dispose_of(receiver, &receiver->kept));
  status = mfab_first_error(status, mfab_disposal_close(&receiver->disposal));
  free(receiver->peers);
  free(receiver);
  return status;
}

void mfab_receiver_divert_loans(mfab_receiver_t *receiver, mfab_loan_listener_t hear_loan, void *context) {
  receiver->hear_loan = hear_loan;
  receiver->loan_context = context;
}

void mfab_receiver_return_loan(mfab_receiver_t *receiver, int rank, uint64_t id, mfab_outcome_t outcome,
                               float insight) {
  add_return(&receiver->peers[rank], (ended_t){.back = {id, outcome, insight}});
}

/* MFAB_OK if the mailbox took any of the peer's items, else MFAB_EMPTY. */
static mfab_status_t admit(mfab_receiver_t *receiver, int rank) {
  peer_t *peer = &receiver->peers[rank];
  batch_t *batch = mfab_fifo_front(&peer->batches);
  if (!batch || batch->ticket > receiver->mesh->links[rank].landed)
    return MFAB_EMPTY;
  uint32_t count =
      (uint32_t)mfab_min(mfab_min(batch->tensors, mfab_fifo_run(&peer->items)), ADMISSIONS_PER_TURN);
  uint32_t taken = 0;
  mfab_status_t status = MFAB_OK;
  if (!receiver->turns_away)
    status = mfab_ftm_admit(receiver->focus, mfab_fifo_front(&peer->items), count,
                            (mfab_owner_t){note_return, peer}, &taken);
  for (; receiver->turns_away && taken < count; taken++)
    note_return(peer, mfab_fifo_at(&peer->items, taken), MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  mfab_fifo_drop(&peer->items, taken);
  receiver->waiting -= taken;
  receiver->mesh->traffic.tensors_received += taken;
  if ((batch->tensors -= taken) == 0)
    mfab_fifo_drop(&peer->batches, 1);
  return status < 0 || taken > 0 ? status : MFAB_EMPTY;
}

static mfab_status_t admit_all(mfab_receiver_t *receiver) {
  int size = receiver->mesh->size;
  int rank = receiver->first_served;
  for (int idle = 0; idle < size && receiver->waiting > 0; rank = (rank + 1) % size) {
    mfab_status_t status = admit(receiver, rank);
    if (status < 0)
      return status;
    idle = status == MFAB_OK ? 0 : idle + 1;
    if (status == MFAB_OK)
      receiver->first_served = (rank + 1) % size;
  }
  return MFAB_OK;
}

static mfab_status_t hold_back(mfab_receiver_t *receiver, int rank, const ended_t *ended) {
  held_return_t *held = malloc(sizeof *held);
  if (!held)
    return mfab_fail_memory("a forwarded tensor");
  *held = (held_return_t){.held.span = ended->span, .rank = rank, .back = ended->back};
  mfab_borrowed_hold(receiver->mesh->device->borrowed, &held->held);
  return MFAB_OK;
}

static mfab_status_t return_to(mfab_receiver_t *receiver, int rank) {
  peer_t *peer = &receiver->peers[rank];
  mfab_group_t *group = receiver->mesh->group;
  size_t count = peer->returns.count;
  size_t listed = 0;
  size_t past = 0;
  mfab_wire_return_t *list = NULL;
  mfab_status_t status = mfab_group_draft(group, count * sizeof *list, (void **)&list);
  for (size_t i = 0; status >= 0 && i < count; i++) {
    const ended_t *ended = mfab_fifo_at(&peer->returns, i);
    if (ended->span.low != ended->span.high)
      status = hold_back(receiver, rank, ended);
    else if (peer->past_held > past && ended->back.id <= peer->past_id)
      past++;
    else
      list[listed++] = ended->back;
  }
  mfab_fifo_drop(&peer->returns, count);
  peer->past_held -= past;
  peer->held -= listed + past;
  receiver->held -= listed + past;
  __atomic_store_n(&receiver->returns, receiver->returns - count, __ATOMIC_RELAXED);
  return status < 0 || listed == 0
             ? status
             : mfab_group_post(group, rank, MFAB_MESSAGE_RETURNS, listed * sizeof *list);
}

static mfab_status_t send_returns(mfab_receiver_t *receiver) {
  mfab_status_t status = MFAB_OK;
  if (__atomic_load_n(&receiver->returns, __ATOMIC_RELAXED) == 0)
    return MFAB_OK;
  pthread_mutex_lock(&receiver->lock);
  for (int rank = 0; status >= 0 && receiver->returns > 0; rank++)
    if (receiver->peers[rank].returns.count > 0)
      status = return_to(receiver, rank);
  pthread_mutex_unlock(&receiver->lock);
  return status;
}

/* Sends the returns that were held back, as far as no forward reads their tensors. */
static mfab_status_t send_freed_returns(mfab_receiver_t *receiver) {
  mfab_borrowed_t *borrowed = receiver->mesh->device->borrowed;
  for (held_return_t *freed; borrowed && (freed = (held_return_t *)mfab_borrowed_take_free(borrowed));) {
    add_return(&receiver->peers[freed->rank], (ended_t){.back = freed->back});
    free(freed);
  }
  return send_returns(receiver);
}

/* Frees what was kept for dead peers, once no lease reads it and no NCCL kernel writes it. */
static mfab_status_t let_go_of_the_dead(mfab_receiver_t *receiver) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && receiver->lingering > 0 && rank < receiver->mesh->size; rank++) {
    peer_t *peer = &receiver->peers[rank];
    if (!peer->lingers || peer->held > 0 || receiver->mesh->recovering)
      continue;
    peer->lingers = false;
    receiver->lingering--;
    if (!mfab_mesh_may_be_written_by(receiver->mesh, rank))
      status = mfab_buffer_pool_forget(receiver->buffers, rank);
    status = mfab_first_error(status, mfab_imports_forget(receiver->imports, rank));
  }
  return status;
}

/* A window can be granted only to a peer that is linked. */
static mfab_status_t let_go_of_past_lives(mfab_receiver_t *receiver) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && receiver->pasts > 0 && rank < receiver->mesh->size; rank++) {
    peer_t *peer = &receiver->peers[rank];
    if (!peer->has_past || peer->past_held > 0 ||
        (peer->withholds_window && !mfab_group_is_present(receiver->mesh->group, rank)))
      continue;
    peer->has_past = false;
    receiver->pasts--;
    status = mfab_first_error(dispose_of(receiver, &peer->remains),
                              mfab_staging_pool_reclaim(receiver->staging, rank));
    if (status >= 0 && peer->withholds_window)
      status = mfab_staging_pool_grant_window(receiver->staging, rank);
  }
  return status;
}

mfab_status_t mfab_receiver_progress(mfab_receiver_t *receiver) {
  mfab_status_t status = receiver->turns_away ? mfab_ftm_close_waiting(receiver->focus) : MFAB_OK;
  if (status >= 0)
    status = mfab_ftm_collect(receiver->focus);
  if (status >= 0)
    status = mfab_staging_pool_progress(receiver->staging);
  if (status >= 0)
    status = mfab_buffer_pool_progress(receiver->buffers);
  if (status >= 0)
    status = let_go_of_the_dead(receiver);
  if (status >= 0)
    status = let_go_of_past_lives(receiver);
  if (status >= 0)
    status = admit_all(receiver);
  if (status >= 0)
    status = send_returns(receiver);
  return status < 0 ? status : send_freed_returns(receiver);
}

mfab_status_t mfab_receiver_forget(mfab_receiver_t *receiver, int rank) {
  peer_t *peer = &receiver->peers[rank];
  receiver->lingering += !peer->lingers;
  peer->lingers = true;
  peer->withholds_window = false;
  peer->held -= peer->items.count;
  receiver->held -= peer->items.count;
  receiver->waiting -= peer->items.count;
  mfab_fifo_drop(&peer->items, peer->items.count);
  mfab_fifo_drop(&peer->batches, peer->batches.count);
  return mfab_ftm_orphan(receiver->focus, (mfab_owner_t){note_return, peer});
}

mfab_status_t mfab_receiver_vacate(mfab_receiver_t *receiver, int rank, bool for_good,
                                   mfab_past_lives_t *past) {
  peer_t *peer = &receiver->peers[rank];
  receiver->lingering -= peer->lingers;
  receiver->pasts += !peer->has_past;
  peer->lingers = false;
  peer->has_past = true;
  peer->past_id = peer->newest_id;
  peer->past_held = peer->held;
  peer->withholds_window = peer->held > 0;
  *past = (mfab_past_lives_t){peer->past_id, peer->withholds_window};
  mfab_staging_pool_vacate(receiver->staging, rank);
  mfab_status_t status =
      mfab_regions_vacate(receiver->regions, rank, for_good ? &receiver->kept : &peer->remains);
  if (status >= 0)
    status = mfab_imports_vacate(receiver->imports, rank, &peer->remains);
  return status < 0 ? status : mfab_buffer_pool_vacate(receiver->buffers, rank, &peer->remains);
}

bool mfab_receiver_has_waiting(const mfab_receiver_t *receiver) {
  return receiver->waiting > 0;
}

void mfab_receiver_turn_away(mfab_receiver_t *receiver) {
  receiver->turns_away = true;
  mfab_buffer_pool_turn_away(receiver->buffers);
}
