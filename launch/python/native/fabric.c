/* The fabric: opening it, traffic and collective calls. */
#include "fabric.h"
#include "call.h"
#include "fields.h"
#include "group.h"
#include "request.h"

static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = mfab_fabric_close(node->pointer);
  node->pointer = NULL;
  return status;
}

const kind_t fabric_kind = {"fabric", destroy, .collective = true};

static bool read_options(PyObject *given, mfab_fabric_options_t *options) {
#define OPTION(name) FIELD(mfab_fabric_options_t, name)
  static const field_t fields[] = {OPTION(backend),
                                   OPTION(gpu),
                                   FIELD_AS("timeout", mfab_fabric_options_t, timeout_s),
                                   OPTION(transport),
                                   OPTION(record_bytes),
                                   OPTION(mailbox_records),
                                   OPTION(lane_bytes),
                                   OPTION(staging_bytes),
                                   OPTION(focus_capacity),
                                   OPTION(focus_bytes),
                                   OPTION(focus_producer_cap),
                                   OPTION(focus_overflow),
                                   OPTION(copy_tensors),
                                   OPTION(bind_cores),
                                   FIELD_AS("evict", mfab_fabric_options_t, evict_s),
                                   OPTION(starts_with_majority),
                                   {0}};
  return fields_from_dict(fields, given, options);
}

/* Only validates the options, so that a rank with a bad option can abstain. */
NATIVE(fabric_check_options) {
  mfab_fabric_options_t options;
  PyObject *given;
  return end_with_none(PyArg_ParseTuple(arguments, "O!", &PyDict_Type, &given) &&
                       read_options(given, &options));
}

static PyObject *wrap_parts(mfab_fabric_t *fabric, bool any_thread) {
  node_t *node = NULL;
  PyObject *capsule = node_wrap(&fabric_kind, fabric, NULL, &node);
  PyObject *device = capsule ? device_wrap(mfab_fabric_device(fabric), node) : NULL;
  if (!device) {
    Py_XDECREF(capsule);
    return NULL;
  }
  (void)mfab_fabric_set_wait_hook(fabric, run_deferred_in_wait, NULL); /* fails only without a fabric */
  node->mpi_thread = any_thread ? 0 : PyThread_get_thread_ident();
  node_t *parent = node_of(device, &device_kind);
  return Py_BuildValue(
      "NNNNNiiN", capsule, device, node_wrap_built_in(&peripheral_kind, mfab_fabric_outbox(fabric), parent),
      node_wrap_built_in(&peripheral_kind, mfab_fabric_inbox(fabric), parent),
      node_wrap_built_in(&focus_kind, mfab_fabric_focus(fabric), parent), mfab_fabric_rank(fabric),
      mfab_fabric_ranks(fabric), PyBool_FromLong(mfab_fabric_tolerates_loss(fabric)));
}

NATIVE(fabric_open) {
  mfab_fabric_options_t options = {.size = sizeof options};
  mfab_fabric_t *fabric = NULL;
  PyObject *given;
  PyObject *whom = Py_None;
  bool any_thread = false;
  if (!PyArg_ParseTuple(arguments, "O!z|O", &PyDict_Type, &given, &options.abstain, &whom) ||
      !read_options(given, &options) || !group_open_fabric(whom, &options, &fabric, &any_thread))
    return NULL;
  return wrap_parts(fabric, any_thread);
}

NATIVE(fabric_progress) {
  node_t *fabric;
  run_deferred();
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) &&
                       CALL(fabric, CALL_QUICK, mfab_progress(fabric->pointer)));
}

static bool can_call_now(const node_t *fabric) {
  return fabric && !fabric->lock_owner &&
         (!fabric->mpi_thread || fabric->mpi_thread == PyThread_get_thread_ident());
}

bool fabric_try_progress_from(node_t *node) {
  node_t *fabric = node->fabric;
  return !can_call_now(fabric) || CALL(fabric, CALL_QUICK, mfab_progress(fabric->pointer));
}

static mfab_status_t check_origin(const mfab_fabric_t *fabric, int rank) {
  if (rank >= mfab_fabric_ranks(fabric))
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no rank %d among %d", rank, mfab_fabric_ranks(fabric));
  return mfab_fabric_is_lost(fabric, rank) ? mfab_fail(MFAB_ERR_PEER, "rank %d is lost", rank) : MFAB_OK;
}

