#include "consensus/score/board.h"

#include "local/clock.h"
#include "local/device/backend.h"
#include "local/error.h"

#include <stdlib.h>

enum {
  FAULT_CHECK_NS = 1000000
}; /* a kernel that faults writes no receipt, so its event is asked this often */

struct mfab_board {
  mfab_device_t *device;
  const mfab_terms_t *terms;
  const mfab_pass_ops_t *ops;
  mfab_hearing_t hearing;
  mfab_subscription_t *sources[MFAB_SOURCES];

  mfab_layout_t layouts[2];
  mfab_layout_t *layout;
  mfab_layout_t *other;        /* for `coming`; else it may hold the last shortlist of the config before */
  const mfab_config_t *coming; /* NULL unless the board has yet to change over to it */
  uint32_t room;               /* the most tiles that a config may give this home */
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

static const mfab_pass_ops_t *ops_for(const mfab_device_t *device) {
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    return &mfab_pass_ops_cuda;
#endif
  (void)device;
  return &mfab_pass_ops_cpu;
}

/* An allocation may wait for the whole GPU, where a kernel may be waiting for this rank. So both layouts are
 * allocated now, unless the home is larger than max_tiles: it may never reconfigure, and would pay double. */
static mfab_status_t reserve_layouts(mfab_board_t *board, const mfab_config_t *config, const uint32_t *own,
                                     uint32_t own_count) {
  const mfab_terms_t *terms = board->terms;
  uint32_t tiles = 0;
  for (uint32_t i = 0; i < own_count; i++)
    tiles += config->tiles_of[own[i]];
  board->room = tiles > terms->max_tiles ? tiles : terms->max_tiles;
  mfab_status_t status = mfab_layout_reserve(board->layout, board->device, terms, board->room);
  if (status != MFAB_OK || tiles > terms->max_tiles)
    return status;
  return mfab_layout_reserve(board->other, board->device, terms, board->room);
}

mfab_status_t mfab_board_create(mfab_device_t *device, const mfab_config_t *config, const uint32_t *own,
                                uint32_t own_count, mfab_subscription_t *const sources[MFAB_SOURCES],
                                mfab_board_t **board) {
  mfab_board_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the board of tiles");
  made->device = device;
  made->terms = &config->terms;
  made->ops = ops_for(device);
  made->layout = &made->layouts[0];
  made->other = &made->layouts[1];
  mfab_pass_t *pass = &made->layout->pass;
  pass->multiprocessors = (uint32_t)device->info.multiprocessors;
  for (uint32_t sheet = 0; sheet < MFAB_SHEETS; sheet++)
    made->sheet_round[sheet] = sheet;

  mfab_status_t status = made->ops->prepare(pass);
  for (uint32_t source = 0; status == MFAB_OK && source < MFAB_SOURCES; source++) {
    made->sources[source] = sources[source];
    if (sources[source])
      status = mfab_subscription_attach(sources[source], MFAB_RING_LAYOUT, &made->hearing.views[source]);
  }
  if (status == MFAB_OK)
    status = device->ops.event_create(&made->ended);
  if (status == MFAB_OK)
    status =
        mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sizeof *pass->workspace, (void **)&pass->workspace);
  if (status == MFAB_OK)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof *pass->receipt, (void **)&pass->receipt);
  if (status == MFAB_OK)
    status = reserve_layouts(made, config, own, own_count);
  if (status == MFAB_OK)
    status = mfab_layout_build(made->layout, device, config, own, own_count);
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
  status =
      mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_DEVICE, board->layout->pass.workspace));
  status =
      mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, board->layout->pass.receipt));
  status = mfab_first_error(status, mfab_layout_free(board->layout, device));
  status = mfab_first_error(status, mfab_layout_free(board->other, device));
  if (board->ended)
    status = mfab_first_error(status, device->ops.event_destroy(board->ended));
  free(board);
  return status;
}

/* Those that stay keep their order, and the others follow by id. Returns their number. */
static uint32_t list_own(const mfab_layout_t *layout, const mfab_config_t *config, uint32_t home,
                         uint32_t *own) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < layout->pass.field.plot_count; i++) {
    uint32_t id = layout->plots[i].producer;
    if (mfab_config_knows(config, id) && config->home_of[id] == home)
      own[count++] = id;
  }
  for (uint32_t i = 0; i < config->producers; i++) {
    uint32_t id = config->holdings[i].producer;
    if (config->home_of[id] == home && layout->plot_of[id] < 0)
      own[count++] = id;
  }
  return count;
}

mfab_status_t mfab_board_prepare(mfab_board_t *board, const mfab_config_t *coming, uint32_t home) {
  mfab_status_t status = MFAB_OK;
  if (!board->other->on_device)
    status = mfab_layout_reserve(board->other, board->device, board->terms, board->room);
  if (status != MFAB_OK)
    return status;
  uint32_t *own = malloc((coming->producers + 1) * sizeof *own);
  if (!own)
    return mfab_fail_memory("the board of tiles");
  mfab_pass_t *pass = &board->layout->pass;
  mfab_pass_t *next = &board->other->pass;
  *next = *pass;
  status =
      mfab_layout_build(board->other, board->device, coming, own, list_own(board->layout, coming, home, own));
  free(own);
  if (status != MFAB_OK)
    return status;
  board->coming = coming;
  pass->coming_round = (uint32_t)coming->round;
  pass->coming = (mfab_table_t){next->field.plots, next->field.plot_of, next->sheets, next->field.tiles};
  return MFAB_OK;
}

