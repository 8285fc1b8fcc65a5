/* Checks the caller's frames and cuts, and puts them as the backends take them. */
#include "backends.h"

static bool any_set(const uint64_t *words, size_t count) {
  uint64_t bits = 0;
  for (size_t i = 0; i < count; i++)
    bits |= words[i];
  return bits != 0;
}

mfab_status_t mfab_vision_check_frame(const mfab_frame_t *frame, const camera_t *camera) {
  if ((uint32_t)frame->format > MFAB_PIXELS_BGR || (uint32_t)frame->colour > MFAB_COLOUR_BT709_FULL)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the frame has an unknown format or colour");
  if (frame->reserved_word || any_set(frame->reserved, sizeof frame->reserved / sizeof *frame->reserved))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the frame has a reserved field set");
  if (!(frame->interval_s >= 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the frame's interval is %g s; give 0 where it is not known",
                     (double)frame->interval_s);
  uint32_t row_bytes = camera->width * pixel_bytes(frame->format);
  if (frame->pitch < row_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the pitch is %u, which is below the %u bytes of a row", frame->pitch,
                     row_bytes);
  return MFAB_OK;
}

static uint32_t chroma_row_bytes(const mfab_frame_t *frame, const camera_t *camera) {
  return divide_up(camera->width, 1U << chroma_shift_x(frame->format)) * chroma_bytes(frame->format);
}

static bool lacks_chroma_plane(const mfab_frame_t *frame) {
  return !frame->chroma[0] || (!frame->chroma[1] && frame->format != MFAB_PIXELS_NV12);
}

/* A frame that is never cut need not have its chroma, and is then scored on its luma. */
picture_t mfab_vision_picture(const mfab_frame_t *frame, const camera_t *camera) {
  float ticks = frame->interval_s > 0 ? frame->interval_s * SECOND + 0.5F : BEAT;
  picture_t picture = {.pixels = frame->data,
                       .pitch = frame->pitch,
                       .format = frame->format,
                       .interval = ticks < LONGEST_INTERVAL ? greatest((int32_t)ticks, SHORTEST_INTERVAL)
                                                            : LONGEST_INTERVAL};
  if (has_chroma(frame->format) && !lacks_chroma_plane(frame) &&
      frame->chroma_pitch >= chroma_row_bytes(frame, camera)) {
    picture.chroma[0] = frame->chroma[0];
    picture.chroma[1] = frame->format == MFAB_PIXELS_NV12 ? picture.chroma[0] + 1 : frame->chroma[1];
    picture.chroma_pitch = frame->chroma_pitch;
  }
  return picture;
}

static mfab_status_t check_chroma(const mfab_frame_t *frame, const camera_t *camera) {
  uint32_t row_bytes = chroma_row_bytes(frame, camera);
  if (lacks_chroma_plane(frame))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the frame lacks a chroma plane; give it, or call the frame grey");
  if (frame->chroma_pitch < row_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the chroma pitch is %u, which is below the %u bytes of a row",
                     frame->chroma_pitch, row_bytes);
  return MFAB_OK;
}

mfab_status_t mfab_vision_check_cut(const mfab_vision_t *vision, const mfab_cut_t *cut, bool scaled) {
  const camera_t *camera = mfab_vision_find_camera(vision, cut->producer);
  mfab_rect_t rect = cut->rect;
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  if (!cut->frame || !cut->frame->data || !cut->rgb)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the frame, its pixels or the place for the result is null");
  if (any_set(cut->reserved, sizeof cut->reserved / sizeof *cut->reserved))
    return mfab_fail(MFAB_ERR_ARGUMENT, "a reserved field is set");
  if (rect.width == 0 || rect.height == 0 || (uint64_t)rect.x + rect.width > camera->width ||
      (uint64_t)rect.y + rect.height > camera->height)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%u x %u at (%u, %u) is empty, or not inside the frame of %u x %u",
                     rect.width, rect.height, rect.x, rect.y, camera->width, camera->height);
  bool too_large = cut->width > MFAB_VISION_MAX_SIDE || cut->height > MFAB_VISION_MAX_SIDE;
  if (scaled && too_large)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the result is %u x %u; the most is %d a side", cut->width,
                     cut->height, MFAB_VISION_MAX_SIDE);
  if (too_large ||
      (!scaled && ((cut->width && cut->width < rect.width) || (cut->height && cut->height < rect.height))))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the result is %u x %u; it must hold %u x %u, within %d a side",
                     cut->width, cut->height, rect.width, rect.height, MFAB_VISION_MAX_SIDE);
  mfab_status_t status = mfab_vision_check_frame(cut->frame, camera);
  return status < 0 || !has_chroma(cut->frame->format) ? status : check_chroma(cut->frame, camera);
}

cutting_t mfab_vision_plan_cut(const mfab_cut_t *cut, bool scaled) {
  const mfab_frame_t *frame = cut->frame;
  mfab_rect_t rect = cut->rect;
  cutting_t cutting = {.planes = {(const uint8_t *)frame->data + (size_t)rect.y * frame->pitch +
                                  (size_t)rect.x * pixel_bytes(frame->format)},
                       .rgb = cut->rgb,
                       .pitch = frame->pitch,
                       .chroma_pitch = frame->chroma_pitch,
                       .width = (uint16_t)rect.width,
                       .height = (uint16_t)rect.height,
                       .full_width = (uint16_t)(cut->width ? cut->width : rect.width),
                       .full_height = (uint16_t)(cut->height ? cut->height : rect.height),
                       .format = (uint8_t)frame->format,
                       .colour = (uint8_t)frame->colour,
                       .odd_x = (uint8_t)(rect.x & chroma_shift_x(frame->format)),
                       .odd_y = (uint8_t)(rect.y & chroma_shift_y(frame->format)),
                       .scaled = scaled};
  if (has_chroma(frame->format)) {
    size_t corner = (size_t)(rect.y >> chroma_shift_y(frame->format)) * frame->chroma_pitch +
                    (size_t)(rect.x >> chroma_shift_x(frame->format)) * chroma_bytes(frame->format);
    cutting.planes[1] = (const uint8_t *)frame->chroma[0] + corner;
    cutting.planes[2] = frame->format == MFAB_PIXELS_NV12 ? cutting.planes[1] + 1
                                                          : (const uint8_t *)frame->chroma[1] + corner;
  }
  return cutting;
}
