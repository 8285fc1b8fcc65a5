/* Messages: some tensors and some bytes from host memory, which arrive together or not at all. A message is
 * one item of its receiver's focus mailbox, in order with its sender's tensors, and is popped, shed, lost and
 * released whole. Its bytes go from host to host. At the sender it counts against focus_capacity once, and
 * once more for each tensor. A rank also gets MFAB_FULL once it has 1 GiB of host bytes in flight to a peer,
 * in two or more messages. */
#ifndef MAILFAB_MESSAGE_H
#define MAILFAB_MESSAGE_H

#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

/* DLPack's opaque type. A message's own item has an empty tensor of it. */
#define MFAB_DTYPE_MESSAGE 3

/* The parts of a message. */
typedef struct mfab_contents {
  const mfab_tensor_t *tensors; /* lent where the link allows, with their strides */
  uint32_t tensor_count;        /* less than focus_capacity */
  const void *bytes;            /* in host memory, and copied within the send */
  size_t byte_count;
} mfab_contents_t;

/* Sends all of the message, or returns MFAB_FULL and sends none of it. `item` gives its tag and other fields,
 * and its tensor is ignored. The owner hears once, with that item, when every tensor has returned. Keep
 * the tensors allocated and unchanged until then; without an owner, until a flush. */
MFAB_API mfab_status_t mfab_fabric_try_send_message(mfab_fabric_t *fabric, int rank, const mfab_item_t *item,
                                                    const mfab_contents_t *contents,
                                                    const mfab_owner_t *owner, mfab_stream_t stream);

/* Tells a popped message from a tensor. */
static inline bool mfab_lease_is_message(const mfab_lease_t *lease) {
  const mfab_tensor_t *tensor = &lease->item.tensor;
  return tensor->dtype.code == MFAB_DTYPE_MESSAGE && tensor->ndim == 1 && tensor->shape[0] == 0;
}

/* What a message that was popped from a fabric's focus mailbox holds. All of it may be read until the lease
 * is released. Any thread may call. */
MFAB_API mfab_status_t mfab_ftm_read_message(mfab_ftm_t *ftm, const mfab_lease_t *lease,
                                             mfab_contents_t *contents);

MFAB_END_DECLS
#endif
