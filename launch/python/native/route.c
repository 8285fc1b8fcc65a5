/* Routers and the gate. Python has checked the tensors' shapes, and passes their addresses. */
#include "call.h"
#include "fields.h"
#include "tensor.h"

/* A fabric that closes frees its routers itself. */
static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = node_is_closing(node->parent) ? MFAB_OK : mfab_router_close(node->pointer);
  node->pointer = NULL;
  return status;
}

static const kind_t router_kind = {"router", destroy, .collective = true};
NODE_CONVERTER(router)

static int to_dtype(PyObject *name, void *dtype) {
  return dtype_read(name, dtype);
}

NATIVE(router_open) {
#define OPTION(name) FIELD(mfab_router_options_t, name)
  static const field_t fields[] = {OPTION(experts),   OPTION(top_k),       OPTION(max_rows),
                                   OPTION(row_bytes), OPTION(scale_count), OPTION(answer_bytes),
                                   OPTION(flights),   OPTION(timeout_s),   {0}};
  mfab_router_options_t options = {.size = sizeof options};
  mfab_router_t *router = NULL;
  node_t *device;
  PyObject *given;
  bool made = PyArg_ParseTuple(arguments, "O&O!", to_device, &device, &PyDict_Type, &given) &&
              fields_from_dict(fields, given, &options) &&
              CALL(device->fabric, CALL_WAITS, mfab_router_open(device->fabric->pointer, &options, &router));
  return end_with(made ? node_wrap(&router_kind, router, device, NULL) : NULL);
}

NATIVE(router_info) {
#define INFO(name) FIELD(mfab_router_info_t, name)
  static const field_t fields[] = {INFO(first_expert),
                                   INFO(local_experts),
                                   INFO(memory_bytes),
                                   INFO(absent),
                                   INFO(on_stream),
                                   INFO(in_flight),
                                   {0}};
  mfab_router_info_t info = {.size = sizeof info};
  node_t *router;
  if (!PyArg_ParseTuple(arguments, "O&", to_router, &router) ||
      !CALL(router, CALL_QUICK, mfab_router_get_info(router->pointer, &info)))
    return NULL;
  return fields_to_dict(fields, &info);
}

NATIVE(router_arrivals) {
#define PART(name)                                                                                           \
  { #name, offsetof(mfab_arrivals_t, name), FIELD_ADDRESS }
  static const field_t fields[] = {PART(counts),
                                   PART(rows),
                                   PART(scales),
                                   PART(experts),
                                   PART(weights),
                                   PART(origins),
                                   PART(answers),
                                   FIELD(mfab_arrivals_t, row_stride),
                                   FIELD(mfab_arrivals_t, scale_stride),
                                   {0}};
  mfab_arrivals_t arrivals = {.size = sizeof arrivals};
  node_t *router;
  uint32_t flight;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_router, &router, to_u32, &flight) ||
      !CALL(router, CALL_QUICK, mfab_router_get_arrivals(router->pointer, flight, &arrivals)))
    return NULL;
  return fields_to_dict(fields, &arrivals);
}

/* A dense tensor in the router's memory, which it keeps allocated. */
NATIVE(router_view) {
  node_t *router;
  void *address;
  PyObject *shape;
  PyObject *dtype;
  mfab_tensor_t dense;
  if (!PyArg_ParseTuple(arguments, "O&O&OU", to_router, &router, to_address, &address, &shape, &dtype) ||
      !tensor_read_shape(shape, dtype, &dense) || !CALL(router, CALL_QUICK, MFAB_OK))
    return NULL;
  dense.data = address;
  tensor_t *tensor = tensor_new(tensor_type, router->device, &dense, NULL);
  if (tensor && !tensor_keep_memory(tensor))
    Py_CLEAR(tensor);
  return (PyObject *)tensor;
}

NATIVE(router_traffic) {
  mfab_route_traffic_t traffic = {.size = sizeof traffic};
  node_t *router;
  int rank;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&iO&", to_router, &router, &rank, to_address, &stream) ||
      !CALL(router, CALL_WAITS, mfab_router_get_traffic(router->pointer, rank, &traffic, stream)))
    return end_with(NULL);
  return end_with(Py_BuildValue("KKK", (unsigned long long)traffic.rows,
                                (unsigned long long)traffic.bytes_out,
                                (unsigned long long)traffic.bytes_back));
}

static bool read_rows(PyObject *given, mfab_rows_t *rows) {
  int wide_ids = 0;
  int to_fp8 = 0;
  bool read =
      PyArg_ParseTuple(given, "O&O&O&O&O&pO&O&O&(O&O&)pI", to_address, &rows->data, to_u32, &rows->count,
                       to_u32, &rows->row_bytes, to_u64, &rows->pitch, to_address, &rows->ids, &wide_ids,
                       to_address, &rows->weights, to_address, &rows->scales, to_u32, &rows->scale_count,
                       to_u64, &rows->scale_strides[0], to_u64, &rows->scale_strides[1], &to_fp8, &rows->tag);
  rows->wide_ids = wide_ids;
  rows->to_fp8 = to_fp8;
  return read;
}

