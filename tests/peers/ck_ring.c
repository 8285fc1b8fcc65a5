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

/* Concurrency Kit has no bulk call, so in cpu.bulk each of its slots holds a whole batch. */
struct batch {
  struct record records[BULK];
};
CK_RING_PROTOTYPE(batch, batch)

typedef struct trial {
  bool uses_ck;
  uint32_t batch;
  uint64_t records;
  mfab_pbm_t *pbm;
  mfab_subscription_t *subscription;
  void *slots;
  ck_ring_t *ring;
} trial_t;

static uint64_t push(const trial_t *trial, struct record *records, uint64_t count) {
  if (trial->uses_ck && trial->batch == 1)
    return ck_ring_enqueue_mpmc_record(trial->ring, trial->slots, records);
  if (trial->uses_ck)
    return ck_ring_enqueue_mpmc_batch(trial->ring, trial->slots, (struct batch *)records) ? BULK : 0;
  uint64_t pushed = 0;
  mfab_status_t status =
      count == 1 ? mfab_pbm_try_push(trial->pbm, records, sizeof *records, &pushed, NULL)
                 : mfab_pbm_try_push_bulk(trial->pbm, records, sizeof *records, count, &pushed, NULL);
  if (status < 0)
    abort();
  return pushed;
}

static uint64_t pop(const trial_t *trial, struct record *records, uint64_t most) {
  if (trial->uses_ck && trial->batch == 1)
    return ck_ring_dequeue_mpmc_record(trial->ring, trial->slots, records);
  if (trial->uses_ck)
    return ck_ring_dequeue_mpmc_batch(trial->ring, trial->slots, (struct batch *)records) ? BULK : 0;
  uint64_t popped = 0;
  mfab_status_t status = most == 1 ? mfab_pbm_try_pop(trial->subscription, records, &popped, NULL)
                                   : mfab_pbm_try_pop_bulk(trial->subscription, records, most, &popped, NULL);
  if (status < 0)
    abort();
  return popped;
}

static void back_off(unsigned *misses, uint64_t moved) {
  *misses = moved > 0 ? 0 : *misses + 1;
  if (*misses % SPINS == SPINS - 1)
    (void)sched_yield();
}

static void *produce(void *context) {
  const trial_t *trial = context;
  struct record records[BULK] = {0};
  unsigned misses = 0;
  for (uint64_t id = 0; id < trial->records; id += trial->batch) {
    for (uint32_t i = 0; i < trial->batch; i++)
      records[i].words[0] = records[i].words[15] = id + i;
    for (uint64_t done = 0, moved; done < trial->batch; done += moved)
      back_off(&misses, moved = push(trial, records + done, trial->batch - done));
  }
  return NULL;
}

/* In M records a second, from one thread to another. */
static double run(trial_t *trial, uint64_t *wrong) {
  struct record records[BULK];
  unsigned misses = 0;
  pthread_t producer;
  double start_us = now_us();
  if (pthread_create(&producer, NULL, produce, trial) != 0)
    abort();
  for (uint64_t id = 0, moved; id < trial->records;) {
    back_off(&misses, moved = pop(trial, records, trial->batch));
    for (uint64_t i = 0; i < moved; i++, id++)
      *wrong += records[i].words[0] != id || records[i].words[15] != id;
  }
  if (pthread_join(producer, NULL) != 0)
    abort();
  return (double)trial->records / (now_us() - start_us);
}

static int order(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static uint64_t print_row(trial_t trial, const char *name, const char *end) {
  double rates[2][REPEATS];
  uint64_t wrong = 0;
  ck_ring_init(trial.ring, CAPACITY / trial.batch);
  for (int i = 0; i < 2 * REPEATS; i++) {
    trial.uses_ck = i % 2;
    rates[i % 2][i / 2] = run(&trial, &wrong);
  }
  qsort(rates[0], REPEATS, sizeof(double), order);
  qsort(rates[1], REPEATS, sizeof(double), order);
  printf(" {\"name\":\"%s\",\"value\":%.4g,\"unit\":\"M/s\",\"baseline\":\"ck_ring MPMC%s\","
         "\"baseline_value\":%.4g,\"ratio\":%.3g,\"wrong\":%llu}%s\n",
         name, rates[0][REPEATS / 2], trial.batch > 1 ? " of whole batches" : "", rates[1][REPEATS / 2],
         rates[0][REPEATS / 2] / rates[1][REPEATS / 2], (unsigned long long)wrong, end);
  return wrong;
}

int main(int argc, char **argv) {
  static struct record slots[CAPACITY];
  static _Alignas(128) ck_ring_t ring;
  trial_t trial = {.batch = 1,
                   .records = argc > 1 && strcmp(argv[1], "--quick") == 0 ? 1 << 14 : 1 << 19,
                   .slots = slots,
                   .ring = &ring};
  mfab_device_t *device = NULL;
  if (mfab_device_open(
          &(mfab_device_options_t){.size = sizeof(mfab_device_options_t), .backend = MFAB_BACKEND_CPU},
          &device) < 0 ||
      mfab_pbm_create(device, &(mfab_pbm_options_t){.size = sizeof(mfab_pbm_options_t), .capacity = CAPACITY},
                      &trial.pbm) < 0 ||
      mfab_pbm_subscribe(trial.pbm, MFAB_DELIVERY_RELIABLE, &trial.subscription, NULL) < 0) {
    (void)fprintf(stderr, "%s\n", mfab_last_error());
    return EXIT_FAILURE;
  }
  printf("[\n");
  uint64_t wrong = print_row(trial, "cpu.single", ",");
  trial.batch = BULK;
  wrong += print_row(trial, "cpu.bulk", "\n]");
  return mfab_pbm_destroy(trial.pbm) < 0 || mfab_device_close(device) < 0 || wrong > 0 ? EXIT_FAILURE
                                                                                       : EXIT_SUCCESS;
}
