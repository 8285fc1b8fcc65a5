/* Leases and blocks: tensors that go back to their mailbox or pool, exactly once. */
#include "call.h"
#include "message.h"
#include "tensor.h"

#include <structmember.h>

PyTypeObject *lease_type, *block_type;

static void lend(tensor_t *loan) {
  loan->on_loan = true;
  loan->returned = false;
  LIST_INSERT_HEAD(&loan->parent->loans, loan, loans);
}

static void take_back(tensor_t *loan) {
  loan->on_loan = false;
  loan->returned = true;
  LIST_REMOVE(loan, loans);
}

tensor_t *loan_new(PyTypeObject *type, node_t *parent, const mfab_lease_t *lease, stream_t stream) {
  tensor_t *loan = tensor_new(type, parent, &lease->item.tensor, &stream);
  if (loan) {
    loan->lease = *lease;
    lend(loan);
  }
  return loan;
}

static bool follow_users(tensor_t *const *loans, uint32_t count, mfab_stream_t stream) {
  mfab_stream_t followed = stream;
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t use = 0; use < loans[i]->stream_count; use++) {
      mfab_stream_t user = tensor_stream(loans[i], use)->handle;
      if (user != followed && user != stream &&
          !stream_order(loans[i]->parent->device, stream, followed = user))
        return false;
    }
  return true;
}

static mfab_status_t release_to_parent(const node_t *parent, const mfab_lease_t *leases, uint32_t count,
                                       const float *insights, mfab_stream_t stream) {
  if (parent->kind == &focus_kind)
    return mfab_ftm_release_bulk(parent->pointer, leases, count, insights, stream);
  return mfab_pool_release(parent->pointer, leases->item.tensor.data, stream);
}

/* Ends some leases of one mailbox, or one block. The loans are all out, and nothing has run since that was
 * checked. The status is negative if an exception is set, and then they are still out. */
static mfab_status_t end_loans(tensor_t *const *loans, uint32_t count, const float *insights,
                               mfab_stream_t stream) {
  node_t *parent = loans[0]->parent;
  mfab_lease_t *leases = count > 1 ? malloc(count * sizeof *leases) : &loans[0]->lease;
  mfab_status_t status = MFAB_ERR_STATE;
  uint32_t taken = 0;
  for (; leases && taken < count && loans[taken]->on_loan; taken++) {
    take_back(loans[taken]);
    if (count > 1)
      leases[taken] = loans[taken]->lease;
  }
  if (!leases)
    PyErr_NoMemory();
  else if (taken < count)
    RAISE(MFAB_ERR_ARGUMENT, "a lease is listed twice");
  else if (follow_users(loans, count, stream))
    (void)CALL(parent, CALL_CLOSES | (parent->on_gpu ? CALL_WAITS : CALL_QUICK),
               status = release_to_parent(parent, leases, count, insights, stream));
  for (uint32_t i = 0; status < 0 && i < taken; i++)
    lend(loans[i]);
  if (count > 1)
    free(leases);
  return status;
}

static void drop_keepalive(tensor_t *loan) {
  keepalive_t *keepalive = loan->keepalive;
  loan->keepalive = NULL;
  keepalive_drop_now(keepalive);
}

/* If the library refuses, as under graph capture, the loan is forgotten here and stays out there. */
static bool end_or_forget(tensor_t *loan) {
  if (end_loans(&loan, 1, NULL, loan->first_stream.handle) >= 0)
    return true;
  take_back(loan);
  return false;
}

void loan_end_dropped(tensor_t *loan) {
  if (!Py_IsInitialized()) {
    take_back(loan);
    return;
  }
  saved_error_t error = save_error();
  if (!end_or_forget(loan))
    report_unraisable(NULL);
  run_deferred(); /* this thread may never call again */
  restore_error(error);
}

void loans_end_all(node_t *parent) {
  for (tensor_t *loan; (loan = LIST_FIRST(&parent->loans));) {
    Py_INCREF((PyObject *)loan);
    if (!end_or_forget(loan))
      PyErr_Clear(); /* the close goes on, and reports what is wrong with the device */
    drop_keepalive(loan);
    Py_DECREF((PyObject *)loan);
  }
}

static bool read_insight(PyObject *given, float *insight) {
  double value = given == Py_None ? 0 : PyFloat_AsDouble(given);
  *insight = given == Py_None ? MFAB_NO_INSIGHT : (float)value;
  return !PyErr_Occurred() &&
         ((value >= 0 && value <= 1) || REFUSE("the insight is %g; it runs from 0 to 1", value));
}

static PyObject *release_all(tensor_t *const *loans, uint32_t count, const float *insights, PyObject *given) {
  stream_t stream;
  mfab_status_t status = MFAB_ERR_STATE;
  if (!stream_choose(loans[0]->parent, given, &stream))
    return NULL;
  uint32_t out = 0;
  while (out < count && loans[out]->on_loan && loans[out]->parent == loans[0]->parent)
    out++;
  if (out == count)
    status = end_loans(loans, count, insights, stream.handle);
  else if (tensor_prepare(loans[out]))
    RAISE(MFAB_ERR_ARGUMENT, "the leases are from different mailboxes");
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    drop_keepalive(loans[i]);
  stream_drop(stream);
  return end_with(status < 0 ? NULL : PyBool_FromLong(status != MFAB_LOST));
}

