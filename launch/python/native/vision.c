/* Vision. Python has checked the frames against their cameras, and holds them. */
#include "call.h"
#include "fields.h"

#include <mailfab/vision.h>

static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = mfab_vision_destroy(node->pointer);
  node->pointer = NULL;
  return status;
}

static const kind_t vision_kind = {"vision object", destroy, .one_thread = true};
NODE_CONVERTER(vision)

#define FRAME(name) FIELD(mfab_frame_t, name)
static const field_t frame_fields[] = {FRAME(data),
                                       FIELD_AS("u", mfab_frame_t, chroma[0]),
                                       FIELD_AS("v", mfab_frame_t, chroma[1]),
                                       FRAME(pitch),
                                       FRAME(chroma_pitch),
                                       FRAME(format),
                                       FRAME(colour),
                                       FRAME(interval_s),
                                       {0}};

static PyObject *describe_rect(mfab_rect_t rect) {
  return Py_BuildValue("IIII", rect.x, rect.y, rect.width, rect.height);
}

NATIVE(vision_defaults) {
  (void)arguments;
  PyObject *weights = PyDict_New();
  for (uint32_t i = 0; weights && i < MFAB_VISION_OBSERVERS; i++) {
    PyObject *weight = PyFloat_FromDouble(mfab_vision_weights()[i]);
    if (!weight || PyDict_SetItemString(weights, mfab_vision_observer_name(i), weight) < 0)
      Py_CLEAR(weights);
    Py_XDECREF(weight);
  }
  return Py_BuildValue("Nfi(iii)", weights, MFAB_VISION_MIN_SCORE, MFAB_VISION_KEPT_ROUNDS,
                       MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE, MFAB_VISION_CELL);
}

NATIVE(vision_create) {
#define CAMERA(name) FIELD(mfab_camera_t, name)
  static const field_t fields[] = {CAMERA(producer),   CAMERA(width), CAMERA(height),
                                   CAMERA(mask_pitch), CAMERA(mask),  {0}};
  mfab_vision_options_t options = {.size = sizeof options};
  mfab_vision_t *vision = NULL;
  node_t *device;
  PyObject *cameras;
  bool made =
      PyArg_ParseTuple(arguments, "O&O!O&(O&O&)", to_device, &device, &PyList_Type, &cameras, to_u32,
                       &options.tile, to_u32, &options.crop_width, to_u32, &options.crop_height) &&
      (options.cameras = fields_from_list(fields, cameras, sizeof(mfab_camera_t), &options.camera_count)) &&
      CALL(device, CALL_WAITS, mfab_vision_create(device->pointer, &options, &vision));
  free((void *)options.cameras);
  return made ? node_wrap(&vision_kind, vision, device, NULL) : NULL;
}

NATIVE(vision_camera) {
#define INFO(name) FIELD(mfab_camera_info_t, name)
  static const field_t fields[] = {INFO(width),      INFO(height),      INFO(tiles),   INFO(columns),
                                   INFO(tile_width), INFO(tile_height), INFO(records), {0}};
  mfab_camera_info_t info = {.size = sizeof info};
  node_t *vision;
  uint32_t producer;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_vision, &vision, to_u32, &producer) ||
      !CALL(vision, CALL_QUICK, mfab_vision_get_camera(vision->pointer, producer, &info)))
    return NULL;
  return fields_to_dict(fields, &info);
}

NATIVE(vision_observe) {
  node_t *vision;
  node_t *signals;
  PyObject *given;
  uint64_t round;
  mfab_stream_t stream;
  uint32_t count = 0;
  uint64_t records = 0;
  mfab_frame_t *frames = NULL;
  call_t keeps_signals_open;
  bool done = PyArg_ParseTuple(arguments, "O&O!O&O&O&", to_vision, &vision, &PyList_Type, &given, to_u64,
                               &round, to_peripheral, &signals, to_address, &stream) &&
              (frames = fields_from_list(frame_fields, given, sizeof *frames, &count)) &&
              call_begin(&keeps_signals_open, signals, CALL_QUICK);
  if (done) {
    done = CALL(vision, CALL_WAITS,
                mfab_vision_observe(vision->pointer, frames, round, signals->pointer, &records, stream));
    done &= call_end(&keeps_signals_open, MFAB_OK);
  }
  free(frames);
  return done ? PyLong_FromUnsignedLongLong(records) : NULL;
}

NATIVE(vision_check) {
  node_t *vision;
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_vision, &vision) &&
                       CALL(vision, CALL_QUICK, mfab_vision_check(vision->pointer)));
}

