/* Focus mailboxes. */
#include "call.h"
#include "fabric.h"
#include "fields.h"
#include "request.h"
#include "tensor.h"

enum { LEASES_A_POP = 64 };

static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = node->built_in ? MFAB_OK : mfab_ftm_destroy(node->pointer);
  if (!stays_open(status))
    node->pointer = NULL;
  return status;
}

const kind_t focus_kind = {"focus mailbox", destroy, .close_phase = CLOSE_FIRST};

static int call_flags_of(const node_t *focus) {
  return focus->on_gpu ? CALL_WAITS : CALL_QUICK;
}

/* The parent is the device, or the mailbox that takes the demotions and so must outlive this one. */
NATIVE(focus_create) {
#define OPTION(name) FIELD(mfab_ftm_options_t, name)
  static const field_t fields[] = {OPTION(capacity),  OPTION(producer_cap),   OPTION(overflow),
                                   OPTION(placement), OPTION(capacity_bytes), {0}};
  mfab_ftm_options_t options = {.size = sizeof options};
  mfab_ftm_t *ftm = NULL;
  PyObject *capsule;
  PyObject *given;
  node_t *node = NULL;
  node_t *parent =
      PyArg_ParseTuple(arguments, "OO!", &capsule, &PyDict_Type, &given) ? node_of(capsule, NULL) : NULL;
  if (!parent || (parent->kind != &peripheral_kind && !node_of(capsule, &device_kind)) ||
      !fields_from_dict(fields, given, &options))
    return NULL;
  options.demote_to = parent->kind == &peripheral_kind ? parent->pointer : NULL;
  if (!CALL(parent, CALL_WAITS, mfab_ftm_create(parent->device->pointer, &options, &ftm)))
    return NULL;
  PyObject *made = node_wrap(&focus_kind, ftm, parent, &node);
  if (node)
    node->on_gpu = options.placement == MFAB_PLACEMENT_GPU;
  return made;
}

static mfab_status_t push(const node_t *focus, int rank, const mfab_item_t *items, uint32_t count,
                          const mfab_owner_t *owner, uint32_t *taken, mfab_stream_t stream) {
  (void)rank;
  return count > 0 ? mfab_ftm_try_push_bulk(focus->pointer, items, count, owner, taken, stream) : MFAB_OK;
}

NATIVE(focus_push) {
  node_t *focus;
  PyObject *offer;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_focus, &focus, &PyTuple_Type, &offer))
    return NULL;
  return requests_deliver(focus, focus->device, 0, offer, push);
}

/* A pop's arguments, and how it went. */
typedef struct pop {
  mfab_match_t match;
  stream_t stream;
  mfab_status_t status;
} pop_t;

/* Each of the two is a number, or None for any. */
static bool read_match(PyObject *tag, PyObject *origin, mfab_match_t *match) {
  uint64_t rank = 0;
  *match = (mfab_match_t){.by_tag = tag != Py_None, .by_origin = origin != Py_None};
  bool read = (!match->by_tag || read_unsigned(tag, UINT64_MAX, "the tag", &match->tag)) &&
              (!match->by_origin || read_unsigned(origin, MFAB_MAX_RANKS - 1, "the origin", &rank));
  match->origin = (int32_t)rank;
  return read;
}

/* Each lease is on the mailbox's list before any Python code can run. */
static bool pop_into(node_t *focus, uint32_t most, pop_t *pop, PyObject *list, uint32_t *popped) {
  mfab_lease_t leases[LEASES_A_POP];
  stream_t stream = pop->stream;
  if (!CALL(focus, call_flags_of(focus),
            pop->status =
                mfab_ftm_try_pop_matching(focus->pointer, &pop->match, leases, most, popped, stream.handle)))
    return false;
  for (uint32_t i = 0; i < *popped; i++) {
    PyObject *lease = (PyObject *)loan_new(lease_type, focus, &leases[i], stream);
    bool listed = lease && PyList_Append(list, lease) == 0;
    uint32_t unlisted = i + (lease != NULL);
    if (!listed && unlisted < *popped) /* out of memory, which is the error to report */
      (void)mfab_ftm_release_bulk(focus->pointer, leases + unlisted, *popped - unlisted, NULL, stream.handle);
    Py_XDECREF(lease);
    if (!listed)
      return false;
  }
  return true;
}

