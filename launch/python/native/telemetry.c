/* What a fabric tells of itself. */
#include "call.h"
#include "fields.h"

#define MAILBOX(name) FIELD(mfab_mailbox_telemetry_t, name)
static const field_t mailbox_fields[] = {
    MAILBOX(pushed),         MAILBOX(popped),         MAILBOX(refused),        MAILBOX(depth),
    MAILBOX(capacity),       MAILBOX(pushed_per_s),   MAILBOX(popped_per_s),   MAILBOX(timed),
    MAILBOX(latency_p50_us), MAILBOX(latency_p95_us), MAILBOX(latency_p99_us), {0}};

#define PRODUCER(name) FIELD(mfab_producer_telemetry_t, name)
static const field_t producer_fields[] = {PRODUCER(id),    PRODUCER(home),  PRODUCER(chosen),
                                          PRODUCER(share), PRODUCER(trust), {0}};

#define RANK(name) FIELD(mfab_rank_telemetry_t, name)
static const field_t rank_fields[] = {RANK(analysed), RANK(share), RANK(trust), {0}};

static const field_t trust_fields[] = {{"trust", 0, FIELD_FLOAT}, {0}};

#define JOB(name) FIELD(mfab_telemetry_t, name)
static const field_t job_fields[] = {JOB(seconds),
                                     JOB(signals_heard),
                                     JOB(signals_ignored),
                                     JOB(focus_leased),
                                     JOB(focus_expired),
                                     JOB(focus_dropped),
                                     JOB(focus_demoted),
                                     JOB(bytes_zero_copy),
                                     JOB(bytes_device_copy),
                                     JOB(bytes_through_host),
                                     JOB(gpu_share),
                                     JOB(attention_mode),
                                     JOB(attention_tile_width),
                                     JOB(attention_tile_height),
                                     JOB(rounds),
                                     JOB(chosen),
                                     JOB(analysed),
                                     JOB(expired),
                                     JOB(demoted_no_slot),
                                     JOB(demoted_no_room),
                                     JOB(lost),
                                     JOB(in_flight),
                                     JOB(churn),
                                     {0}};

/* The fields as a dict, with the counts of copies by reason under "copies". */
static PyObject *fields_with_copies(const field_t *fields, const void *from, const uint64_t *copies) {
  field_t reasons[MFAB_MAX_COPY_REASONS + 1] = {{0}};
  for (size_t reason = 0; reason < MFAB_MAX_COPY_REASONS; reason++)
    reasons[reason] =
        (field_t){mfab_copy_reason_name((mfab_copy_reason_t)reason), reason * sizeof *copies, FIELD_U64};
  PyObject *dict = fields_to_dict(fields, from);
  PyObject *counts = dict ? fields_to_dict(reasons, copies) : NULL;
  if (!counts || PyDict_SetItemString(dict, "copies", counts) < 0)
    Py_CLEAR(dict);
  Py_XDECREF(counts);
  return dict;
}

static PyObject *describe(const mfab_telemetry_t *all) {
  return Py_BuildValue(
      "N{sNsNsNsN}NNN", fields_with_copies(job_fields, all, all->copies), "signals",
      fields_to_dict(mailbox_fields, &all->signals), "records", fields_to_dict(mailbox_fields, &all->records),
      "inbox", fields_to_dict(mailbox_fields, &all->inbox), "focus",
      fields_to_dict(mailbox_fields, &all->focus),
      fields_to_list(trust_fields, all->observer_trust, sizeof *all->observer_trust, all->observer_count),
      fields_to_list(producer_fields, all->producers, sizeof *all->producers, all->producer_count),
      fields_to_list(rank_fields, all->ranks, sizeof *all->ranks, all->rank_count));
}

