/* Rounds. */
#include "call.h"
#include "fields.h"
#include "request.h"

/* A fabric that closes destroys its rounds itself. */
static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = node_is_closing(node->parent) ? MFAB_OK : mfab_rounds_destroy(node->pointer);
  node->pointer = NULL;
  return status;
}

static const kind_t rounds_kind = {"rounds' object", destroy, .collective = true};
NODE_CONVERTER(rounds)

enum { LABELLER, MARKER }; /* the fabric's `label_callback` is a pair of them */

/* The callback's exception stays set, and stops the fabric when the interrupted call ends. */
static uint64_t call_back(const node_t *fabric, int which, uint32_t producer, uint32_t tile, uint64_t round) {
  uint64_t answer = 0;
  PyGILState_STATE state = PyGILState_Ensure();
  if (fabric->label_callback && !node_is_closing(fabric) && !PyErr_Occurred()) {
    PyObject *callback = PyTuple_GetItem(fabric->label_callback, which);
    PyObject *given = which == LABELLER
                          ? PyObject_CallFunction(callback, "IIK", producer, tile, (unsigned long long)round)
                          : PyObject_CallFunction(callback, "IK", producer, (unsigned long long)round);
    if (given && !read_unsigned(given, UINT64_MAX, which == LABELLER ? "a label" : "a mark", &answer))
      answer = 0;
    Py_XDECREF(given);
  }
  PyGILState_Release(state);
  return answer;
}

static uint64_t call_labeller(void *fabric, uint32_t producer, uint32_t tile, uint64_t round) {
  return call_back(fabric, LABELLER, producer, tile, round);
}

static uint64_t call_marker(void *fabric, uint32_t producer, uint64_t round) {
  return call_back(fabric, MARKER, producer, 0, round);
}

#define TERM(type, name) FIELD_AS(#name, type, terms.name)
#define PRODUCER_FIELDS(type)                                                                                \
  FIELD(type, id), FIELD(type, tiles), FIELD(type, home), TERM(type, cap), TERM(type, floor),                \
      TERM(type, trust), TERM(type, dull)
static const field_t change_fields[] = {FIELD(mfab_change_t, kind), PRODUCER_FIELDS(mfab_change_t), {0}};

/* Each dict of `producers` has its terms too, and each of `observers` its weight and skill. */
static bool read_options(PyObject *given, PyObject *producers, PyObject *observers,
                         mfab_rounds_options_t *options) {
#define OPTION(name) FIELD(mfab_rounds_options_t, name)
#define OWN(name) FIELD(mfab_producer_terms_t, name)
  static const field_t fields[] = {
      OPTION(focus),   OPTION(min_score), OPTION(cap),  OPTION(floor),     OPTION(pin), OPTION(ttl),
      OPTION(revisit), OPTION(no_hold),   OPTION(live), OPTION(max_tiles), {0}};
  static const field_t producer_fields[] = {FIELD(mfab_producer_t, id), FIELD(mfab_producer_t, tiles), {0}};
  static const field_t term_fields[] = {OWN(cap), OWN(floor), OWN(trust), OWN(dull), {0}};
  static const field_t weight_fields[] = {{"weight", 0, FIELD_FLOAT}, {0}};
  static const field_t skill_fields[] = {{"skill", 0, FIELD_FLOAT}, {0}};
  return fields_from_dict(fields, given, options) &&
         (options->producers = fields_from_list(producer_fields, producers, sizeof(mfab_producer_t),
                                                &options->producer_count)) &&
         (options->producer_terms = fields_from_list(term_fields, producers, sizeof(mfab_producer_terms_t),
                                                     &options->producer_count)) &&
         (options->observer_weights =
              fields_from_list(weight_fields, observers, sizeof(float), &options->observers)) &&
         (options->observer_skills =
              fields_from_list(skill_fields, observers, sizeof(float), &options->observers));
}

NATIVE(rounds_create) {
  mfab_rounds_options_t options = {.size = sizeof options};
  mfab_rounds_t *rounds = NULL;
  node_t *device;
  PyObject *given;
  PyObject *producers;
  PyObject *observers;
  PyObject *labeller;
  PyObject *marker;
  if (!PyArg_ParseTuple(arguments, "O&O!O!O!OO", to_device, &device, &PyDict_Type, &given, &PyList_Type,
                        &producers, &PyList_Type, &observers, &labeller, &marker))
    return NULL;
  PyObject *callbacks = PyTuple_Pack(2, labeller, marker);
  if (!callbacks)
    return NULL;
  node_t *fabric = device->fabric;
  options.label = labeller == Py_None ? NULL : call_labeller;
  options.mark = marker == Py_None ? NULL : call_marker;
  options.label_context = options.mark_context = fabric;
  bool made = read_options(given, producers, observers, &options) &&
              CALL(fabric, CALL_WAITS, mfab_rounds_create(fabric->pointer, &options, &rounds));
  free((void *)options.producers);
  free((void *)options.producer_terms);
  free((void *)options.observer_weights);
  free((void *)options.observer_skills);
  PyObject *capsule = made ? node_wrap(&rounds_kind, rounds, device, NULL) : NULL;
  if (capsule) {
    PyObject *replaced = fabric->label_callback;
    fabric->label_callback = Py_NewRef(callbacks);
    Py_XDECREF(replaced);
  }
  Py_DECREF(callbacks);
  return end_with(capsule);
}

