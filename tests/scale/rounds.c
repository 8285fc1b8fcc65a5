/* usage: scale_rounds maps|signals ROUNDS
 * Plays rounds on real ranks, checks each decision and each tile, and prints what they cost as JSON. */
#include "fabric/fabric_state.h"
#include "transport/group/group_state.h"

#include <mailfab/mailfab.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TILES = 1024, FOCUS = 64, WARM_ROUNDS = 8, IDLE_POLLS = 200, NAP_NS = 200000 };
enum { RECORDS = (TILES + MFAB_SIGNAL_SCORES - 1) / MFAB_SIGNAL_SCORES };

typedef struct cost {
  double open_cpu_s;
  double round_cpu_s;
  double round_s;
  double poll_cpu_s;
  double messages; /* received, a round */
  double records;
  double resident_bytes;
  double analysed;
} cost_t;

typedef struct tap {
  mfab_listener_t call;
  void *context;
} tap_t;

static mfab_fabric_t *fabric;
static mfab_rounds_t *rounds;
static uint32_t rank;
static uint32_t ranks;
static uint64_t messages;
static uint64_t analysed;

static void require(bool holds, const char *what) {
  if (holds)
    return;
  (void)fprintf(stderr, "scale_rounds: %s\n", what);
  exit(EXIT_FAILURE);
}

static mfab_status_t checked(mfab_status_t status) {
  require(status >= 0, mfab_last_error());
  return status;
}

static double seconds(clockid_t clock) {
  struct timespec now;
  require(clock_gettime(clock, &now) == 0, "there is no clock");
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Pages that ranks share are divided among them. Those of files, such as libraries, are left out. */
static double resident_bytes(void) {
  FILE *file = fopen("/proc/self/smaps_rollup", "re");
  require(file, "cannot read /proc/self/smaps_rollup");
  double bytes = 0;
  for (char line[128]; fgets(line, sizeof line, file);)
    if (strncmp(line, "Pss_Anon:", 9) == 0 || strncmp(line, "Pss_Shmem:", 10) == 0)
      bytes += 1024 * strtod(strchr(line, ':') + 1, NULL);
  require(fclose(file) == 0, "cannot close /proc/self/smaps_rollup");
  return bytes;
}

static mfab_status_t count_message(void *context, int peer, const void *body, size_t bytes) {
  const tap_t *tap = context;
  messages += (uint32_t)peer != rank;
  return tap->call(tap->context, peer, body, bytes);
}

static void tap_listeners(void) {
  static tap_t taps[MFAB_MESSAGE_KINDS];
  for (int kind = MFAB_MESSAGE_GATHER + 1; kind < MFAB_MESSAGE_KINDS; kind++) {
    taps[kind] = (tap_t){fabric->group->listeners[kind].call, fabric->group->listeners[kind].context};
    if (taps[kind].call)
      mfab_group_listen(fabric->group, (mfab_message_kind_t)kind, count_message, &taps[kind]);
  }
}

/* The best tiles of a round lie on a few ranks, which change, so most of them must travel. */
static float score_of(uint64_t round, uint32_t producer, uint32_t tile) {
  uint32_t turn = (uint32_t)((producer + round) % ranks);
  return turn < 2 && tile % (2 * TILES / FOCUS) == 0 ? 0.75F : (float)(tile + 1) / (4 * TILES);
}

static void close_with_map(uint64_t round, float *map) {
  for (uint32_t tile = 0; tile < TILES; tile++)
    map[tile] = score_of(round, rank, tile);
  checked(mfab_round_close_scores(rounds, map, 0, NULL));
}

static void close_with_signals(uint64_t round, mfab_signal_t *records) {
  for (uint32_t tile = 0; tile < TILES; tile++) {
    mfab_signal_t *record = &records[tile / MFAB_SIGNAL_SCORES];
    if (tile % MFAB_SIGNAL_SCORES == 0)
      *record =
          (mfab_signal_t){.round = (uint32_t)round, .producer = rank, .first_tile = tile, .observers = 1};
    record->scores[record->tiles++] = score_of(round, rank, tile);
  }
  for (uint64_t done = 0, pushed = 0; done < RECORDS; done += pushed)
    if (checked(mfab_pbm_try_push_bulk(mfab_rounds_signals(rounds), records + done, sizeof *records,
                                       RECORDS - done, &pushed, NULL)) == MFAB_FULL)
      checked(mfab_progress(fabric));
  checked(mfab_round_close(rounds, RECORDS, 0, NULL));
}

/* A rank naps when it has nothing to do, so that its CPU time is mostly work. */
static void work(void) {
  mfab_ftm_t *focus = mfab_fabric_focus(fabric);
  for (mfab_lease_t lease; checked(mfab_ftm_try_pop(focus, &lease, NULL)) == MFAB_OK; analysed++) {
    require(*(const uint32_t *)lease.item.tensor.data == lease.item.producer * TILES + lease.item.tile,
            "a tile holds another's data");
    checked(mfab_ftm_release(focus, &lease, MFAB_NO_INSIGHT, NULL));
  }
  (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NS * (long)ranks / 4},
                  NULL); /* a signal only shortens it */
}