static PyObject *release_lease(PyObject *self, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"insight", "stream", NULL};
  PyObject *given = Py_None;
  PyObject *stream = Py_None;
  float insight;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O$O:release", names, &given, &stream) ||
      !read_insight(given, &insight))
    return NULL;
  return release_all((tensor_t *[]){(tensor_t *)self}, 1, &insight, stream);
}

static PyObject *release_quietly(PyObject *self, PyObject *stream) {
  PyObject *result = release_all((tensor_t *[]){(tensor_t *)self}, 1, NULL, stream);
  Py_XDECREF(result);
  return result ? Py_NewRef(Py_None) : NULL;
}

static PyObject *release_block(PyObject *self, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"stream", NULL};
  PyObject *stream = Py_None;
  return PyArg_ParseTupleAndKeywords(arguments, keywords, "|$O:release", names, &stream)
             ? release_quietly(self, stream)
             : NULL;
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(unused)) {
  return Py_NewRef(self);
}

static PyObject *leave(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  return ((tensor_t *)self)->on_loan ? release_quietly(self, Py_None) : Py_NewRef(Py_None);
}

static PyObject *get_released(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(((tensor_t *)self)->returned);
}

static bool read_leases(PyObject *leases, uint32_t count, PyObject *given, tensor_t **loans,
                        float *insights) {
  for (uint32_t i = 0; i != count; i++) {
    PyObject *insight = PyTuple_Check(given) ? PyTuple_GetItem(given, i) : given;
    loans[i] = (tensor_t *)PyTuple_GetItem(leases, i);
    if (!loans[i] || !insight || !read_insight(insight, &insights[i]))
      return false;
    if (!Py_IS_TYPE((PyObject *)loans[i], lease_type)) {
      PyErr_Format(PyExc_TypeError, "%R is not a lease", (PyObject *)loans[i]);
      return false;
    }
  }
  return true;
}

NATIVE(release_leases) {
  PyObject *leases;
  PyObject *given;
  PyObject *stream;
  if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &leases, &given, &stream))
    return NULL;
  uint32_t count = (uint32_t)PyTuple_Size(leases);
  if (count == 0)
    return Py_NewRef(Py_True);
  tensor_t **loans = calloc(count, sizeof(tensor_t *));
  float *insights = calloc(count, sizeof *insights);
  PyObject *result = !loans || !insights ? PyErr_NoMemory()
                     : read_leases(leases, count, given, loans, insights)
                         ? release_all(loans, count, insights, stream)
                         : NULL;
  free(loans);
  free(insights);
  return result;
}

PyMethodDef loan_functions[] = {EXPORT(release_leases), {0}};

#define ITEM_MEMBER(name, type, doc)                                                                         \
  { #name, type, offsetof(tensor_t, lease.item.name), READONLY, doc }
#define WITH_KEYWORDS(function) (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

static PyMemberDef lease_members[] = {
    ITEM_MEMBER(tag, T_ULONGLONG, "As its sender gave it."),
    ITEM_MEMBER(label, T_ULONGLONG, "As its sender, or its home's label callback, gave it."),
    ITEM_MEMBER(producer, T_UINT, "Its source, such as a camera."),
    ITEM_MEMBER(score, T_FLOAT, "The trust in it."),
    ITEM_MEMBER(round, T_ULONGLONG, "The round that chose it."),
    ITEM_MEMBER(tile, T_UINT, "Its number among its producer's tiles."),
    ITEM_MEMBER(origin, T_INT, "The rank that sent it."),
    {0}};

static PyMethodDef lease_methods[] = {
    {"release", WITH_KEYWORDS(release_lease),
     "release($self, /, insight=None, *, stream=None)\n--\n\n"
     "Ends the lease after the work now queued. False if its sender has died, and the insight is discarded."},
    {"unpack", lease_unpack, METH_NOARGS,
     "unpack($self, /)\n--\n\nThe message, with each tensor in the framework that it was sent from."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", leave, METH_VARARGS, NULL},
    {0}};

static PyMethodDef block_methods[] = {
    {"release", WITH_KEYWORDS(release_block),
     "release($self, /, *, stream=None)\n--\n\n"
     "Gives the block up after the work now queued. Its parts in mailboxes hold it until they end."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", leave, METH_VARARGS, NULL},
    {0}};

static PyGetSetDef attributes[] = {{"released", get_released, NULL, "Whether it has ended.", NULL}, {0}};
static PyGetSetDef lease_attributes[] = {
    {"released", get_released, NULL, "Whether it has ended.", NULL},
    {"is_message", lease_get_is_message, NULL, "Whether it is of a dict, list or tuple.", NULL},
    {0}};

static PyTypeObject *add_type(PyObject *module, const char *name, PyType_Slot *slots) {
  PyType_Spec spec = {name, sizeof(tensor_t), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  PyTypeObject *type = (PyTypeObject *)PyType_FromSpecWithBases(&spec, (PyObject *)tensor_type);
  return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

bool loans_add_types(PyObject *module) {
  PyType_Slot lease[] = {{Py_tp_doc, "A popped tensor, which may be read until it is released."},
                         {Py_tp_members, lease_members},
                         {Py_tp_methods, lease_methods},
                         {Py_tp_getset, lease_attributes},
                         {0}};
  PyType_Slot block[] = {{Py_tp_doc, "A tensor in a block of a pool, which is the caller's until released."},
                         {Py_tp_methods, block_methods},
                         {Py_tp_getset, attributes},
                         {0}};
  return (lease_type = add_type(module, "mailfab.Lease", lease)) &&
         (block_type = add_type(module, "mailfab.Block", block));
}
