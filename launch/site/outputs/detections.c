#include "launch/site/outputs/detections.h"

#include "launch/first_error.h"
#include "launch/site/outputs/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 20, PIECE_BYTES = 192 };

/* Puts a key, and a number whose last `decimals` digits follow the point. The rounds wait for these lines,
 * and printf would take several times as long. */
static char *put_number(char *at, const char *key, bool negative, uint64_t size, int decimals) {
  char digits[MOST_DIGITS];
  int count = 0;
  for (; size > 0 || count <= decimals; size /= 10)
    digits[count++] = (char)('0' + size % 10);
  at = stpcpy(at, key);
  if (negative)
    *at++ = '-';
  while (count-- > 0) {
    *at++ = digits[count];
    if (count == decimals && decimals > 0)
      *at++ = '.';
  }
  return at;
}

static char *put_fixed(char *at, const char *key, int64_t value, int decimals) {
  return put_number(at, key, value < 0, (uint64_t)llabs(value), decimals);
}

/* The part that the lines of a frame share. */
static void add_frame_part(detections_t *detections, const found_frame_t *frame) {
  output_t *file = &detections->stream.file;
  char piece[PIECE_BYTES];
  char *at = put_fixed(piece, "{\"source\":", frame->source, 0);
  at = stpcpy(at, ",\"name\":\"");
  output_append(file, piece, (size_t)(at - piece));
  text_print_json(file, source_name(detections->names, frame->source));
  at = put_number(piece, "\",\"frame\":", false, frame->frame, 0);
  at = put_fixed(at, ",\"time\":", llrint(fmin(fmax(frame->time * 1000, -1e18), 1e18)), 3);
  output_append(file, piece, (size_t)(at - piece));
}

static void add_object_part(detections_t *detections, const object_t *object) {
  output_t *file = &detections->stream.file;
  char piece[PIECE_BYTES];
  char *at = put_number(piece, ",\"id\":", false, object->id, 0);
  at = put_fixed(at, ",\"class\":", object->class_id, 0);
  at = stpcpy(at, ",\"label\":\"");
  output_append(file, piece, (size_t)(at - piece));
  text_print_json(file, labels_name(detections->labels, object->class_id));
  at = put_fixed(piece, "\",\"confidence\":", in_thousandths(object->confidence), 3);
  at = put_fixed(at, ",\"x\":", in_tenths(object->x), 1);
  at = put_fixed(at, ",\"y\":", in_tenths(object->y), 1);
  at = put_fixed(at, ",\"w\":", in_tenths(object->width), 1);
  at = put_fixed(at, ",\"h\":", in_tenths(object->height), 1);
  at = stpcpy(at, "}\n");
  output_append(file, piece, (size_t)(at - piece));
}

void detections_add_lines(detections_t *detections, const parcel_t *round) {
  if (!detections->stream.file.path)
    return;
  size_t before = detections->stream.file.length;
  const object_t *object = parcel_objects(round);
  for (const found_frame_t *frame = round->frames; frame < round->frames + round->frame_count; frame++)
    for (uint32_t i = 0; i < frame->objects; i++) {
      add_frame_part(detections, frame);
      add_object_part(detections, object++);
    }
  detections->bytes += detections->stream.file.length - before;
}

mfab_status_t detections_tell_program(const detections_t *detections, const parcel_t *round) {
  if (!detections->on_detections || round->object_count == 0)
    return MFAB_OK;
  mfab_detection_t *list = malloc(round->object_count * sizeof *list);
  if (!list)
    return out_of_host_memory();
  mfab_detection_t *next = list;
  const object_t *object = parcel_objects(round);
  for (const found_frame_t *frame = round->frames; frame < round->frames + round->frame_count; frame++)
    for (uint32_t i = 0; i < frame->objects; i++, object++)
      *next++ = (mfab_detection_t){.source = frame->source,
                                   .class_id = object->class_id,
                                   .name = source_name(detections->names, frame->source),
                                   .label = labels_name(detections->labels, object->class_id),
                                   .frame = frame->frame,
                                   .id = object->id,
                                   .time = frame->time,
                                   .confidence = object->confidence,
                                   .x = object->x,
                                   .y = object->y,
                                   .width = object->width,
                                   .height = object->height};
  detections->on_detections(detections->context, list, round->object_count);
  free(list);
  return MFAB_OK;
}

mfab_status_t detections_take_over(detections_t *detections, uint64_t bytes) {
  detections->stream.file.written = detections->bytes = bytes;
  return stream_take_over(&detections->stream);
}
