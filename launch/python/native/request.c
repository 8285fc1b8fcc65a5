#include "request.h"
#include "call.h"
#include "message.h"
#include "tensor.h"

enum { FIRST_BUCKETS = 1024, FEW_ITEMS = 8 };

typedef struct request {
  LIST_ENTRY(request) bucket;
  struct request *next_ended;
  struct request *next_part; /* a message's request leads those of its tensors, which end with it */
  const void *data;
  keepalive_t *keepalive;
  keepalive_t *original; /* an earlier request's, of the same memory, or NULL */
  bool viewed;
  PyObject *on_end; /* or NULL */
  uint64_t tag;
  mfab_outcome_t outcome;
  float insight;
} request_t;

typedef LIST_HEAD(bucket, request) bucket_t;

/* The requests by address. A lease that came through a fabric has no other way back to its tensor. */
static struct {
  bucket_t *buckets;
  size_t bucket_count; /* a power of two */
  size_t requests;
} table;

static _Thread_local request_t *first_ended;
static _Thread_local request_t *last_ended;

static bucket_t *bucket_of(const void *data) {
  return &table.buckets[((uintptr_t)data * 0x9e3779b97f4a7c15U >> 32) & (table.bucket_count - 1)];
}

static bool make_room(void) {
  if (table.requests < table.bucket_count)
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
    for (request_t *next, *request = LIST_FIRST(&old[i]); request; request = next) {
      next = LIST_NEXT(request, bucket);
      bucket_t *bucket = bucket_of(request->data);
      LIST_INSERT_HEAD(bucket, request, bucket);
    }
  free(old);
  return true;
}

static request_t *request_at(const void *data) {
  request_t *request = table.buckets ? LIST_FIRST(bucket_of(data)) : NULL;
  while (request && request->data != data)
    request = LIST_NEXT(request, bucket);
  return request;
}

static keepalive_t *keepalive_for_views(const request_t *request) {
  return request->original ? request->original : request->keepalive;
}

keepalive_t *request_keepalive_at(const void *data) {
  request_t *request = request_at(data);
  if (!request)
    return NULL;
  request->viewed = true;
  return keepalive_for_views(request);
}

/* A lease's view may be pushed on, again and again. Each new view holds the first tensor, not the chain. */
static keepalive_t *find_original(const request_t *request) {
  const request_t *earlier = request_at(request->data);
  keepalive_t *original =
      earlier && (earlier->viewed || earlier->original) ? keepalive_for_views(earlier) : NULL;
  return original && request->keepalive && original->read_only == request->keepalive->read_only ? original
                                                                                                : NULL;
}

static request_t *request_of(const mfab_item_t *item) {
  return (request_t *)(uintptr_t)item->owner_tag; /* NOLINT(performance-no-int-to-ptr) */
}

static void discard(request_t *request) {
  for (request_t *next; request; request = next) {
    next = request->next_part;
    LIST_REMOVE(request, bucket);
    table.requests--;
    keepalive_drop_now(request->keepalive);
    keepalive_drop_now(request->original);
    Py_XDECREF(request->on_end);
    free(request);
  }
}

/* The owner's callback may run without the GIL, and within the library, so it only queues the request. */
static void note_end(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)context;
  request_t *request = request_of(item);
  request->outcome = outcome;
  request->insight = insight;
  *(first_ended ? &last_ended->next_ended : &first_ended) = request;
  last_ended = request;
}

static void call_owner(const request_t *request) {
  static const char *const outcomes[] = {
      [MFAB_OUTCOME_RELEASED] = "released", [MFAB_OUTCOME_EXPIRED] = "expired",
      [MFAB_OUTCOME_DROPPED] = "dropped",   [MFAB_OUTCOME_DEMOTED] = "demoted",
      [MFAB_OUTCOME_CLOSED] = "closed",     [MFAB_OUTCOME_LOST] = "lost"};
  PyObject *insight =
      request->insight == MFAB_NO_INSIGHT ? Py_NewRef(Py_None) : PyFloat_FromDouble(request->insight);
  PyObject *result = insight ? PyObject_CallFunction(request->on_end, "KsO", (unsigned long long)request->tag,
                                                     outcomes[request->outcome], insight)
                             : NULL;
  if (!result)
    report_unraisable(request->on_end);
  Py_XDECREF(result);
  Py_XDECREF(insight);
}

void requests_complete(void) {
  for (request_t *request; (request = first_ended);) {
    first_ended = request->next_ended;
    if (request->on_end && request->outcome != MFAB_OUTCOME_REFUSED)
      call_owner(request);
    discard(request);
  }
}

