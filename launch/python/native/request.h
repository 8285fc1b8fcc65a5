/* A request keeps a pushed tensor alive, from the push until its owner's callback. */
#ifndef MFAB_PYTHON_REQUEST_H
#define MFAB_PYTHON_REQUEST_H

#include "keepalive.h"
#include "node.h"

/* Pushes, sends or hands over the items, and stores how many it took. */
typedef mfab_status_t (*deliver_t)(const node_t *node, int rank, const mfab_item_t *items, uint32_t count,
                                   const mfab_owner_t *owner, uint32_t *taken, mfab_stream_t stream);

/* `given` is (tensors, tag, label, score, producer, ttl, on_end, stream). The tensors are a tuple, and each
 * of the next five is a number or a tuple of as many. Returns how many were taken. */
PyObject *requests_deliver(node_t *node, const node_t *device, int rank, PyObject *given, deliver_t deliver);

/* Sends the offer's tensors and the bytes as one message, whose fields are numbers. Returns whether it was
 * taken. */
PyObject *requests_send_message(node_t *device, int rank, PyObject *given, const void *bytes,
                                size_t byte_count);

/* The keepalive of a tensor that starts at `data` and has not ended, or NULL. */
keepalive_t *request_keepalive_at(const void *data);

/* Runs the callbacks of the requests that ended within this thread's calls, and lets go of their tensors. */
void requests_complete(void);
/* Whether that has anything to do. Needs no GIL. */
bool requests_have_ended(void);

#endif
