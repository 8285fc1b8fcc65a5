/* Streams, as callers name them. On the CPU backend every stream is NULL, as is a GPU's default stream. */
#ifndef MFAB_PYTHON_STREAM_H
#define MFAB_PYTHON_STREAM_H

#include "node.h"

typedef struct stream {
  mfab_stream_t handle;
  PyObject *owner; /* an object that keeps the stream alive, or NULL */
} stream_t;

/* `given` is a `stream` argument; None is the framework's current stream. The caller drops the result. */
bool stream_choose(const node_t *node, PyObject *given, stream_t *stream);

static inline void stream_drop(stream_t stream) {
  Py_XDECREF(stream.owner);
}

/* Makes later work on `later` wait for the work now on `earlier`. */
bool stream_order(const node_t *device, mfab_stream_t later, mfab_stream_t earlier);

#endif
