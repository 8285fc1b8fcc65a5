/* Routing: each row goes to the ranks that own its experts, and their answers come back summed.
 *
 * Every rank makes the same calls in the same order: on each flight a dispatch, then a combine, and so on.
 * Memory is the device's, and is read and written in stream order. Order the calls of one flight yourself if
 * they are on different streams. One thread at a time may call a router.
 *
 * Where all ranks are GPUs with p2p links, a call only launches kernels, and can be captured in a graph.
 * Otherwise a send waits for its stream, a receive for the other ranks, and a capture is refused. Only one
 * small block ever waits for a peer, so a waiting rank leaves its GPU free.
 *
 * A rank that is itself waiting for a late one gets up to twice the timeout, so that the survivors stay
 * together. The late one learns who has given it up, and neither believes what the other stores. */
#ifndef MAILFAB_ROUTE_H
#define MAILFAB_ROUTE_H

#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

#define MFAB_ROUTE_MAX_RANKS 64
#define MFAB_ROUTE_MAX_TOP_K 32
#define MFAB_ROUTE_MAX_LOCAL_EXPERTS 2048
#define MFAB_ROUTE_MAX_ROWS (1 << 20)
#define MFAB_ROUTE_MAX_FLIGHTS 2
#define MFAB_ROUTE_FP8_BLOCK 128 /* the values that share a scale in a cast */
#define MFAB_GATE_MAX_EXPERTS 2048
#define MFAB_GATE_MAX_GROUPS 64

/* This rank's buffers and state for dispatch and combine. */
typedef struct mfab_router mfab_router_t;

/* The same on every rank. Of n ranks, rank r owns the experts from ceil(r * experts / n) on. */
typedef struct mfab_router_options {
  size_t size;
  uint32_t experts;
  uint32_t top_k;        /* ids for each row */
  uint32_t max_rows;     /* that one rank brings to one dispatch */
  uint32_t row_bytes;    /* the most in a row as it travels */
  uint32_t scale_count;  /* the most scales for a row */
  uint32_t answer_bytes; /* the most in an answer */
  uint32_t flights;      /* dispatches that may await their combine at once: 1 or 2 (default) */
  double timeout_s;      /* after which a rank is late; default: half of the fabric's */
} mfab_router_options_t;

/* What mfab_router_get_info gives. */
typedef struct mfab_router_info {
  size_t size;
  uint32_t first_expert; /* of this rank's */
  uint32_t local_experts;
  uint64_t memory_bytes;
  uint64_t absent; /* bit r: rank r was lost or late, and takes no more part. As far as the host knows yet */
  bool on_stream;  /* no call waits, and all can be captured */
  uint32_t in_flight; /* bit f: flight f has begun, and not ended */
} mfab_router_info_t;

/* What one rank brings to a dispatch. All ranks bring rows of the same form. In a cast to FP8, each 128
 * values share the scale max(their largest magnitude, 1e-4) / 448. */
typedef struct mfab_rows {
  size_t size;
  uint32_t count;     /* may be 0 */
  uint32_t row_bytes; /* of any type */
  const void *data;
  uint64_t pitch;            /* bytes from row to row; default: row_bytes */
  const void *ids;           /* int32 [count, top_k]. -1 is no destination */
  const float *weights;      /* [count, top_k]; default: all 1 */
  const float *scales;       /* scale s of row r is at r * scale_strides[0] + s * scale_strides[1] */
  uint64_t scale_strides[2]; /* default: scale_count and 1 */
  uint32_t scale_count;
  bool wide_ids; /* they are int64 */
  bool to_fp8;   /* the rows are bf16, and arrive as e4m3 with a scale for each 128 values */
  uint32_t tag;  /* a part of the form that is yours, such as a code for the type */
} mfab_rows_t;

/* What a dispatch has brought, by sender and in each sender's order. It lies in the router, at addresses that
 * never change, and lasts until the flight's combine. Slots past a sender's count hold anything. */
typedef struct mfab_arrivals {
  size_t size;
  const int32_t *counts;  /* [ranks] */
  const void *rows;       /* [ranks, max_rows, the bytes of a row], with `row_stride` bytes for each rank */
  const float *scales;    /* [ranks, max_rows, its scales], with `scale_stride` floats for each rank */
  const int32_t *experts; /* [ranks, max_rows, top_k], counted from first_expert; -1 for those of others */
  const float *weights;   /* [ranks, max_rows, top_k]; 0 for those of others */
  const int32_t *origins; /* [ranks, max_rows]: the row's index at its sender */
  void *answers;          /* dense [ranks, max_rows, width]. Answers that are written here need no copy */
  uint64_t row_stride;
  uint64_t scale_stride;
} mfab_arrivals_t;

/* The caller's memory for a dispatch that groups by expert: a row for each id, in the order of the arrivals.
 * The rows and scales of the padding are left as they were. All but `rows` may be NULL. */
typedef struct mfab_groups {
  size_t size;
  uint32_t capacity;     /* in rows, with the padding */
  uint32_t alignment;    /* each expert starts at a multiple of this many rows; default: 1 */
  void *rows;            /* [capacity, the bytes of a row] */
  float *scales;         /* [capacity, its scales] */
  float *weights;        /* [capacity]; 0 for padding */
  int32_t *experts;      /* [capacity], counted from first_expert; -1 for padding */
  int32_t *entries;      /* [capacity]: the id's index in the arrivals' `experts`; -1 for padding */
  int32_t *counts;       /* [local_experts] */
  int32_t *starts;       /* [local_experts + 1] */
  bool scales_by_column; /* `scales` is [its scales, capacity] */
} mfab_groups_t;