NATIVE(vision_inherit) {
  node_t *vision;
  node_t *from;
  uint32_t producer;
  mfab_stream_t stream;
  call_t keeps_it_open;
  if (!PyArg_ParseTuple(arguments, "O&O&O&O&", to_vision, &vision, to_vision, &from, to_u32, &producer,
                        to_address, &stream) ||
      !call_begin(&keeps_it_open, from, CALL_QUICK))
    return NULL;
  bool done = CALL(vision, CALL_QUICK, mfab_vision_inherit(vision->pointer, from->pointer, producer, stream));
  done &= call_end(&keeps_it_open, MFAB_OK);
  return end_with_none(done);
}

NATIVE(vision_export) {
  mfab_camera_info_t info = {.size = sizeof info};
  node_t *vision;
  uint32_t producer;
  mfab_stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O&O&", to_vision, &vision, to_u32, &producer, to_address, &stream) ||
      !CALL(vision, CALL_QUICK, mfab_vision_get_camera(vision->pointer, producer, &info)))
    return NULL;
  PyObject *state = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)info.state_bytes);
  char *bytes = state ? PyBytes_AsString(state) : NULL;
  if (bytes && !CALL(vision, CALL_WAITS,
                     mfab_vision_export(vision->pointer, producer, bytes, info.state_bytes, stream)))
    Py_CLEAR(state);
  return end_with(state);
}

NATIVE(vision_import) {
  node_t *vision;
  uint32_t producer;
  const char *state;
  Py_ssize_t bytes;
  mfab_stream_t stream;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&O&y#O&", to_vision, &vision, to_u32, &producer, &state, &bytes,
                       to_address, &stream) &&
      CALL(vision, CALL_WAITS, mfab_vision_import(vision->pointer, producer, state, (size_t)bytes, stream)));
}

/* Returns the rectangle, and the label for it in frame `frame`. */
NATIVE(vision_locate) {
  node_t *vision;
  uint32_t producer;
  uint32_t tile;
  uint64_t round;
  uint64_t frame;
  mfab_rect_t rect = {0};
  if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", to_vision, &vision, to_u32, &producer, to_u32, &tile, to_u64,
                        &round, to_u64, &frame) ||
      !CALL(vision, CALL_QUICK, mfab_vision_locate(vision->pointer, producer, tile, round, &rect)))
    return NULL;
  return Py_BuildValue("NK", describe_rect(rect), (unsigned long long)mfab_vision_label(frame, rect));
}

/* Returns the frame's number and the tile's corner. */
NATIVE(vision_read_label) {
  uint64_t label;
  if (!PyArg_ParseTuple(arguments, "O&", to_u64, &label))
    return NULL;
  mfab_rect_t rect = mfab_vision_label_rect(label, MFAB_VISION_MAX_SIDE, MFAB_VISION_MAX_SIDE, 1, 1);
  return Py_BuildValue("KII", (unsigned long long)mfab_vision_label_frame(label), rect.x, rect.y);
}

/* Each of `given` is (the index of its frame, producer, rectangle, address). */
static bool read_cuts(PyObject *given, const mfab_frame_t *frames, uint32_t frame_count, mfab_cut_t *cuts) {
  for (Py_ssize_t i = 0; i < PyList_Size(given); i++) {
    mfab_cut_t *cut = &cuts[i];
    uint32_t frame = 0;
    if (!PyArg_Parse(PyList_GetItem(given, i), "(II(IIII)O&)", &frame, &cut->producer, &cut->rect.x,
                     &cut->rect.y, &cut->rect.width, &cut->rect.height, to_address, &cut->rgb))
      return false;
    cut->frame = frame < frame_count ? &frames[frame] : NULL;
  }
  return true;
}

NATIVE(vision_cut) {
  node_t *vision;
  PyObject *given_frames;
  PyObject *given_cuts;
  mfab_stream_t stream;
  uint32_t frame_count = 0;
  if (!PyArg_ParseTuple(arguments, "O&O!O!O&", to_vision, &vision, &PyList_Type, &given_frames, &PyList_Type,
                        &given_cuts, to_address, &stream))
    return NULL;
  uint32_t count = (uint32_t)PyList_Size(given_cuts);
  mfab_cut_t *cuts = calloc(count + 1, sizeof *cuts);
  if (!cuts)
    return PyErr_NoMemory();
  mfab_frame_t *frames = fields_from_list(frame_fields, given_frames, sizeof *frames, &frame_count);
  bool done = frames && read_cuts(given_cuts, frames, frame_count, cuts) &&
              CALL(vision, CALL_WAITS, mfab_vision_cut(vision->pointer, cuts, count, stream));
  free(frames);
  free(cuts);
  return end_with_none(done);
}

PyMethodDef vision_functions[] = {EXPORT(vision_defaults),   EXPORT(vision_create), EXPORT(vision_camera),
                                  EXPORT(vision_observe),    EXPORT(vision_check),  EXPORT(vision_locate),
                                  EXPORT(vision_read_label), EXPORT(vision_cut),    EXPORT(vision_inherit),
                                  EXPORT(vision_export),     EXPORT(vision_import), {0}};