NATIVE(rounds_signals) {
  node_t *rounds;
  if (!PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) || !CALL(rounds, CALL_QUICK, MFAB_OK))
    return NULL;
  return node_wrap_built_in(&peripheral_kind, mfab_rounds_signals(rounds->pointer), rounds);
}

/* With `by_map`, `given` is the address of the scores, and otherwise the number of signals. */
NATIVE(rounds_close_round) {
  node_t *rounds;
  int by_map;
  void *given;
  uint32_t flags;
  mfab_stream_t stream;
  mfab_status_t status = MFAB_OK;
  bool done = PyArg_ParseTuple(arguments, "O&pO&O&O&", to_rounds, &rounds, &by_map, to_address, &given,
                               to_u32, &flags, to_address, &stream) &&
              CALL(rounds, CALL_WAITS,
                   status = by_map ? mfab_round_close_scores(rounds->pointer, given, flags, stream)
                                   : mfab_round_close(rounds->pointer, (uintptr_t)given, flags, stream));
  return end_with(done ? PyBool_FromLong(status == MFAB_OK) : NULL);
}

static PyObject *describe_verdict(const mfab_reconfiguration_t *verdict) {
#define VERDICT(name) FIELD(mfab_reconfiguration_t, name)
  static const field_t fields[] = {VERDICT(status), VERDICT(proposer), VERDICT(refusal),
                                   VERDICT(round),  VERDICT(version),  {0}};
  if (!verdict)
    return Py_NewRef(Py_None);
  PyObject *head = fields_to_dict(fields, verdict);
  PyObject *changes =
      head ? fields_to_list(change_fields, verdict->changes, sizeof(mfab_change_t), verdict->change_count)
           : NULL;
  return Py_BuildValue("NNy#", head, changes, verdict->note, (Py_ssize_t)verdict->note_bytes);
}

static PyObject *describe(const mfab_decision_t *decision, const mfab_reconfiguration_t *verdict) {
  PyObject *choices = PyList_New(decision->count);
  for (uint32_t i = 0; choices && i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    PyObject *row = Py_BuildValue("IIfiNsK", choice->producer, choice->tile, choice->score, choice->home,
                                  choice->rank < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(choice->rank),
                                  mfab_reason_name(choice->reason), (unsigned long long)choice->label);
    if (!row || PyList_SetItem(choices, i, row) < 0)
      Py_CLEAR(choices);
  }
  return Py_BuildValue("KINN", (unsigned long long)decision->round, decision->flags, choices,
                       choices ? describe_verdict(verdict) : NULL);
}

/* A collection could run any Python code, and so end the decision while it is read. */
NATIVE(rounds_try_decide) {
  const mfab_decision_t *decision = NULL;
  node_t *rounds;
  run_deferred();
  if (!PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) ||
      !CALL(rounds, CALL_QUICK, mfab_round_try_decide(rounds->pointer, &decision)))
    return end_with(NULL);
  bool collects = PyGC_Disable();
  PyObject *described =
      decision ? describe(decision, mfab_rounds_verdict(rounds->pointer)) : Py_NewRef(Py_None);
  if (collects)
    PyGC_Enable();
  return end_with(described);
}

/* An error that stops the fabric may come after the tiles were taken, and then their owner still hears. */
static mfab_status_t hand_over(const node_t *rounds, int rank, const mfab_item_t *items, uint32_t count,
                               const mfab_owner_t *owner, uint32_t *taken, mfab_stream_t stream) {
  (void)rank;
  mfab_status_t status = mfab_round_hand_over(rounds->pointer, items, count, owner, stream);
  *taken = status >= 0 || mfab_progress(rounds->fabric->pointer) < 0 ? count : 0;
  return status;
}

NATIVE(rounds_hand_over) {
  node_t *rounds;
  PyObject *offer;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_rounds, &rounds, &PyTuple_Type, &offer))
    return NULL;
  return requests_deliver(rounds, rounds->device, 0, offer, hand_over);
}

NATIVE(rounds_try_settle) {
  node_t *rounds;
  mfab_status_t status = MFAB_OK;
  run_deferred();
  bool done = PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) &&
              CALL(rounds, CALL_QUICK, status = mfab_rounds_try_settle(rounds->pointer));
  return end_with(done ? PyBool_FromLong(status == MFAB_OK) : NULL);
}