/* A collection could run any Python code, and so end the fabric's lists while they are read. */
NATIVE(fabric_telemetry) {
  mfab_telemetry_t all = {.size = sizeof all};
  node_t *fabric;
  if (!PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) ||
      !CALL(fabric, CALL_WAITS, mfab_fabric_get_telemetry(fabric->pointer, &all)))
    return end_with(NULL);
  bool collects = PyGC_Disable();
  PyObject *described = describe(&all);
  if (collects)
    PyGC_Enable();
  return end_with(described);
}

/* Any thread may call, so the call does not take the fabric's lock. */
NATIVE(fabric_report_attention) {
  node_t *device;
  const char *mode;
  uint32_t width;
  uint32_t height;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&sO&O&", to_device, &device, &mode, to_u32, &width, to_u32, &height) &&
      CALL(device, CALL_QUICK, mfab_fabric_report_attention(device->fabric->pointer, mode, width, height)));
}

NATIVE(fabric_stats) {
#define STAT(name) FIELD(mfab_fabric_stats_t, name)
  static const field_t fields[] = {STAT(records_sent),       STAT(records_received), STAT(tensors_sent),
                                   STAT(tensors_received),   STAT(bytes_zero_copy),  STAT(bytes_device_copy),
                                   STAT(bytes_through_host), STAT(parcels_sent),     {0}};
  mfab_fabric_stats_t stats = {.size = sizeof stats};
  node_t *fabric;
  if (!PyArg_ParseTuple(arguments, "O&", to_fabric, &fabric) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_get_stats(fabric->pointer, &stats)))
    return NULL;
  return fields_with_copies(fields, &stats, stats.copies);
}

NATIVE(fabric_backlog) {
#define BACKLOG(name) FIELD(mfab_tensor_backlog_t, name)
  static const field_t fields[] = {BACKLOG(tensors),
                                   BACKLOG(bytes),
                                   BACKLOG(unsent_tensors),
                                   BACKLOG(unsent_bytes),
                                   BACKLOG(leased_tensors),
                                   BACKLOG(leased_bytes),
                                   BACKLOG(most_tensors),
                                   BACKLOG(most_bytes),
                                   BACKLOG(reported),
                                   BACKLOG(text),
                                   {0}};
  mfab_tensor_backlog_t backlog = {.size = sizeof backlog};
  node_t *fabric;
  int rank;
  if (!PyArg_ParseTuple(arguments, "O&i", to_fabric, &fabric, &rank) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_get_backlog(fabric->pointer, rank, &backlog)))
    return NULL;
  return fields_to_dict(fields, &backlog);
}

NATIVE(fabric_rank_info) {
#define INFO(name) FIELD(mfab_rank_info_t, name)
  static const field_t fields[] = {INFO(backend), INFO(ordinal), INFO(host),     INFO(device),
                                   INFO(cores),   INFO(advice),  INFO(progress), {0}};
  mfab_rank_info_t info = {.size = sizeof info};
  node_t *fabric;
  int rank;
  if (!PyArg_ParseTuple(arguments, "O&i", to_fabric, &fabric, &rank) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_get_rank_info(fabric->pointer, rank, &info)))
    return NULL;
  bool lost = mfab_fabric_is_lost(fabric->pointer, rank);
  return Py_BuildValue("NN", fields_to_dict(fields, &info), PyBool_FromLong(lost));
}

NATIVE(fabric_link_info) {
  mfab_link_info_t info = {.size = sizeof info};
  node_t *fabric;
  int from;
  int to;
  if (!PyArg_ParseTuple(arguments, "O&ii", to_fabric, &fabric, &from, &to) ||
      !CALL(fabric, CALL_QUICK, mfab_fabric_get_link_info(fabric->pointer, from, to, &info)))
    return NULL;
  return Py_BuildValue("sIs", mfab_link_name(info.kind), info.cost, info.reason);
}

PyMethodDef telemetry_functions[] = {EXPORT(fabric_telemetry),
                                     EXPORT(fabric_report_attention),
                                     EXPORT(fabric_stats),
                                     EXPORT(fabric_rank_info),
                                     EXPORT(fabric_link_info),
                                     EXPORT(fabric_backlog),
                                     {0}};
