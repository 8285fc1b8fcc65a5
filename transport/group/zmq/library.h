/* ZeroMQ, and the libsodium that it links. They are opened when first needed, so that libmailfab loads on a
 * machine without them. */
#ifndef MFAB_TRANSPORT_ZMQ_LIBRARY_H
#define MFAB_TRANSPORT_ZMQ_LIBRARY_H

#include "local/error.h"

#include <sodium.h>
#include <zmq.h>

/* clang-format off */
#define MFAB_ZMQ_CALLS(X)                                                                                    \
  X(zmq_version) X(zmq_strerror) X(zmq_ctx_new) X(zmq_ctx_term) X(zmq_socket) X(zmq_close) X(zmq_setsockopt) \
  X(zmq_bind) X(zmq_connect) X(zmq_disconnect) X(zmq_socket_monitor) X(zmq_send) X(zmq_msg_init)             \
  X(zmq_msg_init_size) X(zmq_msg_close) X(zmq_msg_move) X(zmq_msg_data) X(zmq_msg_size) X(zmq_msg_more)      \
  X(zmq_msg_send) X(zmq_msg_recv) X(sodium_init) X(crypto_pwhash) X(crypto_scalarmult_base)
/* clang-format on */

typedef struct mfab_zmq_library {
#define MFAB_ZMQ_FIELD(call) __typeof__(call) *(call);
  MFAB_ZMQ_CALLS(MFAB_ZMQ_FIELD)
} mfab_zmq_library_t;

extern mfab_zmq_library_t mfab_zmq;

mfab_status_t mfab_zmq_load(void);

/* Reports errno as the result of `call`. */
mfab_status_t mfab_zmq_fail(const char *call);
#define MFAB_ZMQ(call, ...) (mfab_zmq.call(__VA_ARGS__) < 0 ? mfab_zmq_fail(#call) : MFAB_OK)

#endif