/* False while this rank's last proposal has no verdict. */
NATIVE(rounds_propose) {
  mfab_proposal_t proposal = {.size = sizeof proposal};
  mfab_status_t status = MFAB_OK;
  node_t *rounds;
  PyObject *changes;
  Py_ssize_t note_bytes = 0;
  if (!PyArg_ParseTuple(arguments, "O&O!y#O&", to_rounds, &rounds, &PyList_Type, &changes, &proposal.note,
                        &note_bytes, to_u64, &proposal.version))
    return NULL;
  proposal.note_bytes = note_bytes < UINT32_MAX ? (uint32_t)note_bytes : UINT32_MAX;
  proposal.changes = fields_from_list(change_fields, changes, sizeof(mfab_change_t), &proposal.change_count);
  bool done =
      proposal.changes && CALL(rounds, CALL_QUICK, status = mfab_rounds_propose(rounds->pointer, &proposal));
  free((void *)proposal.changes);
  return done ? PyBool_FromLong(status == MFAB_OK) : NULL;
}

NATIVE(rounds_producers) {
  static const field_t fields[] = {
      FIELD(mfab_producer_state_t, first), PRODUCER_FIELDS(mfab_producer_state_t), {0}};
  node_t *rounds;
  uint64_t round;
  uint32_t count = 0;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_rounds, &rounds, to_u64, &round))
    return NULL;
  mfab_producer_state_t *producers = malloc(MFAB_MAX_PRODUCERS * sizeof *producers);
  if (!producers)
    return PyErr_NoMemory();
  bool done = CALL(rounds, CALL_QUICK,
                   mfab_rounds_get_producers(rounds->pointer, round, producers, MFAB_MAX_PRODUCERS, &count));
  PyObject *list = done ? fields_to_list(fields, producers, sizeof *producers, count) : NULL;
  free(producers);
  return list;
}

NATIVE(rounds_skills) {
  static const field_t fields[] = {{"skill", 0, FIELD_FLOAT}, {0}};
  float skills[MFAB_MAX_OBSERVERS];
  node_t *rounds;
  if (!PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) ||
      !CALL(rounds, CALL_QUICK, mfab_rounds_get_skills(rounds->pointer, skills)))
    return NULL;
  return fields_to_list(fields, skills, sizeof *skills, MFAB_MAX_OBSERVERS);
}

NATIVE(rounds_stats) {
#define STAT(name) FIELD(mfab_rounds_stats_t, name)
  static const field_t fields[] = {STAT(rounds),
                                   STAT(chosen),
                                   STAT(analysed),
                                   STAT(expired),
                                   STAT(demoted),
                                   STAT(lost),
                                   STAT(in_flight),
                                   STAT(churn),
                                   STAT(signals_pushed),
                                   STAT(signals_heard),
                                   STAT(signals_ignored),
                                   STAT(ballot_bytes),
                                   {0}};
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  node_t *rounds;
  if (!PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) ||
      !CALL(rounds, CALL_QUICK, mfab_rounds_get_stats(rounds->pointer, &stats)))
    return NULL;
  return fields_to_dict(fields, &stats);
}

NATIVE(rounds_seat) {
#define SEAT(name) FIELD(mfab_seat_t, name)
  static const field_t fields[] = {SEAT(since), SEAT(is_agreed), SEAT(is_leaving), SEAT(is_seated), {0}};
  mfab_seat_t seat = {.size = sizeof seat};
  node_t *rounds;
  int rank;
  if (!PyArg_ParseTuple(arguments, "O&i", to_rounds, &rounds, &rank) ||
      !CALL(rounds, CALL_QUICK, mfab_rounds_get_seat(rounds->pointer, rank, &seat)))
    return NULL;
  return fields_to_dict(fields, &seat);
}

NATIVE(rounds_mark) {
  node_t *rounds;
  uint32_t producer;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_rounds, &rounds, to_u32, &producer) ||
      !CALL(rounds, CALL_QUICK, MFAB_OK))
    return NULL;
  return PyLong_FromUnsignedLongLong(mfab_rounds_get_mark(rounds->pointer, producer));
}

NATIVE(rounds_try_leave) {
  node_t *rounds;
  mfab_status_t status = MFAB_OK;
  bool done = PyArg_ParseTuple(arguments, "O&", to_rounds, &rounds) &&
              CALL(rounds, CALL_QUICK, status = mfab_rounds_try_leave(rounds->pointer));
  return done ? PyBool_FromLong(status == MFAB_OK) : NULL;
}

PyMethodDef rounds_functions[] = {EXPORT(rounds_create),      EXPORT(rounds_signals),
                                  EXPORT(rounds_close_round), EXPORT(rounds_try_decide),
                                  EXPORT(rounds_hand_over),   EXPORT(rounds_try_settle),
                                  EXPORT(rounds_propose),     EXPORT(rounds_producers),
                                  EXPORT(rounds_skills),      EXPORT(rounds_stats),
                                  EXPORT(rounds_seat),        EXPORT(rounds_mark),
                                  EXPORT(rounds_try_leave),   {0}};
