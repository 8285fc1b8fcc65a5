#include "parcel.h"
#include "call.h"
#include "tensor.h"

enum { FIRST_BUCKETS = 1024, FEW_ITEMS = 8 };

typedef struct parcel {
  LIST_ENTRY(parcel) bucket;
  struct parcel *next_ended;
  const void *data;
  anchor_t *anchor;
  anchor_t *original; /* an earlier parcel's, of the same memory, or NULL */
  bool viewed;
  PyObject *on_end; /* or NULL */
  uint64_t tag;
  mfab_outcome_t outcome;
  float insight;
} parcel_t;

typedef LIST_HEAD(bucket, parcel) bucket_t;

/* The parcels by address. A lease that came through a fabric has no other way back to its tensor. */
static struct {
  bucket_t *buckets;
  size_t bucket_count; /* a power of two */
  size_t parcels;
} table;

static _Thread_local parcel_t *first_ended;
static _Thread_local parcel_t *last_ended;

static bucket_t *bucket_of(const void *data) {
  return &table.buckets[((uintptr_t)data * 0x9e3779b97f4a7c15U >> 32) & (table.bucket_count - 1)];
}

static bool make_room(void) {
  if (table.parcels < table.bucket_count)
    return true;
  bucket_t *old = table.buckets;
  size_t old_count = table.bucket_count;
  size_t count = old_count ? 2 * old_count : FIRST_BUCKETS;
  bucket_t *buckets = calloc(count, sizeof *buckets);
  if (!buckets)
    return false;
  table.buckets = buckets;
  table.bucket_count = count;
  for (size_t i = 0; i < old_count; i++)
    for (parcel_t *next, *parcel = LIST_FIRST(&old[i]); parcel; parcel = next) {
      next = LIST_NEXT(parcel, bucket);
      bucket_t *bucket = bucket_of(parcel->data);
      LIST_INSERT_HEAD(bucket, parcel, bucket);
    }
  free(old);
  return true;
}

static parcel_t *parcel_at(const void *data) {
  parcel_t *parcel = table.buckets ? LIST_FIRST(bucket_of(data)) : NULL;
  while (parcel && parcel->data != data)
    parcel = LIST_NEXT(parcel, bucket);
  return parcel;
}

static anchor_t *anchor_for_views(const parcel_t *parcel) {
  return parcel->original ? parcel->original : parcel->anchor;
}

anchor_t *parcel_anchor_at(const void *data) {
  parcel_t *parcel = parcel_at(data);
  if (!parcel)
    return NULL;
  parcel->viewed = true;
  return anchor_for_views(parcel);
}

/* A lease's view may be pushed on, again and again. Each new view holds the first tensor, not all before it.
 */
static anchor_t *find_original(const parcel_t *parcel) {
  const parcel_t *earlier = parcel_at(parcel->data);
  anchor_t *original = earlier && (earlier->viewed || earlier->original) ? anchor_for_views(earlier) : NULL;
  return original && parcel->anchor && original->read_only == parcel->anchor->read_only ? original : NULL;
}

static parcel_t *parcel_of(const mfab_item_t *item) {
  return (parcel_t *)(uintptr_t)item->owner_tag; /* NOLINT(performance-no-int-to-ptr) */
}

static void discard(parcel_t *parcel) {
  LIST_REMOVE(parcel, bucket);
  table.parcels--;
  anchor_drop_now(parcel->anchor);
  anchor_drop_now(parcel->original);
  Py_XDECREF(parcel->on_end);
  free(parcel);
}

/* It may run without the GIL, and within the library, so it only takes a note. */
static void note_end(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)context;
  parcel_t *parcel = parcel_of(item);
  parcel->outcome = outcome;
  parcel->insight = insight;
  *(first_ended ? &last_ended->next_ended : &first_ended) = parcel;
  last_ended = parcel;
}

static void call_owner(const parcel_t *parcel) {
  static const char *const outcomes[] = {
      [MFAB_OUTCOME_RELEASED] = "released", [MFAB_OUTCOME_EXPIRED] = "expired",
      [MFAB_OUTCOME_DROPPED] = "dropped",   [MFAB_OUTCOME_DEMOTED] = "demoted",
      [MFAB_OUTCOME_CLOSED] = "closed",     [MFAB_OUTCOME_LOST] = "lost"};
  PyObject *insight =
      parcel->insight == MFAB_NO_INSIGHT ? Py_NewRef(Py_None) : PyFloat_FromDouble(parcel->insight);
  PyObject *result = insight ? PyObject_CallFunction(parcel->on_end, "KsO", (unsigned long long)parcel->tag,
                                                     outcomes[parcel->outcome], insight)
                             : NULL;
  if (!result)
    report_unraisable(parcel->on_end);
  Py_XDECREF(result);
  Py_XDECREF(insight);
}

void parcels_settle(void) {
  for (parcel_t *parcel; (parcel = first_ended);) {
    first_ended = parcel->next_ended;
    if (parcel->on_end && parcel->outcome != MFAB_OUTCOME_REFUSED)
      call_owner(parcel);
    discard(parcel);
  }
}

