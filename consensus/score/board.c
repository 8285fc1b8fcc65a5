#include "consensus/score/board.h"

#include "local/clock.h"
#include "local/device/backend.h"
#include "local/error.h"

#include <stdlib.h>
#include <string.h>

enum {
  ALIGNMENT = 256,
  FAULT_CHECK_NS = 1000000, /* a kernel that faults writes no receipt, so its event is asked this often */
};

struct mfab_board {
  mfab_device_t *device;
  const mfab_config_t *config;
  const mfab_pass_ops_t *ops;
  mfab_pass_t pass;
  mfab_hearing_t hearing;
  mfab_subscription_t *sources[MFAB_SOURCES];
  void *device_memory;
  void *pinned_memory;

  mfab_plot_t *plots; /* pinned, as are the next four */
  int16_t *plot_of;
  mfab_pin_change_t *pin_changes;
  mfab_hold_change_t *hold_changes;
  uint64_t *shortlists[2];
  mfab_plot_t *device_plots;
  int16_t *device_plot_of;
  mfab_pin_t *pins;
  uint32_t *holds;
  uint32_t pin_change_count;
  uint64_t producer_version;

  uint64_t sheet_round[MFAB_SHEETS]; /* that its readings are for */
  uint64_t wiped_at[MFAB_SHEETS];    /* its count of records then */

  bool running;
  mfab_event_t ended;
  uint64_t checked_ns;
  mfab_counts_t counts;
  uint32_t shortlisted;
};

/* Hands out parts of one allocation. With no base it only measures. */
typedef struct carver {
  unsigned char *base;
  size_t bytes;
} carver_t;

static void *carve(carver_t *carver, size_t count, size_t size) {
  void *part = carver->base ? carver->base + carver->bytes : NULL;
  carver->bytes += (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  return part;
}

static void lay_out(mfab_board_t *board, carver_t *on_device, carver_t *pinned) {
  const mfab_terms_t *terms = &board->config->terms;
  mfab_pass_t *pass = &board->pass;
  uint32_t tiles = pass->field.tiles;
  uint32_t listed = (terms->focus < tiles ? terms->focus : tiles) + 1;
  uint32_t groups = mfab_group_sets(listed - 1) * MFAB_GROUPS_PER_SET;
  pass->workspace = carve(on_device, 1, sizeof *pass->workspace);
  pass->sheets = carve(on_device, MFAB_SHEETS * mfab_sheet_words(pass), sizeof *pass->sheets);
  pass->keys = carve(on_device, tiles, sizeof *pass->keys);
  pass->survivors = carve(on_device, tiles, sizeof *pass->survivors);
  pass->maxima = carve(on_device, groups + mfab_strands(groups, tiles), sizeof *pass->maxima);
  pass->staged = carve(on_device, listed, MFAB_LIST_BYTES_PER_TILE);
  board->device_plots = carve(on_device, pass->field.plot_count, sizeof *board->plots);
  board->device_plot_of = carve(on_device, MFAB_MAX_PRODUCERS, sizeof *board->plot_of);
  board->pins = terms->pin ? carve(on_device, tiles, sizeof *board->pins) : NULL;
  board->holds = carve(on_device, terms->no_hold ? 0 : tiles, sizeof *board->holds);

  pass->receipt = carve(pinned, 1, sizeof *pass->receipt);
  board->plots = carve(pinned, pass->field.plot_count, sizeof *board->plots);
  board->plot_of = carve(pinned, MFAB_MAX_PRODUCERS, sizeof *board->plot_of);
  board->pin_changes = carve(pinned, terms->pin ? listed : 0, sizeof *board->pin_changes);
  board->hold_changes = carve(pinned, listed, sizeof *board->hold_changes);
  board->shortlists[0] = carve(pinned, listed, MFAB_LIST_BYTES_PER_TILE);
  board->shortlists[1] = carve(pinned, listed, MFAB_LIST_BYTES_PER_TILE);

  pass->field.plots = board->device_plots;
  pass->field.plot_of = board->device_plot_of;
  pass->field.pins = board->pins;
}

static mfab_status_t allocate(mfab_board_t *board) {
  mfab_device_t *device = board->device;
  carver_t on_device = {0};
  carver_t pinned = {0};
  lay_out(board, &on_device, &pinned);
  mfab_status_t status =
      mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, on_device.bytes, &board->device_memory);
  if (status == MFAB_OK)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, pinned.bytes, &board->pinned_memory);
  if (status == MFAB_OK)
    lay_out(board, &(carver_t){board->device_memory, 0}, &(carver_t){board->pinned_memory, 0});
  return status;
}

static mfab_status_t upload_plots(const mfab_board_t *board, mfab_stream_t stream) {
  size_t bytes = board->pass.field.plot_count * sizeof *board->plots;
  return bytes ? board->device->ops.copy(board->device_plots, board->plots, bytes, stream) : MFAB_OK;
}

