/* The fabric under test, and what every rank does with it. Public API only. */
#ifndef MFAB_TESTS_TRANSPORT_JOB_H
#define MFAB_TESTS_TRANSPORT_JOB_H

#include "tests/support/harness.h"

#include <mailfab/mailfab.h>

MFAB_BEGIN_DECLS

typedef struct job {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_stream_t stream;
  mfab_ftm_t *focus;
  int rank;
  int ranks;
  int next; /* in a ring of the ranks */
  int previous;
} job_t;

extern job_t job;

/* The ranks that the launcher started. */
int job_ranks(void);
/* What asking for this kind gives: zmq for mpi, in a job without MPI. */
mfab_link_kind_t job_link_kind(mfab_link_kind_t wanted);
/* Starts MPI as a caller would, at the lowest thread level, and finalises it at exit. */
void job_start_mpi(void);

/* Fills in the size, and a short deadline unless there is one. */
mfab_fabric_options_t job_options(mfab_fabric_options_t options);
void job_adopt(mfab_fabric_t *fabric);
void job_open(mfab_fabric_options_t options);
mfab_status_t job_try_close(void);
void job_close(void);

double job_now_s(void);
/* Call in a loop that polls. Makes progress, and fails the test once it has waited too long. */
void job_poll(double since_s);
void job_progress_for(double seconds);
/* Makes progress until the fabric fails, but for no more than `seconds`. */
void job_await_failure(double seconds);
void job_barrier(void);
/* Collective. The value that rank `from` brings. */
uint64_t job_share(int from, uint64_t value);

mfab_link_info_t job_link(int from, int to);
mfab_fabric_stats_t job_traffic(void);

void *job_alloc(mfab_memory_kind_t kind, size_t bytes);
void job_free(mfab_memory_kind_t kind, void *memory);
/* The only block of a new pool of the fabric's, which is freed when the fabric closes. */
void *job_pool_block(size_t bytes);
void job_copy(void *to, const void *from, size_t bytes);

/* Byte `index` of the data with this seed. */
uint8_t job_byte(uint64_t seed, size_t index);
void job_fill(void *memory, size_t bytes, uint64_t seed);

enum { JOB_MOST_TAGS = 256 };

/* What an owner has heard, by `owner_tag`. */
typedef struct ledger {
  unsigned calls[JOB_MOST_TAGS];
  mfab_outcome_t outcomes[JOB_MOST_TAGS];
  float insights[JOB_MOST_TAGS];
} ledger_t;

mfab_owner_t ledger_owner(ledger_t *ledger);
void ledger_expect(const ledger_t *ledger, uint32_t first, uint32_t count, mfab_outcome_t outcome);

/* A run of bytes, whose `tag` is the seed that they were filled from. */
mfab_item_t job_bytes_item(void *memory, size_t bytes, uint64_t seed);
/* Every item must be taken. `ledger` may be null. */
void job_send(int rank, const mfab_item_t *items, uint32_t count, ledger_t *ledger);
mfab_lease_t job_pop(void);
void job_release(const mfab_lease_t *lease);
void job_expect_bytes(const mfab_item_t *item, size_t bytes, uint64_t seed);
void job_flush(void);

/* Collective. Each rank fills its memory, sends it on, and checks what it gets. True if its own was lent. */
bool job_pass_on(void *memory, size_t bytes);

MFAB_END_DECLS
#endif
