/* A fabric joins the mailboxes of all ranks. One thread at a time may call it; its mailboxes take any.
 * Every rank makes the collective calls, in the same order; meeting another call is an error. */
#ifndef MAILFAB_FABRIC_H
#define MAILFAB_FABRIC_H

#include <mailfab/ftm.h>
#include <mailfab/link.h>
#include <mailfab/pool.h>

MFAB_BEGIN_DECLS

/* This rank's part of a job. It owns a device, an outbox, an inbox and a focus mailbox. */
typedef struct mfab_fabric mfab_fabric_t;

/* For mfab_fabric_open. Zero is each field's default. */
typedef struct mfab_fabric_options {
  size_t size;
  mfab_backend_t backend;     /* default: MAILFAB_BACKEND */
  int gpu;                    /* MFAB_GPU(ordinal); default: the least used GPU near this rank's cores */
  double timeout_s;           /* default: MAILFAB_TIMEOUT */
  mfab_link_kind_t transport; /* default: MAILFAB_TRANSPORT. A named kind that cannot be had is an error */
  uint32_t record_bytes;      /* of the outbox and the inbox: 128 (default) or 256 */
  uint64_t mailbox_records;   /* in each of their rings; default 65,536, less past 8 ranks on a host */
  uint64_t lane_bytes;        /* records in flight by nccl, mpi or a lane; default: MAILFAB_LANE_BYTES */
  uint64_t staging_bytes;     /* kept for copied tensors from each peer; default: MAILFAB_STAGING_BYTES */
  uint32_t focus_capacity;    /* also the tensors in flight to each peer; default 1,024 */
  uint32_t focus_producer_cap;
  mfab_overflow_t focus_overflow; /* demoted items go to the inbox */
  bool copy_tensors;              /* gather tensors into a p2p or shm peer's memory, rather than lend them */
  bool bind_cores;                /* bind this thread near its GPU, unless the launcher bound it */
  const char *abstain;            /* why this rank cannot start: the open then fails with it on every rank */
  /* Whom to join; see <mailfab/group.h>. Default: the launcher's ranks. */
  const struct mfab_group_options *group;
  /* Of the tensors in flight to each peer; two always pass. The default is 1 GiB, beside those in pools and
   * regions. A value that is given counts those too. */
  uint64_t focus_bytes;
  /* Without MPI: the silence after which a rank is evicted, up to a quarter of the timeout. It also lets
   * ranks come back; see <mailfab/members.h>. Default: MAILFAB_EVICT, which is 0 for neither. */
  double evict_s;
  bool starts_with_majority; /* with `evict_s`, the open need not wait for every rank; or MAILFAB_START */
  /* Takes the place of `evict_s` if neither that nor MAILFAB_EVICT is given, as far as the timeout allows. */
  double default_evict_s;
} mfab_fabric_options_t;

/* What moves a rank's links. */
typedef enum mfab_progress_kind {
  MFAB_PROGRESS_MANUAL,        /* only its calls, as MAILFAB_PROGRESS asks */
  MFAB_PROGRESS_THREAD,        /* a thread too, between its calls */
  MFAB_PROGRESS_BARRED_BY_MPI, /* only its calls: a peer needs MPI, which is below MPI_THREAD_MULTIPLE */
} mfab_progress_kind_t;

/* Where a rank runs. */
typedef struct mfab_rank_info {
  size_t size;
  mfab_backend_t backend;
  int ordinal; /* of its GPU, as that rank numbers it; -1 for none */
  char host[64];
  char device[64];
  char cores[64];   /* where it may run */
  char advice[160]; /* what would make it faster, or empty */
  mfab_progress_kind_t progress;
} mfab_rank_info_t;

/* Collective over the launcher's ranks, or this process alone. It fails on every rank or on none. It refuses
 * a job whose launcher started more ranks than MPI joined. `bind_cores` also sets the process's default
 * thread attributes, so that threads that start later, such as decoders, keep all the cores. */