bool fabric_check_origin(node_t *node, int rank) {
  node_t *fabric = node->fabric;
  return !can_call_now(fabric) || CALL(fabric, CALL_QUICK, check_origin(fabric->pointer, rank));
}

NATIVE(fabric_watch_inbox) {
  node_t *fabric;
  int descriptor = -1;
  if (!PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_watch_inbox(fabric->pointer, &descriptor)))
    return NULL;
  return PyLong_FromLong(descriptor);
}

NATIVE(fabric_try_progress) {
  node_t *device;
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_device, &device) &&
                       fabric_try_progress_from(device));
}

static mfab_status_t send_items(const node_t *fabric, int rank, const mfab_item_t *items, uint32_t count,
                                const mfab_owner_t *owner, uint32_t *taken, mfab_stream_t stream) {
  return count > 0 ? mfab_fabric_try_send_tensors(fabric->pointer, rank, items, count, owner, taken, stream)
                   : MFAB_OK;
}

NATIVE(fabric_send) {
  node_t *device;
  int rank;
  PyObject *offer;
  if (!PyArg_ParseTuple(arguments, "O&iO!", to_device, &device, &rank, &PyTuple_Type, &offer))
    return NULL;
  return requests_deliver(device->fabric, device, rank, offer, send_items);
}

NATIVE(fabric_send_records) {
  node_t *fabric;
  int rank;
  void *records;
  uint64_t count;
  mfab_stream_t stream;
  uint64_t sent = 0;
  bool done = PyArg_ParseTuple(arguments, "O&iO&O&O&", to_fabric, &fabric, &rank, to_address, &records,
                               to_u64, &count, to_address, &stream) &&
              CALL(fabric, CALL_WAITS,
                   mfab_fabric_try_send_records(fabric->pointer, rank, records, count, &sent, stream));
  return end_with(done ? PyLong_FromUnsignedLongLong(sent) : NULL);
}

NATIVE(fabric_flush) {
  node_t *fabric;
  mfab_stream_t stream;
  run_deferred();
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_fabric, &fabric, to_address, &stream) &&
                       CALL(fabric, CALL_WAITS, mfab_fabric_flush(fabric->pointer, stream)));
}

NATIVE(fabric_register) {
  node_t *fabric;
  void *memory;
  uint64_t bytes;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&O&O&", to_fabric, &fabric, to_address, &memory, to_u64, &bytes) &&
      CALL(fabric, CALL_WAITS, mfab_fabric_register(fabric->pointer, memory, bytes)));
}

NATIVE(fabric_unregister) {
  node_t *fabric;
  void *memory;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_fabric, &fabric, to_address, &memory) &&
                       CALL(fabric, CALL_WAITS, mfab_fabric_unregister(fabric->pointer, memory)));
}

NATIVE(fabric_attach_peer) {
  mfab_pbm_view_t view = {0};
  node_t *fabric;
  int rank;
  if (!PyArg_ParseTuple(arguments, "O&i", to_fabric, &fabric, &rank) ||
      !CALL(fabric, CALL_WAITS, mfab_fabric_attach_peer(fabric->pointer, rank, MFAB_RING_LAYOUT, &view)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&view, sizeof view);
}

NATIVE(fabric_attach_lane) {
  mfab_lane_view_t view = {0};
  node_t *fabric;
  int peer;
  if (!PyArg_ParseTuple(arguments, "O&i", to_fabric, &fabric, &peer) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_attach_lane(fabric->pointer, peer, MFAB_LANE_LAYOUT, &view)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&view, sizeof view);
}

/* Returns the ranks' bytes end to end. */
NATIVE(fabric_allgather) {
  node_t *fabric;
  const char *mine;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(arguments, "O&y#", to_fabric, &fabric, &mine, &bytes) ||
      !CALL(fabric, CALL_QUICK, MFAB_OK))
    return NULL;
  PyObject *all = PyBytes_FromStringAndSize(NULL, bytes * mfab_fabric_ranks(fabric->pointer));
  char *to = all ? PyBytes_AsString(all) : NULL;
  if (to && !CALL(fabric, CALL_WAITS, mfab_fabric_allgather(fabric->pointer, mine, (size_t)bytes, to)))
    Py_CLEAR(all);
  return end_with(all);
}

