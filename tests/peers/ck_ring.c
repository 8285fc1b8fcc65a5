/* The CPU backend beside Concurrency Kit's MPMC ring, with 128-byte records that are checked on arrival.
 * usage: peer_ck_ring [--quick]   Prints the rows as JSON. */
#include "launch/now.h"

#include <mailfab/pbm.h>

#include <ck_ring.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 4096, BULK = 256, REPEATS = 15, SPINS = 4096 };

struct record {
  _Alignas(128) uint64_t words[16];
};
CK_RING_PROTOTYPE(record, record)

typedef struct race {
  bool rival;
  uint32_t batch;
  uint64_t records;
  mfab_pbm_t *pbm;
  mfab_subscription_t *subscription;
  struct record *slots;
  ck_ring_t *ring;
} race_t;

/* The rival has no bulk call, so it takes a batch a record at a time. */
static uint64_t push(const race_t *race, struct record *records, uint64_t count) {
  uint64_t pushed = 0;
  while (race->rival && pushed < count &&
         ck_ring_enqueue_mpmc_record(race->ring, race->slots, records + pushed))
    pushed++;
  if (!race->rival &&
      (count == 1 ? mfab_pbm_try_push(race->pbm, records, sizeof *records, &pushed, NULL)
                  : mfab_pbm_try_push_bulk(race->pbm, records, sizeof *records, count, &pushed, NULL)) < 0)
    abort();
  return pushed;
}

static uint64_t pop(const race_t *race, struct record *records, uint64_t most) {
  uint64_t popped = 0;
  while (race->rival && popped < most &&
         ck_ring_dequeue_mpmc_record(race->ring, race->slots, records + popped))
    popped++;
  if (!race->rival &&
      (most == 1 ? mfab_pbm_try_pop(race->subscription, records, &popped, NULL)
                 : mfab_pbm_try_pop_bulk(race->subscription, records, most, &popped, NULL)) < 0)
    abort();
  return popped;
}

static void rest(unsigned *misses, uint64_t moved) {
  *misses = moved > 0 ? 0 : *misses + 1;
  if (*misses % SPINS == SPINS - 1)
    (void)sched_yield();
}

static void *produce(void *context) {
  const race_t *race = context;
  struct record records[BULK] = {0};
  unsigned misses = 0;
  for (uint64_t id = 0; id < race->records; id += race->batch) {
    for (uint32_t i = 0; i < race->batch; i++)
      records[i].words[0] = records[i].words[15] = id + i;
    for (uint64_t done = 0, moved; done < race->batch; done += moved)
      rest(&misses, moved = push(race, records + done, race->batch - done));
  }
  return NULL;
}

/* In M records a second, from one thread to another. */
static double run(race_t *race, uint64_t *wrong) {
  struct record records[BULK];
  unsigned misses = 0;
  pthread_t producer;
  double start_us = now_us();
  if (pthread_create(&producer, NULL, produce, race) != 0)
    abort();
  for (uint64_t id = 0, moved; id < race->records;) {
    rest(&misses, moved = pop(race, records, race->batch));
    for (uint64_t i = 0; i < moved; i++, id++)
      *wrong += records[i].words[0] != id || records[i].words[15] != id;
  }
  if (pthread_join(producer, NULL) != 0)
    abort();
  return (double)race->records / (now_us() - start_us);
}

static int order(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static uint64_t print_row(race_t race, const char *name, const char *end) {
  double rates[2][REPEATS];
  uint64_t wrong = 0;
  for (int i = 0; i < 2 * REPEATS; i++) {
    race.rival = i % 2;
    rates[i % 2][i / 2] = run(&race, &wrong);
  }
  qsort(rates[0], REPEATS, sizeof(double), order);
  qsort(rates[1], REPEATS, sizeof(double), order);
  printf(" {\"name\":\"%s\",\"value\":%.4g,\"unit\":\"M/s\",\"baseline\":\"ck_ring "
         "MPMC\",\"baseline_value\":%.4g,"
         "\"ratio\":%.3g,\"wrong\":%llu}%s\n",
         name, rates[0][REPEATS / 2], rates[1][REPEATS / 2], rates[0][REPEATS / 2] / rates[1][REPEATS / 2],
         (unsigned long long)wrong, end);
  return wrong;
}

int main(int argc, char **argv) {
  static struct record slots[CAPACITY];
  static _Alignas(128) ck_ring_t ring;
  race_t race = {.batch = 1,
                 .records = argc > 1 && strcmp(argv[1], "--quick") == 0 ? 1 << 14 : 1 << 19,
                 .slots = slots,
                 .ring = &ring};
  mfab_device_t *device = NULL;
  ck_ring_init(&ring, CAPACITY);
  if (mfab_device_open(
          &(mfab_device_options_t){.size = sizeof(mfab_device_options_t), .backend = MFAB_BACKEND_CPU},
          &device) < 0 ||
      mfab_pbm_create(device, &(mfab_pbm_options_t){.size = sizeof(mfab_pbm_options_t), .capacity = CAPACITY},
                      &race.pbm) < 0 ||
      mfab_pbm_subscribe(race.pbm, MFAB_DELIVERY_RELIABLE, &race.subscription, NULL) < 0) {
    (void)fprintf(stderr, "%s\n", mfab_last_error());
    return EXIT_FAILURE;
  }
  printf("[\n");
  uint64_t wrong = print_row(race, "cpu.single", ",");
  race.batch = BULK;
  wrong += print_row(race, "cpu.bulk", "\n]");
  return mfab_pbm_destroy(race.pbm) < 0 || mfab_device_close(device) < 0 || wrong > 0 ? EXIT_FAILURE
                                                                                      : EXIT_SUCCESS;
}