typedef struct offer {
  PyObject *tensors;
  PyObject *tag;
  PyObject *label;
  PyObject *score;
  PyObject *producer;
  PyObject *ttl;
  PyObject *on_end;
  stream_t stream;
} offer_t;

static PyObject *value_at(PyObject *values, uint32_t index) {
  return PyTuple_CheckExact(values) ? PyTuple_GetItem(values, index) : values;
}

static bool read_at(PyObject *values, uint32_t index, uint64_t most, const char *what, uint64_t *value) {
  PyObject *number = value_at(values, index);
  return number && read_unsigned(number, most, what, value);
}

static bool read_fields(const offer_t *offer, uint32_t index, mfab_item_t *item) {
  uint64_t producer = 0;
  uint64_t ttl = 0;
  PyObject *score = value_at(offer->score, index);
  *item = (mfab_item_t){.score = score ? (float)PyFloat_AsDouble(score) : 0};
  bool read = !PyErr_Occurred() && read_at(offer->tag, index, UINT64_MAX, "the tag", &item->tag) &&
              read_at(offer->label, index, UINT64_MAX, "the label", &item->label) &&
              read_at(offer->producer, index, MFAB_MAX_PRODUCERS - 1, "the producer", &producer) &&
              read_at(offer->ttl, index, UINT32_MAX, "the ttl", &ttl);
  item->producer = (uint32_t)producer;
  item->ttl = (uint32_t)ttl;
  return read;
}

static bool pack(const node_t *device, const offer_t *offer, uint32_t index, mfab_item_t *item) {
  imported_t imported;
  if (!read_fields(offer, index, item) ||
      !import_tensor(device, PyTuple_GetItem(offer->tensors, index), offer->stream, 0, &imported))
    return false;
  parcel_t *parcel = make_room() ? malloc(sizeof *parcel) : NULL;
  if (!parcel) {
    anchor_drop_now(imported.anchor);
    return PyErr_NoMemory();
  }
  /* An empty tensor's address may lie in memory that it does not hold. */
  *parcel = (parcel_t){.data = tensor_bytes(&imported.tensor) > 0 ? imported.tensor.data : (void *)parcel,
                       .anchor = imported.anchor,
                       .on_end = offer->on_end == Py_None ? NULL : Py_NewRef(offer->on_end),
                       .tag = item->tag};
  parcel->original = anchor_share(find_original(parcel));
  bucket_t *bucket = bucket_of(parcel->data);
  LIST_INSERT_HEAD(bucket, parcel, bucket);
  table.parcels++;
  item->tensor = imported.tensor;
  item->owner_tag = (uintptr_t)parcel;
  return true;
}

static PyObject *pack_and_deliver(node_t *node, const node_t *device, int rank, const offer_t *offer,
                                  deliver_t deliver, mfab_item_t *items) {
  uint32_t count = (uint32_t)PyTuple_Size(offer->tensors);
  uint32_t packed = 0;
  uint32_t taken = 0;
  mfab_status_t status = MFAB_ERR_STATE;
  while (packed < count && pack(device, offer, packed, &items[packed]))
    packed++;
  bool done =
      packed == count && CALL(node, node->on_gpu ? CALL_WAITS : CALL_QUICK,
                              status = deliver(node, rank, items, count, &(mfab_owner_t){note_end, NULL},
                                               &taken, offer->stream.handle));
  for (uint32_t i = taken; i < packed; i++) {
    parcel_t *parcel = parcel_of(&items[i]);
    import_undo(PyTuple_GetItem(offer->tensors, i), parcel->anchor);
    if (status < 0)
      discard(parcel);
  }
  return done ? PyLong_FromUnsignedLong(taken) : NULL;
}

PyObject *parcels_deliver(node_t *node, const node_t *device, int rank, PyObject *given, deliver_t deliver) {
  offer_t offer;
  PyObject *stream;
  mfab_item_t few[FEW_ITEMS];
  if (!PyArg_ParseTuple(given, "O!OOOOOOO", &PyTuple_Type, &offer.tensors, &offer.tag, &offer.label,
                        &offer.score, &offer.producer, &offer.ttl, &offer.on_end, &stream))
    return NULL;
  if (offer.on_end != Py_None && !PyCallable_Check(offer.on_end))
    return PyErr_Format(PyExc_TypeError, "on_end must be callable");
  if (node_is_closing(node))
    return raise_closed(node->kind->name);
  if (!stream_choose(device, stream, &offer.stream))
    return NULL;
  size_t count = (size_t)PyTuple_Size(offer.tensors);
  mfab_item_t *items = count > FEW_ITEMS ? malloc(count * sizeof *items) : few;
  PyObject *taken = items ? pack_and_deliver(node, device, rank, &offer, deliver, items) : PyErr_NoMemory();
  if (items != few)
    free(items);
  stream_drop(offer.stream);
  return settled(taken);
}