const mfab_layout_t *mfab_board_layout(const mfab_board_t *board, uint64_t round) {
  return board->coming && round >= board->coming->round ? board->other : board->layout;
}

static mfab_status_t change_pins(mfab_board_t *board, mfab_stream_t stream) {
  uint32_t count = board->pin_change_count;
  board->pin_change_count = 0;
  return count ? board->ops->pin(board->layout->pins, board->layout->pin_changes, count, stream) : MFAB_OK;
}

static mfab_status_t change_over(mfab_board_t *board, mfab_stream_t stream) {
  mfab_layout_t *former = board->layout;
  mfab_status_t status = change_pins(board, stream);
  if (status == MFAB_OK)
    status = mfab_layout_inherit(board->other, former, board->device, board->coming, stream);
  board->layout = board->other;
  board->layout->pass.number = former->pass.number;
  board->other = former;
  board->coming = NULL;
  board->producer_version = 0; /* its plots have full trust */
  return status;
}

void mfab_board_pin(mfab_board_t *board, const mfab_decision_t *decision) {
  uint64_t until = decision->round + 1 + board->terms->pin;
  for (uint32_t i = 0; board->layout->pins && i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    int plot = board->layout->plot_of[choice->producer];
    if (plot < 0 || choice->rank < 0 || board->pin_change_count == board->layout->pass.field.tiles)
      continue;
    /* Only a tile's own score renews its pin, so that every pin ends. */
    board->layout->pin_changes[board->pin_change_count++] =
        (mfab_pin_change_t){.index = board->layout->plots[plot].first + choice->tile,
                            .rank = (uint32_t)choice->rank,
                            .until = choice->reason == MFAB_REASON_SCORE ? until : 0};
  }
}

/* Gives each sheet of a past round to a round to come. The usual one is wiped within the hearing. */
static mfab_status_t turn_sheets(mfab_board_t *board, bool hears, mfab_stream_t stream) {
  const mfab_pass_t *pass = &board->layout->pass;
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
       count < board->terms->focus && mfab_holds_take_change(holds, &producer, &tile, &hold);)
    board->layout->hold_changes[count++] =
        (mfab_hold_change_t){board->layout->plots[board->layout->plot_of[producer]].first + tile, hold};
  if (count == 0)
    return MFAB_OK;
  board->layout->pass.field.holds = board->layout->holds;
  return board->ops->hold(board->layout->holds, board->layout->hold_changes, count, stream);
}

static mfab_status_t shortlist(mfab_board_t *board, const mfab_pass_plan_t *plan, mfab_stream_t stream) {
  mfab_pass_t *pass = &board->layout->pass;
  mfab_status_t status = MFAB_OK;
  if (board->producer_version != plan->selector->producer_version) {
    board->producer_version = plan->selector->producer_version;
    mfab_selector_weigh(plan->selector, board->layout->plots, pass->field.plot_count);
    status = mfab_layout_upload_plots(board->layout, board->device, stream);
  }
  if (status == MFAB_OK)
    status = change_pins(board, stream);
  if (status == MFAB_OK && plan->holds)
    status = change_holds(board, plan->holds, stream);
  pass->rules = plan->selector->rules;
  pass->field.map = plan->map;
  pass->field.readings = mfab_sheet(pass, plan->round);
  pass->shortlist = board->layout->shortlists[plan->round % 2];
  return status == MFAB_OK ? board->ops->shortlist(pass, stream) : status;
}

mfab_status_t mfab_board_begin(mfab_board_t *board, const mfab_pass_plan_t *plan, mfab_stream_t stream) {
  bool changes_over = board->coming && plan->selector && plan->round == board->coming->round;
  mfab_status_t status = changes_over ? change_over(board, stream) : MFAB_OK;
  if (status != MFAB_OK)
    return status;
  mfab_pass_t *pass = &board->layout->pass;
  pass->rules.round = plan->round;
  pass->number++;
  bool hears = false;
  for (uint32_t source = 0; source < MFAB_SOURCES; source++) {
    board->hearing.subscriptions[source] = plan->hears[source] ? board->sources[source] : NULL;
    hears |= board->hearing.subscriptions[source] != NULL;
  }
  board->hearing.expected = plan->expected;
  status = turn_sheets(board, hears, stream);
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
  const mfab_receipt_t *receipt = board->layout->pass.receipt;
  if (__atomic_load_n(&receipt->pass, __ATOMIC_ACQUIRE) == board->layout->pass.number) {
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
  return mfab_list_in(board->layout->pass.shortlist, board->shortlisted);
}