static mfab_status_t survey(mfab_board_t *board, const mfab_holding_t *own) {
  mfab_device_t *device = board->device;
  for (uint32_t id = 0; id < MFAB_MAX_PRODUCERS; id++)
    board->plot_of[id] = mfab_config_knows(board->config, id) ? MFAB_ELSEWHERE : MFAB_UNKNOWN_PRODUCER;
  uint32_t first = 0;
  for (uint32_t i = 0; i < board->pass.field.plot_count; i++) {
    board->plots[i] = mfab_config_plot(board->config, own[i].producer, first);
    board->plot_of[own[i].producer] = (int16_t)i;
    first += own[i].tiles;
  }
  mfab_status_t status = upload_plots(board, device->setup_stream);
  if (status == MFAB_OK)
    status = device->ops.copy(board->device_plot_of, board->plot_of,
                              MFAB_MAX_PRODUCERS * sizeof *board->plot_of, device->setup_stream);
  return status == MFAB_OK ? mfab_stream_drain(device, device->setup_stream) : status;
}

static const mfab_pass_ops_t *ops_for(const mfab_device_t *device) {
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    return &mfab_pass_ops_cuda;
#endif
  (void)device;
  return &mfab_pass_ops_cpu;
}

mfab_status_t mfab_board_create(mfab_device_t *device, const mfab_config_t *config, const mfab_holding_t *own,
                                uint32_t own_count, mfab_subscription_t *const sources[MFAB_SOURCES],
                                mfab_board_t **board) {
  mfab_board_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the board of tiles");
  made->device = device;
  made->config = config;
  made->ops = ops_for(device);
  made->pass.rules.observers = config->terms.observers;
  made->pass.multiprocessors = (uint32_t)device->info.multiprocessors;
  made->pass.field.plot_count = own_count;
  for (uint32_t i = 0; i < own_count; i++)
    made->pass.field.tiles += own[i].tiles;
  for (uint32_t sheet = 0; sheet < MFAB_SHEETS; sheet++)
    made->sheet_round[sheet] = sheet;

  mfab_status_t status = made->ops->prepare(&made->pass);
  for (uint32_t source = 0; status == MFAB_OK && source < MFAB_SOURCES; source++) {
    made->sources[source] = sources[source];
    if (sources[source])
      status = mfab_subscription_attach(sources[source], MFAB_RING_LAYOUT, &made->hearing.views[source]);
  }
  if (status == MFAB_OK)
    status = device->ops.event_create(&made->ended);
  if (status == MFAB_OK)
    status = allocate(made);
  if (status == MFAB_OK)
    status = survey(made, own);
  if (status != MFAB_OK)
    return mfab_first_error(status, mfab_board_destroy(made));
  *board = made;
  return MFAB_OK;
}

mfab_status_t mfab_board_destroy(mfab_board_t *board) {
  if (!board)
    return MFAB_OK;
  mfab_device_t *device = board->device;
  mfab_deadline_t deadline = mfab_deadline_after(device->info.timeout_s);
  mfab_status_t status;
  while ((status = mfab_board_poll(board)) == MFAB_QUEUED)
    if (!mfab_deadline_pause(&deadline))
      return mfab_fail_wait(&deadline, "for the GPU to finish a shortlist");
  if (board->device_memory)
    status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_DEVICE, board->device_memory));
  if (board->pinned_memory)
    status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, board->pinned_memory));
  if (board->ended)
    status = mfab_first_error(status, device->ops.event_destroy(board->ended));
  free(board);
  return status;
}

void mfab_board_pin(mfab_board_t *board, const mfab_decision_t *decision) {
  uint64_t until = decision->round + 1 + board->config->terms.pin;
  for (uint32_t i = 0; board->pins && i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    int plot = board->plot_of[choice->producer];
    if (plot < 0 || choice->rank < 0 || board->pin_change_count == board->pass.field.tiles)
      continue;
    /* Only a tile's own score renews its pin, so that every pin ends. */
    board->pin_changes[board->pin_change_count++] =
        (mfab_pin_change_t){.index = board->plots[plot].first + choice->tile,
                            .rank = (uint32_t)choice->rank,
                            .until = choice->reason == MFAB_REASON_SCORE ? until : 0};
  }
}

/* Gives each sheet of a past round to a round to come. The usual one is wiped within the hearing. */
static mfab_status_t turn_sheets(mfab_board_t *board, bool hears, mfab_stream_t stream) {
  const mfab_pass_t *pass = &board->pass;
  board->hearing.wipes = false;
  for (uint64_t round = pass->rules.round; round < pass->rules.round + MFAB_SHEETS; round++) {
    uint32_t sheet = round % MFAB_SHEETS;
    if (board->sheet_round[sheet] == round)
      continue;
    bool written = board->counts.on_sheet[sheet] != board->wiped_at[sheet] && pass->field.tiles;
    board->sheet_round[sheet] = round;
    board->wiped_at[sheet] = board->counts.on_sheet[sheet];
    if (written && hears && round == pass->rules.round + MFAB_HEARD_ROUNDS) {
      board->hearing.wipes = true;
    } else if (written) {
      mfab_status_t status = board->device->ops.fill(mfab_sheet(pass, round), 0,
                                                     mfab_sheet_words(pass) * sizeof(uint32_t), stream);
      if (status != MFAB_OK)
        return status;
    }
  }
  return MFAB_OK;
}

