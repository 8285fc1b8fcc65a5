/* Peripheral mailboxes, their subscriptions and their writers. Python has checked the buffers, and holds
 * them. */
#include "call.h"
#include "fields.h"

static mfab_status_t destroy_mailbox(node_t *node) {
  mfab_status_t status = node->built_in ? MFAB_OK : mfab_pbm_destroy(node->pointer);
  node->pointer = NULL;
  return status;
}

/* A mailbox that is destroyed ends its subscriptions itself. */
static mfab_status_t destroy_subscription(node_t *node) {
  return node_is_closing(node->parent) ? MFAB_OK : mfab_pbm_unsubscribe(node->pointer, NULL);
}

static mfab_status_t destroy_writer(node_t *node) {
  mfab_status_t status = mfab_pbm_writer_destroy(node->pointer);
  if (!stays_open(status))
    node->pointer = NULL;
  return status;
}

const kind_t peripheral_kind = {"peripheral mailbox", destroy_mailbox, .close_phase = CLOSE_FIRST};
static const kind_t subscription_kind = {"subscription", destroy_subscription, .close_phase = CLOSE_FIRST};
static const kind_t writer_kind = {"writer", destroy_writer, .one_thread = true};
NODE_CONVERTER(subscription)
NODE_CONVERTER(writer)

NATIVE(peripheral_create) {
  mfab_pbm_options_t options = {.size = sizeof options};
  mfab_pbm_t *pbm = NULL;
  node_t *device;
  if (!PyArg_ParseTuple(arguments, "O&O&O&", to_device, &device, to_u64, &options.capacity, to_u32,
                        &options.record_bytes) ||
      !CALL(device, CALL_WAITS, mfab_pbm_create(device->pointer, &options, &pbm)))
    return NULL;
  return node_wrap(&peripheral_kind, pbm, device, NULL);
}

/* `count_at` is 0, or where the count goes in stream order. */
NATIVE(peripheral_push) {
  node_t *pbm;
  void *payloads;
  uint64_t bytes;
  uint64_t count;
  uint64_t *count_at;
  mfab_stream_t stream;
  uint64_t pushed = 0;
  if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&", to_peripheral, &pbm, to_address, &payloads, to_u64, &bytes,
                        to_u64, &count, to_address, &count_at, to_address, &stream) ||
      !CALL(pbm, CALL_WAITS,
            mfab_pbm_try_push_bulk(pbm->pointer, payloads, bytes, count, count_at ? count_at : &pushed,
                                   stream)))
    return NULL;
  return PyLong_FromUnsignedLongLong(pushed);
}

NATIVE(peripheral_stats) {
#define STAT(name) FIELD(mfab_pbm_stats_t, name)
  static const field_t fields[] = {
      STAT(capacity), STAT(record_bytes), STAT(memory_bytes), STAT(subscriptions),
      STAT(pushed),   STAT(refused),      STAT(depth),        {0}};
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  node_t *pbm;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_peripheral, &pbm, to_address, &stream) ||
      !CALL(pbm, CALL_WAITS, mfab_pbm_get_stats(pbm->pointer, &stats, stream)))
    return NULL;
  return fields_to_dict(fields, &stats);
}

NATIVE(peripheral_attach) {
  mfab_pbm_view_t view = {0};
  node_t *pbm;
  if (!PyArg_ParseTuple(arguments, "O&", to_peripheral, &pbm) ||
      !CALL(pbm, CALL_QUICK, mfab_pbm_attach(pbm->pointer, MFAB_RING_LAYOUT, &view)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&view, sizeof view);
}

NATIVE(subscription_create) {
  mfab_subscription_t *subscription = NULL;
  node_t *pbm;
  int lossy;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&pO&", to_peripheral, &pbm, &lossy, to_address, &stream) ||
      !CALL(pbm, CALL_WAITS,
            mfab_pbm_subscribe(pbm->pointer, lossy ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE,
                               &subscription, stream)))
    return NULL;
  return node_wrap(&subscription_kind, subscription, pbm, NULL);
}

NATIVE(subscription_pop) {
  node_t *reader;
  void *records;
  uint64_t most;
  uint64_t *count_at;
  mfab_stream_t stream;
  uint64_t popped = 0;
  if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", to_subscription, &reader, to_address, &records, to_u64,
                        &most, to_address, &count_at, to_address, &stream) ||
      !CALL(reader, CALL_WAITS,
            mfab_pbm_try_pop_bulk(reader->pointer, records, most, count_at ? count_at : &popped, stream)))
    return NULL;
  return PyLong_FromUnsignedLongLong(popped);
}

NATIVE(subscription_stats) {
  static const field_t fields[] = {FIELD(mfab_subscription_stats_t, popped),
                                   FIELD(mfab_subscription_stats_t, missed),
                                   FIELD(mfab_subscription_stats_t, depth),
                                   {0}};
  mfab_subscription_stats_t stats = {.size = sizeof stats};
  node_t *reader;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_subscription, &reader, to_address, &stream) ||
      !CALL(reader, CALL_WAITS, mfab_subscription_get_stats(reader->pointer, &stats, stream)))
    return NULL;
  return fields_to_dict(fields, &stats);
}

NATIVE(subscription_attach) {
  mfab_pbm_view_t view = {0};
  node_t *reader;
  if (!PyArg_ParseTuple(arguments, "O&", to_subscription, &reader) ||
      !CALL(reader, CALL_QUICK, mfab_subscription_attach(reader->pointer, MFAB_RING_LAYOUT, &view)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&view, sizeof view);
}

NATIVE(writer_create) {
  mfab_pbm_writer_t *writer = NULL;
  node_t *pbm;
  uint64_t capacity;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_peripheral, &pbm, to_u64, &capacity) ||
      !CALL(pbm, CALL_WAITS, mfab_pbm_writer_create(pbm->pointer, capacity, &writer)))
    return NULL;
  return node_wrap(&writer_kind, writer, pbm, NULL);
}

NATIVE(writer_push) {
  node_t *writer;
  Py_buffer payload;
  mfab_status_t status = MFAB_OK;
  if (!PyArg_ParseTuple(arguments, "O&y*", to_writer, &writer, &payload))
    return NULL;
  bool done = CALL(writer, CALL_QUICK,
                   status = mfab_pbm_writer_try_push(writer->pointer, payload.buf, (size_t)payload.len));
  PyBuffer_Release(&payload);
  return done ? PyBool_FromLong(status == MFAB_OK) : NULL;
}

NATIVE(writer_flush) {
  node_t *writer;
  mfab_stream_t stream;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_writer, &writer, to_address, &stream) &&
                       CALL(writer, CALL_QUICK, mfab_pbm_writer_flush(writer->pointer, stream)));
}

NATIVE(writer_pending) {
  node_t *writer;
  if (!PyArg_ParseTuple(arguments, "O&", to_writer, &writer) || !CALL(writer, CALL_QUICK, MFAB_OK))
    return NULL;
  return PyLong_FromUnsignedLongLong(mfab_pbm_writer_pending(writer->pointer));
}

PyMethodDef peripheral_functions[] = {EXPORT(peripheral_create),
                                      EXPORT(peripheral_push),
                                      EXPORT(peripheral_stats),
                                      EXPORT(peripheral_attach),
                                      EXPORT(subscription_create),
                                      EXPORT(subscription_pop),
                                      EXPORT(subscription_stats),
                                      EXPORT(subscription_attach),
                                      EXPORT(writer_create),
                                      EXPORT(writer_push),
                                      EXPORT(writer_flush),
                                      EXPORT(writer_pending),
                                      {0}};