static bool read_groups(PyObject *given, mfab_groups_t *groups) {
  int by_column = 0;
  bool read =
      PyArg_ParseTuple(given, "O&O&pO&O&O&O&O&O&O&", to_u32, &groups->alignment, to_u32, &groups->capacity,
                       &by_column, to_address, &groups->rows, to_address, &groups->scales, to_address,
                       &groups->experts, to_address, &groups->weights, to_address, &groups->counts,
                       to_address, &groups->starts, to_address, &groups->entries);
  groups->scales_by_column = by_column;
  return read;
}

/* Without rows it only receives. Without groups, which are None, it only sends; an empty tuple is by sender.
 */
NATIVE(router_dispatch) {
  mfab_rows_t rows = {.size = sizeof rows};
  mfab_groups_t groups = {.size = sizeof groups};
  node_t *router;
  uint32_t flight;
  PyObject *given_rows;
  PyObject *given_groups;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O&OOO&", to_router, &router, to_u32, &flight, &given_rows,
                        &given_groups, to_address, &stream))
    return NULL;
  bool sends = given_rows != Py_None;
  bool receives = given_groups != Py_None;
  const mfab_groups_t *grouping = receives && PyTuple_Size(given_groups) > 0 ? &groups : NULL;
  if ((sends && !read_rows(given_rows, &rows)) || (grouping && !read_groups(given_groups, &groups)))
    return NULL;
  if (!receives)
    return end_with_none(
        CALL(router, CALL_WAITS, mfab_router_dispatch_send(router->pointer, flight, &rows, stream)));
  return end_with_none(CALL(router, CALL_WAITS,
                            sends ? mfab_router_dispatch(router->pointer, flight, &rows, grouping, stream)
                                  : mfab_router_dispatch_receive(router->pointer, flight, grouping, stream)));
}

/* Without answers it only receives, and without outputs it only sends. */
NATIVE(router_combine) {
  mfab_answers_t answers = {.size = sizeof answers};
  node_t *router;
  uint32_t flight;
  PyObject *given;
  PyObject *outputs;
  void *sums = NULL;
  uint32_t *missing = NULL;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O&OOO&", to_router, &router, to_u32, &flight, &given, &outputs,
                        to_address, &stream))
    return NULL;
  bool sends = given != Py_None;
  if (sends && !PyArg_ParseTuple(given, "O&O&O&I", to_address, &answers.data, to_u32, &answers.width,
                                 to_dtype, &answers.dtype, &answers.tag))
    return NULL;
  if (outputs == Py_None)
    return end_with_none(
        CALL(router, CALL_WAITS, mfab_router_combine_send(router->pointer, flight, &answers, stream)));
  return end_with_none(
      PyArg_ParseTuple(outputs, "O&O&", to_address, &sums, to_address, &missing) &&
      CALL(router, CALL_WAITS,
           sends ? mfab_router_combine(router->pointer, flight, &answers, sums, missing, stream)
                 : mfab_router_combine_receive(router->pointer, flight, sums, missing, stream)));
}

NATIVE(router_check) {
  node_t *router;
  mfab_stream_t stream;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_router, &router, to_address, &stream) &&
                       CALL(router, CALL_WAITS, mfab_router_check(router->pointer, stream)));
}

NATIVE(route_gate) {
  mfab_gate_t gate = {.size = sizeof gate};
  node_t *device;
  int normalises = 0;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&(O&O&O&O&)(O&O&)(O&O&O&fp)O&O&O&", to_device, &device, to_address,
                        &gate.logits, to_dtype, &gate.logit_type, to_u32, &gate.count, to_u32, &gate.experts,
                        to_address, &gate.bias, to_dtype, &gate.bias_type, to_u32, &gate.top_k, to_u32,
                        &gate.groups, to_u32, &gate.top_groups, &gate.scale, &normalises, to_address,
                        &gate.ids, to_address, &gate.weights, to_address, &stream))
    return NULL;
  gate.unnormalised = !normalises;
  return end_with_none(CALL(device, CALL_WAITS, mfab_route_gate(device->pointer, &gate, stream)));
}

PyMethodDef route_functions[] = {EXPORT(router_open),     EXPORT(router_info),
                                 EXPORT(router_arrivals), EXPORT(router_view),
                                 EXPORT(router_traffic),  EXPORT(router_dispatch),
                                 EXPORT(router_combine),  EXPORT(router_check),
                                 EXPORT(route_gate),      {0}};