NATIVE(fabric_agree) {
  node_t *fabric;
  const char *cause;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&z", to_fabric, &fabric, &cause) &&
      CALL(fabric, CALL_WAITS,
           mfab_fabric_agree(fabric->pointer, cause ? mfab_fail(MFAB_ERR_PEER, "%s", cause) : MFAB_OK)));
}

/* Another thread's wait on the fabric ends, as it would for a close, so that the abort gets the lock. */
NATIVE(fabric_abort) {
  node_t *fabric;
  const char *cause;
  int stops_all;
  call_t call;
  if (!PyArg_ParseTuple(arguments, "O&sp", to_fabric, &fabric, &cause, &stops_all))
    return NULL;
  if (node_is_closing(fabric))
    return Py_NewRef(Py_None);
  fabric->closer = PyThread_get_thread_ident();
  bool begun = call_begin(&call, fabric, CALL_CLOSES);
  fabric->closer = 0;
  if (begun) /* each returns the error that it was given */
    (void)(stops_all ? mfab_fabric_abort : mfab_fabric_resign)(fabric->pointer,
                                                               mfab_fail(MFAB_ERR_PEER, "%s", cause));
  return end_with_none(begun && call_end(&call, MFAB_OK));
}

NATIVE(fabric_heals) {
  node_t *fabric;
  if (!PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) || !CALL(fabric, CALL_QUICK, MFAB_OK))
    return NULL;
  return PyBool_FromLong(mfab_fabric_heals(fabric->pointer));
}

NATIVE(fabric_member) {
  mfab_member_info_t info = {.size = sizeof info};
  node_t *fabric;
  int rank;
  if (!PyArg_ParseTuple(arguments, "O&i", to_fabric, &fabric, &rank) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_get_member(fabric->pointer, rank, &info)))
    return NULL;
  return Py_BuildValue("iNIid", info.state, PyBool_FromLong(info.leaving), info.losses, info.last_loss,
                       info.silent_s);
}

NATIVE(fabric_next_change) {
  mfab_member_change_t change = {.size = sizeof change};
  mfab_status_t status = MFAB_OK;
  node_t *fabric;
  if (!PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) ||
      !CALL(fabric, CALL_QUICK, status = mfab_fabric_next_change(fabric->pointer, &change)))
    return NULL;
  return status == MFAB_OK ? Py_BuildValue("iiI", change.kind, change.rank, change.epoch)
                           : Py_NewRef(Py_None);
}

NATIVE(fabric_admit) {
  node_t *fabric;
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) &&
                       CALL(fabric, CALL_WAITS, mfab_fabric_admit(fabric->pointer)));
}

NATIVE(fabric_confirm_membership) {
  node_t *fabric;
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) &&
                       CALL(fabric, CALL_WAITS, mfab_fabric_confirm_membership(fabric->pointer)));
}

NATIVE(fabric_try_withdraw) {
  mfab_status_t status = MFAB_OK;
  node_t *fabric;
  run_deferred();
  bool done = PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) &&
              CALL(fabric, CALL_QUICK, status = mfab_fabric_try_withdraw(fabric->pointer));
  return end_with(done ? PyBool_FromLong(status == MFAB_OK) : NULL);
}

PyMethodDef fabric_functions[] = {EXPORT(fabric_heals),
                                  EXPORT(fabric_member),
                                  EXPORT(fabric_next_change),
                                  EXPORT(fabric_admit),
                                  EXPORT(fabric_confirm_membership),
                                  EXPORT(fabric_try_withdraw),
                                  EXPORT(fabric_check_options),
                                  EXPORT(fabric_open),
                                  EXPORT(fabric_progress),
                                  EXPORT(fabric_try_progress),
                                  EXPORT(fabric_send),
                                  EXPORT(fabric_send_records),
                                  EXPORT(fabric_flush),
                                  EXPORT(fabric_register),
                                  EXPORT(fabric_unregister),
                                  EXPORT(fabric_attach_lane),
                                  EXPORT(fabric_attach_peer),
                                  EXPORT(fabric_allgather),
                                  EXPORT(fabric_agree),
                                  EXPORT(fabric_abort),
                                  EXPORT(fabric_watch_inbox),
                                  {0}};