static void play_round(uint64_t round, bool by_map, void *scores, uint32_t *tiles) {
  if (by_map)
    close_with_map(round, scores);
  else
    close_with_signals(round, scores);
  const mfab_decision_t *decision = NULL;
  while (checked(mfab_round_try_decide(rounds, &decision)) == MFAB_EMPTY)
    work();
  require(decision->count == FOCUS, "a decision is short");
  mfab_item_t items[FOCUS] = {0};
  uint32_t own = 0;
  for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + FOCUS; choice++) {
    require(score_of(round, choice->producer, choice->tile) > 0.5F, "a tile was wrongly chosen");
    if ((uint32_t)choice->home == rank)
      checked(mfab_tensor_dense(&items[own++].tensor, &tiles[choice->tile],
                                (mfab_dtype_t){MFAB_DTYPE_UINT, 32, 1}, 0, NULL));
  }
  checked(mfab_round_hand_over(rounds, items, own, NULL, NULL));
}

static uint64_t records_received(void) {
  mfab_fabric_stats_t stats = {.size = sizeof stats};
  checked(mfab_fabric_get_stats(fabric, &stats));
  return stats.records_received;
}

static void measure(bool by_map, uint64_t count, cost_t *cost) {
  static mfab_signal_t scores[RECORDS];
  mfab_pool_t *pool = NULL;
  uint32_t *tiles = NULL;
  checked(mfab_fabric_create_pool(fabric, TILES * sizeof *tiles, 1, &pool));
  checked(mfab_pool_try_acquire(pool, (void **)&tiles, NULL));
  for (uint32_t tile = 0; tile < TILES; tile++)
    tiles[tile] = rank * TILES + tile;
  for (uint64_t round = 0; round < WARM_ROUNDS + count; round++) {
    if (round == WARM_ROUNDS) {
      cost->round_cpu_s = seconds(CLOCK_PROCESS_CPUTIME_ID);
      cost->round_s = seconds(CLOCK_MONOTONIC);
      cost->records = (double)records_received();
      messages = 0;
    }
    play_round(round, by_map, scores, tiles);
  }
  cost->round_cpu_s = (seconds(CLOCK_PROCESS_CPUTIME_ID) - cost->round_cpu_s) / (double)count;
  cost->round_s = (seconds(CLOCK_MONOTONIC) - cost->round_s) / (double)count;
  cost->records = ((double)records_received() - cost->records) / (double)count;
  cost->messages = (double)messages / (double)count;
  while (checked(mfab_rounds_try_settle(rounds)) == MFAB_EMPTY)
    work();
  checked(mfab_pool_release(pool, tiles, NULL));
  cost->analysed = (double)analysed;
  cost->resident_bytes = resident_bytes();
  cost->poll_cpu_s = seconds(CLOCK_THREAD_CPUTIME_ID);
  for (int i = 0; i < IDLE_POLLS; i++)
    checked(mfab_progress(fabric));
  cost->poll_cpu_s = (seconds(CLOCK_THREAD_CPUTIME_ID) - cost->poll_cpu_s) / IDLE_POLLS;
}

static void report(const cost_t *own, uint64_t count) {
  static cost_t all[MFAB_MAX_RANKS];
  checked(mfab_fabric_allgather(fabric, own, sizeof *own, all));
  cost_t sum = {0};
  double most_messages = 0;
  for (const cost_t *cost = all; cost < all + ranks; cost++) {
    for (size_t i = 0; i < sizeof sum / sizeof(double); i++)
      ((double *)&sum)[i] += ((const double *)cost)[i];
    most_messages = cost->messages > most_messages ? cost->messages : most_messages;
  }
  require(sum.analysed == (double)((WARM_ROUNDS + count) * FOCUS), "a tile was lost or doubled");
  if (rank == 0)
    printf("{\"round_s\": %g, \"round_cpu_s\": %g, \"poll_cpu_s\": %g, \"open_cpu_s\": %g, \"messages\": %g, "
           "\"most_messages\": %g, \"records\": %g, \"resident_bytes\": %g}\n",
           sum.round_s / ranks, sum.round_cpu_s / ranks, sum.poll_cpu_s / ranks, sum.open_cpu_s / ranks,
           sum.messages, most_messages, sum.records, sum.resident_bytes / ranks);
}

int main(int argc, char **argv) {
  uint64_t count = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
  require(count > 0 && (strcmp(argv[1], "maps") == 0 || strcmp(argv[1], "signals") == 0),
          "usage: scale_rounds maps|signals ROUNDS");
  require(setenv("MAILFAB_PROGRESS", "manual", 1) == 0, "cannot set MAILFAB_PROGRESS");
  mfab_fabric_options_t options = {.size = sizeof options, .backend = MFAB_BACKEND_CPU, .timeout_s = 200};
  checked(mfab_fabric_open(&options, &fabric));
  rank = (uint32_t)mfab_fabric_rank(fabric);
  ranks = (uint32_t)mfab_fabric_ranks(fabric);
  require(ranks > 1, "it needs two ranks or more");
  mfab_producer_t producer = {.id = rank, .tiles = TILES};
  mfab_rounds_options_t terms = {
      .size = sizeof terms, .producers = &producer, .producer_count = 1, .focus = FOCUS};
  checked(mfab_rounds_create(fabric, &terms, &rounds));
  tap_listeners();
  cost_t cost = {.open_cpu_s = seconds(CLOCK_PROCESS_CPUTIME_ID)};
  measure(*argv[1] == 'm', count, &cost);
  report(&cost, count);
  return checked(mfab_fabric_close(fabric));
}