bool requests_have_ended(void) {
  return first_ended != NULL;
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

/* Takes over the keepalive. `data` is NULL for a request that holds no memory. */
static request_t *track(const void *data, keepalive_t *keepalive) {
  request_t *request = make_room() ? malloc(sizeof *request) : NULL;
  if (!request) {
    keepalive_drop_now(keepalive);
    return (request_t *)PyErr_NoMemory();
  }
  *request = (request_t){.data = data ? data : request, .keepalive = keepalive};
  request->original = keepalive_share(find_original(request));
  bucket_t *bucket = bucket_of(request->data);
  LIST_INSERT_HEAD(bucket, request, bucket);
  table.requests++;
  return request;
}

static request_t *track_tensor(const node_t *device, const offer_t *offer, uint32_t index,
                               mfab_tensor_t *tensor) {
  imported_t imported;
  PyObject *object = PyTuple_GetItem(offer->tensors, index);
  if (!refuse_message(object) || !import_tensor(device, object, offer->stream, 0, &imported))
    return NULL;
  *tensor = imported.tensor;
  /* An empty tensor's address may lie in memory that it does not hold. */
  return track(tensor_bytes(tensor) > 0 ? tensor->data : NULL, imported.keepalive);
}

/* Makes the request hear of the item's end. False for a NULL one. */
static bool own(request_t *request, const offer_t *offer, mfab_item_t *item) {
  if (!request)
    return false;
  request->on_end = offer->on_end == Py_None ? NULL : Py_NewRef(offer->on_end);
  request->tag = item->tag;
  item->owner_tag = (uintptr_t)request;
  return true;
}

static bool pack(const node_t *device, const offer_t *offer, uint32_t index, mfab_item_t *item) {
  return read_fields(offer, index, item) &&
         own(track_tensor(device, offer, index, &item->tensor), offer, item);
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
    request_t *request = request_of(&items[i]);
    import_undo(PyTuple_GetItem(offer->tensors, i), request->keepalive);
    if (status < 0)
      discard(request);
  }
  return done ? PyLong_FromUnsignedLong(taken) : NULL;
}

/* The caller drops the offer's stream. */
static bool read_offer(const node_t *node, const node_t *device, PyObject *given, offer_t *offer) {
  PyObject *stream;
  if (!PyArg_ParseTuple(given, "O!OOOOOOO", &PyTuple_Type, &offer->tensors, &offer->tag, &offer->label,
                        &offer->score, &offer->producer, &offer->ttl, &offer->on_end, &stream))
    return false;
  if (offer->on_end != Py_None && !PyCallable_Check(offer->on_end)) {
    PyErr_SetString(PyExc_TypeError, "on_end must be callable");
    return false;
  }
  if (node_is_closing(node)) {
    raise_closed(node->kind->name);
    return false;
  }
  return stream_choose(device, stream, &offer->stream);
}

PyObject *requests_deliver(node_t *node, const node_t *device, int rank, PyObject *given, deliver_t deliver) {
  offer_t offer;
  mfab_item_t few[FEW_ITEMS];
  if (!read_offer(node, device, given, &offer))
    return NULL;
  size_t count = (size_t)PyTuple_Size(offer.tensors);
  mfab_item_t *items = count > FEW_ITEMS ? malloc(count * sizeof *items) : few;
  PyObject *taken = items ? pack_and_deliver(node, device, rank, &offer, deliver, items) : PyErr_NoMemory();
  if (items != few)
    free(items);
  stream_drop(offer.stream);
  return end_with(taken);
}

static PyObject *pack_and_send(node_t *device, int rank, const offer_t *offer, mfab_tensor_t *tensors,
                               const mfab_contents_t *contents) {
  mfab_item_t head;
  mfab_status_t status = MFAB_ERR_STATE;
  if (!read_fields(offer, 0, &head) || !own(track(NULL, NULL), offer, &head))
    return NULL;
  request_t *last = request_of(&head);
  for (uint32_t i = 0; last && i < contents->tensor_count; i++) {
    last->next_part = track_tensor(device, offer, i, &tensors[i]);
    last = last->next_part;
  }
  bool done = last && CALL(device->fabric, CALL_QUICK,
                           status = mfab_fabric_try_send_message(device->fabric->pointer, rank, &head,
                                                                 contents, &(mfab_owner_t){note_end, NULL},
                                                                 offer->stream.handle));
  if (status < 0)
    discard(request_of(&head));
  return done ? PyBool_FromLong(status == MFAB_OK) : NULL;
}

PyObject *requests_send_message(node_t *device, int rank, PyObject *given, const void *bytes,
                                size_t byte_count) {
  offer_t offer;
  if (!read_offer(device->fabric, device, given, &offer))
    return NULL;
  size_t count = (size_t)PyTuple_Size(offer.tensors);
  mfab_tensor_t *tensors = malloc((count + 1) * sizeof *tensors);
  mfab_contents_t contents = {tensors, (uint32_t)count, bytes, byte_count};
  PyObject *taken = tensors ? pack_and_send(device, rank, &offer, tensors, &contents) : PyErr_NoMemory();
  free(tensors);
  stream_drop(offer.stream);
  return end_with(taken);
}