/* A lossless round changes at most K holds. A live one may leave some for the next. */
static mfab_status_t change_holds(mfab_board_t *board, mfab_holds_t *holds, mfab_stream_t stream) {
  uint32_t count = 0;
  for (uint32_t producer, tile, hold;
       count < board->config->terms.focus && mfab_holds_take_change(holds, &producer, &tile, &hold);)
    board->hold_changes[count++] =
        (mfab_hold_change_t){board->plots[board->plot_of[producer]].first + tile, hold};
  if (count == 0)
    return MFAB_OK;
  board->pass.field.holds = board->holds;
  return board->ops->hold(board->holds, board->hold_changes, count, stream);
}

static mfab_status_t shortlist(mfab_board_t *board, const mfab_pass_plan_t *plan, mfab_stream_t stream) {
  mfab_pass_t *pass = &board->pass;
  mfab_status_t status = MFAB_OK;
  if (board->producer_version != plan->selector->producer_version) {
    board->producer_version = plan->selector->producer_version;
    mfab_selector_weigh(plan->selector, board->plots, pass->field.plot_count);
    status = upload_plots(board, stream);
  }
  if (status == MFAB_OK && board->pin_change_count)
    status = board->ops->pin(board->pins, board->pin_changes, board->pin_change_count, stream);
  board->pin_change_count = 0;
  if (status == MFAB_OK && plan->holds)
    status = change_holds(board, plan->holds, stream);
  pass->rules = plan->selector->rules;
  pass->field.map = plan->map;
  pass->field.readings = mfab_sheet(pass, plan->round);
  pass->shortlist = board->shortlists[plan->round % 2];
  return status == MFAB_OK ? board->ops->shortlist(pass, stream) : status;
}

mfab_status_t mfab_board_begin(mfab_board_t *board, const mfab_pass_plan_t *plan, mfab_stream_t stream) {
  mfab_pass_t *pass = &board->pass;
  pass->rules.round = plan->round;
  pass->number++;
  bool hears = false;
  for (uint32_t source = 0; source < MFAB_SOURCES; source++) {
    board->hearing.subscriptions[source] = plan->hears[source] ? board->sources[source] : NULL;
    hears |= board->hearing.subscriptions[source] != NULL;
  }
  board->hearing.expected = plan->expected;
  mfab_status_t status = turn_sheets(board, hears, stream);
  if (status == MFAB_OK && hears)
    status = board->ops->hear(pass, &board->hearing, stream);
  if (status == MFAB_OK)
    status = plan->selector ? shortlist(board, plan, stream) : board->ops->report(pass, stream);
  if (status == MFAB_OK)
    status = board->device->ops.event_record(board->ended, stream);
  board->running = status == MFAB_OK;
  board->checked_ns = mfab_clock_ns();
  return status;
}

mfab_status_t mfab_board_poll(mfab_board_t *board) {
  if (!board->running)
    return MFAB_OK;
  const mfab_receipt_t *receipt = board->pass.receipt;
  if (__atomic_load_n(&receipt->pass, __ATOMIC_ACQUIRE) == board->pass.number) {
    board->running = false;
    board->counts = receipt->counts;
    board->shortlisted = (uint32_t)receipt->shortlisted;
    return MFAB_OK;
  }
  uint64_t now_ns = mfab_clock_ns();
  if (now_ns - board->checked_ns < FAULT_CHECK_NS)
    return MFAB_QUEUED;
  board->checked_ns = now_ns;
  mfab_status_t status = board->device->ops.event_query(board->ended);
  board->running = status >= 0;
  return status < 0 ? status : MFAB_QUEUED;
}

const mfab_counts_t *mfab_board_counts(const mfab_board_t *board) {
  return &board->counts;
}

uint64_t mfab_board_heard_through(const mfab_board_t *board, uint64_t round) {
  uint64_t heard = 0;
  for (uint32_t source = 0; source < MFAB_SOURCES; source++)
    heard += board->counts.heard[source];
  for (uint32_t sheet = 0; sheet < MFAB_SHEETS; sheet++)
    if (board->sheet_round[sheet] > round)
      heard -= board->counts.on_sheet[sheet] - board->wiped_at[sheet];
  return heard;
}

mfab_list_t mfab_board_shortlist(const mfab_board_t *board) {
  return mfab_list_in(board->pass.shortlist, board->shortlisted);
}
