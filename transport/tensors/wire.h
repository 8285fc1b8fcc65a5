/* The bodies of the messages about tensors. A change here changes MFAB_WIRE_VERSION. */
#ifndef MFAB_TRANSPORT_WIRE_H
#define MFAB_TRANSPORT_WIRE_H

#include "local/device/backend.h"
#include "transport/links/arena.h"
#include "transport/tensors/descriptor_socket.h"

#include <mailfab/detail/atomics.h>
#include <mailfab/ftm.h>

typedef enum mfab_region_word {
  MFAB_REGION_OFFER,
  MFAB_REGION_MAPPED,
  MFAB_REGION_REFUSED,
  MFAB_REGION_RETIRE,
  MFAB_REGION_UNMAPPED,
} mfab_region_word_t;

/* MFAB_MESSAGE_REGION. */
typedef struct mfab_wire_region {
  uint32_t word;
  uint32_t region;
  uint64_t generation;
  uint64_t bytes;
  uint64_t address; /* where the answering rank has mapped it */
  mfab_share_t share;
} mfab_wire_region_t;

/* A lender's slots for exports. In a tensor's `region` they come after those of the registered regions. */
enum { MFAB_MOST_EXPORTS = 2048, MFAB_SOCKET_SLOT = MFAB_MOST_EXPORTS };

typedef enum mfab_export_word {
  MFAB_EXPORT_WHOLE,
  MFAB_EXPORT_CHUNKS, /* some of them, in order. The answer follows the last */
  MFAB_EXPORT_WITHDRAW,
  MFAB_EXPORT_SOCKET,
} mfab_export_word_t;

/* MFAB_MESSAGE_EXPORT, from a lender. */
typedef struct mfab_wire_export {
  uint32_t word;
  uint32_t slot;
  uint64_t generation;
  uint64_t bytes;
  union {
    mfab_share_t share;
    uint64_t offset; /* of the first chunk */
    mfab_socket_name_t socket;
  };
} mfab_wire_export_t;

/* The message ends with its last chunk. The chunks' descriptors have come by the socket, in one datagram. */
typedef struct mfab_wire_chunks {
  mfab_wire_export_t head;
  mfab_chunk_share_t chunks[MFAB_MOST_DESCRIPTORS];
} mfab_wire_chunks_t;

/* MFAB_MESSAGE_IMPORT, a borrower's answer for a slot or for MFAB_SOCKET_SLOT. */
typedef struct mfab_wire_import {
  uint32_t slot;
  uint32_t done; /* not 0 if it is mapped, or connected */
  uint64_t generation;
  mfab_socket_name_t socket;
} mfab_wire_import_t;

/* Regions beside the sender's registered ones and its exports. */
#define MFAB_IN_PARCEL UINT32_MAX
#define MFAB_IN_PLACE (UINT32_MAX - 1) /* only from a rank to itself, and only there is `data` kept */

typedef struct mfab_wire_tensor {
  mfab_item_t item; /* `owner_tag` is the id by which the tensor returns */
  uint32_t region;
  uint32_t cell; /* of a tile that a kernel lent: its place at the borrower. Else 0 */
  uint64_t generation;
  uint64_t offset;
} mfab_wire_tensor_t;

/* MFAB_MESSAGE_TENSORS. */
typedef struct mfab_wire_tensors {
  mfab_range_t parcel; /* empty when nothing was copied */
  uint16_t piecewise;  /* each tensor is shipped by itself, into its place in the parcel */
  uint16_t buffer;     /* unless 0, the parcel lies in this receive buffer, and has been shipped before */
  uint16_t in_block;   /* the parcel lies in the sender's staging block, and not in its window */
  uint16_t wants_receipt;
  mfab_wire_tensor_t tensors[];
} mfab_wire_tensors_t;

typedef enum mfab_request_word { MFAB_REQUEST_BLOCK, MFAB_REQUEST_GIVE_BACK } mfab_request_word_t;

/* MFAB_MESSAGE_STAGING_REQUEST, from a sender. */
typedef struct mfab_wire_request {
  uint32_t word;
} mfab_wire_request_t;

typedef enum mfab_grant_word {
  MFAB_GRANT_BLOCK,   /* `number` names it */
  MFAB_GRANT_CROWDED, /* other senders wait for a block */
  MFAB_GRANT_ROOMY,   /* they wait no longer */
  MFAB_GRANT_WINDOW,  /* no tensor of the sender's past lives lies in its window any more */
  MFAB_GRANT_RECEIPT, /* for the oldest `number` parcels that want one */
} mfab_grant_word_t;

/* MFAB_MESSAGE_STAGING_GRANT, from a receiver. */
typedef struct mfab_wire_grant {
  uint32_t word;
  uint32_t number;
  mfab_share_t share; /* of a block, on a mapped link */
} mfab_wire_grant_t;

/* A sender numbers its receive buffers at each peer from 1, and takes the lowest that is free. */
enum { MFAB_MOST_BUFFERS = 4096, MFAB_PIECES_IN_FLIGHT = 4 };

/* The longest piece, which is a multiple of 256 bytes. */
static inline uint64_t mfab_piece_bytes(uint64_t staging_bytes) {
  return mfab_max(staging_bytes / MFAB_PIECES_IN_FLIGHT / 256, 1) * 256;
}

typedef enum mfab_buffer_request_word {
  MFAB_BUFFER_ASK,   /* for one of `range.bytes` */
  MFAB_BUFFER_PIECE, /* the link's next parcel goes to `range` */
  MFAB_BUFFER_GIVE_BACK,
} mfab_buffer_request_word_t;

/* MFAB_MESSAGE_BUFFER_REQUEST, from a sender. */
typedef struct mfab_wire_buffer_request {
  uint32_t word;
  uint32_t buffer;
  mfab_range_t range;
} mfab_wire_buffer_request_t;

typedef enum mfab_buffer_grant_word {
  MFAB_BUFFER_GRANTED,
  MFAB_BUFFER_NO_MEMORY,
  MFAB_BUFFER_CLOSING,
  MFAB_BUFFER_RECEIPT, /* for the oldest `pieces` */
} mfab_buffer_grant_word_t;

/* MFAB_MESSAGE_BUFFER_GRANT, from a receiver. */
typedef struct mfab_wire_buffer_grant {
  uint32_t word;
  uint32_t pieces;
  mfab_share_t share; /* of a buffer, on a mapped link */
} mfab_wire_buffer_grant_t;

/* MFAB_MESSAGE_BACKLOG_REPORT answers MFAB_MESSAGE_BACKLOG_QUERY, which has no body. */
typedef struct mfab_wire_backlog {
  uint64_t leased_tensors;
  uint64_t leased_bytes;
  uint64_t starved; /* not 0 if the reader may need another tensor before it releases one */
} mfab_wire_backlog_t;

/* MFAB_MESSAGE_RETURNS is an array of these. */
typedef struct mfab_wire_return {
  uint64_t id;
  uint32_t outcome;
  float insight;
} mfab_wire_return_t;

#endif