static bool pop_all(node_t *focus, uint32_t most, pop_t *pop, PyObject *list) {
  for (uint32_t popped = LEASES_A_POP; most > 0 && popped == LEASES_A_POP; most -= popped)
    if (!pop_into(focus, most < LEASES_A_POP ? most : LEASES_A_POP, pop, list, &popped))
      return false;
  return true;
}

/* Returns a list of leases; or None if nothing matches, and other items fill the mailbox. */
NATIVE(focus_pop) {
  node_t *focus;
  uint32_t most;
  PyObject *given;
  PyObject *tag;
  PyObject *origin;
  pop_t pop = {0};
  if (!PyArg_ParseTuple(arguments, "O&O&OOO", to_focus, &focus, to_u32, &most, &given, &tag, &origin) ||
      !read_match(tag, origin, &pop.match) || !stream_choose(focus, given, &pop.stream))
    return NULL;
  PyObject *list = PyList_New(0);
  bool done = list && pop_all(focus, most, &pop, list);
  if (done && PyList_Size(list) == 0 && focus->fabric)
    done = fabric_try_progress_from(focus) && pop_all(focus, most, &pop, list);
  if (done && PyList_Size(list) == 0 && pop.match.by_origin && focus->built_in)
    done = fabric_check_origin(focus, pop.match.origin);
  bool barred = done && PyList_Size(list) == 0 && pop.status == MFAB_FULL;
  if (!done || barred)
    Py_CLEAR(list);
  stream_drop(pop.stream);
  return end_with(barred ? Py_NewRef(Py_None) : list);
}

NATIVE(focus_watch) {
  node_t *focus;
  PyObject *tag;
  PyObject *origin;
  mfab_match_t match;
  int descriptor = -1;
  if (!PyArg_ParseTuple(arguments, "O&OO", to_focus, &focus, &tag, &origin) ||
      !read_match(tag, origin, &match) ||
      !CALL(focus, CALL_QUICK, mfab_ftm_watch(focus->pointer, &match, &descriptor)))
    return NULL;
  return PyLong_FromLong(descriptor);
}

NATIVE(focus_unwatch) {
  node_t *focus;
  int descriptor;
  if (!PyArg_ParseTuple(arguments, "O&i", to_focus, &focus, &descriptor) ||
      !CALL(focus, CALL_QUICK, mfab_ftm_unwatch(focus->pointer, descriptor)))
    return NULL;
  return Py_NewRef(Py_None);
}

NATIVE(focus_tick) {
  node_t *focus;
  uint32_t ticks;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_focus, &focus, to_u32, &ticks) &&
                       CALL(focus, call_flags_of(focus), mfab_ftm_tick(focus->pointer, ticks)));
}

NATIVE(focus_progress) {
  node_t *focus;
  run_deferred(); /* a lease whose last view is gone ends here */
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_focus, &focus) &&
                       CALL(focus, call_flags_of(focus), mfab_ftm_progress(focus->pointer)));
}

NATIVE(focus_stats) {
#define STAT(name) FIELD(mfab_ftm_stats_t, name)
  static const field_t fields[] = {
      STAT(capacity),       STAT(offered),        STAT(refused),        STAT(depth),
      STAT(leased),         STAT(released),       STAT(expired),        STAT(dropped),
      STAT(demoted),        STAT(latency_p50_us), STAT(latency_p95_us), STAT(latency_p99_us),
      STAT(capacity_bytes), STAT(waiting_bytes),  STAT(leased_bytes),   {0}};
  mfab_ftm_stats_t stats = {.size = sizeof stats};
  node_t *focus;
  run_deferred();
  bool done = PyArg_ParseTuple(arguments, "O&", to_focus, &focus) &&
              CALL(focus, call_flags_of(focus), mfab_ftm_get_stats(focus->pointer, &stats));
  return end_with(done ? fields_to_dict(fields, &stats) : NULL);
}

NATIVE(focus_attach) {
  mfab_ftm_view_t view = {0};
  node_t *focus;
  if (!PyArg_ParseTuple(arguments, "O&", to_focus, &focus) ||
      !CALL(focus, call_flags_of(focus), mfab_ftm_attach(focus->pointer, MFAB_RING_LAYOUT, &view)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&view, sizeof view);
}

PyMethodDef focus_functions[] = {EXPORT(focus_create),   EXPORT(focus_push),
                                 EXPORT(focus_pop),      EXPORT(focus_tick),
                                 EXPORT(focus_progress), EXPORT(focus_stats),
                                 EXPORT(focus_attach),   EXPORT(focus_watch),
                                 EXPORT(focus_unwatch),  {0}};