/* After a dispatch by sender, `data` is [ranks, max_rows, width], or NULL for the arrivals' `answers`. Each
 * answer is then the weighted sum over this rank's experts. After a grouped one it is [capacity, width], and
 * the router weighs and adds those of each row before they travel. A sum is rounded once at the expert's
 * rank, and once at the row's own. */
typedef struct mfab_answers {
  size_t size;
  const void *data;
  uint32_t width;
  mfab_dtype_t dtype; /* bfloat16, float16 or float32. Sums are taken in float32, in the order of the ids */
  uint32_t tag;       /* as that of the rows */
} mfab_answers_t;

/* All that has crossed the link to one rank for this rank's rows. */
typedef struct mfab_route_traffic {
  size_t size;
  uint64_t rows;
  uint64_t bytes_out; /* rows, scales, ids, weights and origins */
  uint64_t bytes_back;
} mfab_route_traffic_t;

/* Collective over the fabric's present members. A set-up call, which may synchronise the GPU. */
MFAB_API mfab_status_t mfab_router_open(mfab_fabric_t *fabric, const mfab_router_options_t *options,
                                        mfab_router_t **router);
/* Waits for the GPU, and up to the router's deadline for the other ranks to close theirs. Returns a fault
 * that no call has reported. The handle is gone whatever the status, as it is once the fabric has closed. */
MFAB_API mfab_status_t mfab_router_close(mfab_router_t *router);

/* This rank's experts, the router's memory, and who is absent. It does not wait. */
MFAB_API mfab_status_t mfab_router_get_info(const mfab_router_t *router, mfab_router_info_t *info);
/* Where the rows of a flight arrive. A sender's rows and scales are dense, so their places within its share
 * depend on the dispatch's form. */
MFAB_API mfab_status_t mfab_router_get_arrivals(const mfab_router_t *router, uint32_t flight,
                                                mfab_arrivals_t *arrivals);
/* Waits for `stream`, and gives the counts since the open. */
MFAB_API mfab_status_t mfab_router_get_traffic(mfab_router_t *router, int rank, mfab_route_traffic_t *traffic,
                                               mfab_stream_t stream);

/* Sends each row once to every rank that owns any of its ids. With NULL `groups` they stay by sender.
 * An error means that nothing was done. Faults in the data are reported by the combine. */
MFAB_API mfab_status_t mfab_router_dispatch(mfab_router_t *router, uint32_t flight, const mfab_rows_t *rows,
                                            const mfab_groups_t *groups, mfab_stream_t stream);
/* The first half of a dispatch. No kernel of the router runs between the halves. */
MFAB_API mfab_status_t mfab_router_dispatch_send(mfab_router_t *router, uint32_t flight,
                                                 const mfab_rows_t *rows, mfab_stream_t stream);
/* The second half: waits for the rows of all ranks, and groups them if asked. */
MFAB_API mfab_status_t mfab_router_dispatch_receive(mfab_router_t *router, uint32_t flight,
                                                    const mfab_groups_t *groups, mfab_stream_t stream);

/* Fills `sums` [count, width] with the sum of each row's answers. In `missing` [count], which may be NULL,
 * bit k says that id k got no answer, and adds nothing.
 *
 * The flight then ends, and the status is as mfab_router_check's, for the work that has finished so far. */
MFAB_API mfab_status_t mfab_router_combine(mfab_router_t *router, uint32_t flight,
                                           const mfab_answers_t *answers, void *sums, uint32_t *missing,
                                           mfab_stream_t stream);
/* The first half of a combine: offers this rank's answers. It ends the life of the arrivals. */
MFAB_API mfab_status_t mfab_router_combine_send(mfab_router_t *router, uint32_t flight,
                                                const mfab_answers_t *answers, mfab_stream_t stream);
/* The second half, with the same results and status as the whole. */
MFAB_API mfab_status_t mfab_router_combine_receive(mfab_router_t *router, uint32_t flight, void *sums,
                                                   uint32_t *missing, mfab_stream_t stream);

/* Waits for `stream`, and reports one fault, the limits first. Of each kind the router keeps the first since
 * the last report, and it stays usable. MFAB_ERR_ARGUMENT is a bad id, on its rank, or rows or answers of
 * another form, on both ranks. MFAB_ERR_LIMIT is more than max_rows, or groups past their capacity, on every
 * rank. MFAB_LOST is no fault, but says that a rank is absent. */
MFAB_API mfab_status_t mfab_router_check(mfab_router_t *router, mfab_stream_t stream);

/* A score is the sigmoid of a logit. Experts are chosen by score plus bias, from the `top_groups` groups
 * whose two best add up to most. Ties go to the lower id, and NaN comes last. */
typedef struct mfab_gate {
  size_t size;
  uint32_t count; /* of rows */
  uint32_t experts;
  uint32_t top_k;
  uint32_t groups;         /* equal runs of experts; default: 1 */
  uint32_t top_groups;     /* default: all */
  float scale;             /* of the weights; default: 1 */
  bool unnormalised;       /* otherwise the chosen scores are first divided by their sum */
  const void *logits;      /* [count, experts] */
  const void *bias;        /* [experts], or NULL */
  mfab_dtype_t logit_type; /* float32, bfloat16 or float16, as is the next */
  mfab_dtype_t bias_type;
  int32_t *ids;   /* [count, top_k], the best first */
  float *weights; /* [count, top_k] */
} mfab_gate_t;

/* Chooses ids and weights from logits. It needs no router, and can be captured. */
MFAB_API mfab_status_t mfab_route_gate(mfab_device_t *device, const mfab_gate_t *gate, mfab_stream_t stream);

MFAB_END_DECLS
#endif