MFAB_API mfab_status_t mfab_fabric_open(const mfab_fabric_options_t *options, mfab_fabric_t **fabric);
/* Collective. Waits for leases up to the deadline; tensors that were never popped return to their owners.
 * Records that this rank has not read are discarded. The handle is gone whatever the status.
 *
 * MPI cannot cancel a transfer. If the fabric failed during one, that memory stays allocated, and MPI may
 * still read a CPU rank's tensors that have ended as MFAB_OUTCOME_LOST. */
MFAB_API mfab_status_t mfab_fabric_close(mfab_fabric_t *fabric);

/* The rank that mpirun, srun, torchrun or MAILFAB_RANK gave this process, or 0. Needs no fabric. */
MFAB_API int mfab_launcher_rank(void);

/* This rank's number, which counts from 0 and never changes. -1 for NULL. */
MFAB_API int mfab_fabric_rank(const mfab_fabric_t *fabric);
/* The number of ranks in the job, with those that are lost. 0 for NULL. */
MFAB_API int mfab_fabric_ranks(const mfab_fabric_t *fabric);
/* The device that the fabric chose for this rank. The fabric closes it. */
MFAB_API mfab_device_t *mfab_fabric_device(mfab_fabric_t *fabric);
/* What any rank said of itself when it joined. Not collective, and does not wait. */
MFAB_API mfab_status_t mfab_fabric_get_rank_info(const mfab_fabric_t *fabric, int rank,
                                                 mfab_rank_info_t *info);
/* The link between any two ranks, and why it was chosen. Not collective, and does not wait. */
MFAB_API mfab_status_t mfab_fabric_get_link_info(const mfab_fabric_t *fabric, int from, int to,
                                                 mfab_link_info_t *info);
/* This rank's traffic since the open. Not collective, and does not wait. */
MFAB_API mfab_status_t mfab_fabric_get_stats(const mfab_fabric_t *fabric, mfab_fabric_stats_t *stats);

/* Whether the fabric outlives ranks that die after it has opened, as it does without MPI, and under Open MPI
 * 5 with `--with-ft ulfm`. Tensors that they held then return as MFAB_OUTCOME_LOST, a send to one is
 * MFAB_ERR_PEER, and in a gather it gives zeros. Every survivor learns of a death within some
 * mfab_progress. */
MFAB_API bool mfab_fabric_tolerates_loss(const mfab_fabric_t *fabric);
/* Whether `rank` is out of the job, as far as this rank knows yet. False for a rank that does not exist. */
MFAB_API bool mfab_fabric_is_lost(const mfab_fabric_t *fabric, int rank);

/* Drives the links and the rounds, runs owners' callbacks, and notices failures. Does not wait.
 * Between calls a thread drives the links alone, and the next call reports an error that it met. */
MFAB_API mfab_status_t mfab_progress(mfab_fabric_t *fabric);
/* For a language binding that puts its users' callbacks off until a call returns, which a wait may never do
 * without them. Once a wait on the fabric has lasted a millisecond, it calls `hook` between polls. The hook
 * may call the fabric, but not close it, make a collective call or call the rounds. NULL removes it. */
MFAB_API mfab_status_t mfab_fabric_set_wait_hook(mfab_fabric_t *fabric, void (*hook)(void *context),
                                                 void *context);

/* The mailbox for broadcasts, which the fabric owns. Records pushed to it reach every other rank's inbox, in
 * order; over p2p and shm links the push itself stores them there. A rank reads its own by subscribing to
 * it. Forwarding to peers on other links takes one of its subscriptions. */
MFAB_API mfab_pbm_t *mfab_fabric_outbox(mfab_fabric_t *fabric);
/* The mailbox in which other ranks' records arrive, which the fabric owns. They wait there for its first
 * subscription. A rank whose subscriptions are all lossy holds no sender back. */
MFAB_API mfab_pbm_t *mfab_fabric_inbox(mfab_fabric_t *fabric);
/* The mailbox in which tensors, messages and the rounds' tiles arrive, which the fabric owns. */
MFAB_API mfab_ftm_t *mfab_fabric_focus(mfab_fabric_t *fabric);

/* Sends the first whole records that there is room for to one rank's inbox, and stores their number in
 * `*sent` at once. `records` is read in stream order. */
MFAB_API mfab_status_t mfab_fabric_try_send_records(mfab_fabric_t *fabric, int rank, const void *records,
                                                    uint64_t count, uint64_t *sent, mfab_stream_t stream);

/* A view for mfab::producer, by which kernels push to one rank's inbox, in order with the sends above. Pass
 * MFAB_RING_LAYOUT as `layout`. From then on, each send to that rank waits for a short kernel. */
MFAB_API mfab_status_t mfab_fabric_attach_peer(mfab_fabric_t *fabric, int rank, uint32_t layout,
                                               mfab_pbm_view_t *view);

/* As mfab_ftm_try_push_bulk, into the focus mailbox of `rank`, which may be this one. The owner hears the
 * reader's outcome and insight within mfab_progress. A tensor that is copied arrives dense.
 * On a p2p link, a tensor with an owner is lent from any GPU memory that can be exported, registered or not.
 * A tensor that is leased from another rank may be sent on, and its lease released at once: its memory goes
 * back only when the send is done with it. */
MFAB_API mfab_status_t mfab_fabric_try_send_tensors(mfab_fabric_t *fabric, int rank, const mfab_item_t *items,
                                                    uint32_t count, const mfab_owner_t *owner, uint32_t *sent,
                                                    mfab_stream_t stream);

/* What holds the space to `rank`. It does not wait. A peer is asked what it has leased once sends to it, a
 * flush or this call have seen nothing return for a millisecond, and its answer comes with some progress. */
MFAB_API mfab_status_t mfab_fabric_get_backlog(mfab_fabric_t *fabric, int rank,
                                               mfab_tensor_backlog_t *backlog);

/* Makes progress until the focus mailbox has an item waiting. At the deadline it stops the fabric on every
 * rank, as any wait does. To wait without end, poll mfab_progress and mfab_ftm_try_pop. */
MFAB_API mfab_status_t mfab_fabric_wait_focus(mfab_fabric_t *fabric);
/* Waits for `stream`. Then makes progress until the records pushed and sent so far are in their inboxes,
 * every tensor sent has returned to its owner, and every tile that a kernel lent has ended. It does not wait
 * for the records to be popped. */
MFAB_API mfab_status_t mfab_fabric_flush(mfab_fabric_t *fabric, mfab_stream_t stream);

/* p2p and shm peers read tensors in a fabric's pool or a registered region without a copy.
 * The fabric destroys its pools when it closes. */
MFAB_API mfab_status_t mfab_fabric_create_pool(mfab_fabric_t *fabric, size_t block_bytes, uint32_t blocks,
                                               mfab_pool_t **pool);
/* Makes a region of the caller's memory. What cannot be shared is accepted, and its tensors are copied; on
 * the CPU backend that is all but MFAB_MEMORY_SHAREABLE. If a region is freed without being unregistered, new
 * memory at its address is copied, and never mistaken for the old. */
MFAB_API mfab_status_t mfab_fabric_register(mfab_fabric_t *fabric, void *memory, size_t bytes);
/* Waits until the region's tensors have returned and the peers have unmapped it. Call it before the free. */
MFAB_API mfab_status_t mfab_fabric_unregister(mfab_fabric_t *fabric, void *memory);

/* The kernel lanes to and from a p2p peer, each of `lane_bytes` rounded down to a power of two. Pass
 * MFAB_LANE_LAYOUT as `layout`. */
MFAB_API mfab_status_t mfab_fabric_attach_lane(mfab_fabric_t *fabric, int peer, uint32_t layout,
                                               mfab_lane_view_t *view);

/* Collective, for set-up and results. `all` receives `bytes` from each rank, in rank order. The part of a
 * rank that dies within the call may reach only some survivors, and the others get zeros. */
MFAB_API mfab_status_t mfab_fabric_allgather(mfab_fabric_t *fabric, const void *mine, size_t bytes,
                                             void *all);
/* Collective. Returns the error of the lowest rank that brings one, with its text, on every rank. */
MFAB_API mfab_status_t mfab_fabric_agree(mfab_fabric_t *fabric, mfab_status_t status);
/* Stops the fabric on every rank with this thread's last error, and returns `status`. */
MFAB_API mfab_status_t mfab_fabric_abort(mfab_fabric_t *fabric, mfab_status_t status);

MFAB_END_DECLS
#endif
