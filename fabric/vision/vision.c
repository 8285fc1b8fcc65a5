/* Observing a round's frames on either backend, and what can be asked about the cameras. */
#include "backends.h"

#include <mailfab/ftm.h>

#include <inttypes.h>
#include <string.h>

mfab_status_t mfab_vision_check(const mfab_vision_t *vision) {
  if (!vision)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the vision object is null");
  if (*vision->overflowed)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "the signal mailbox had no room for some of the cameras' records; make it "
                     "larger, or pop it sooner");
  return MFAB_OK;
}

static mfab_status_t take_frames(mfab_vision_t *vision, const mfab_frame_t *frames) {
  for (uint32_t i = 0; i < vision->camera_count; i++) {
    const mfab_frame_t *frame = &frames[i];
    if (frame->data && mfab_vision_check_frame(frame, &vision->cameras[i]) < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: %s", i, mfab_last_error());
    vision->pictures[i] = frame->data ? mfab_vision_picture(frame, &vision->cameras[i]) : (picture_t){0};
  }
  return MFAB_OK;
}

static uint64_t *kept_round(const mfab_vision_t *vision, size_t camera, uint64_t round) {
  return &vision->kept_rounds[camera * MFAB_VISION_KEPT_ROUNDS + round % MFAB_VISION_KEPT_ROUNDS];
}

static mfab_status_t run_backend(mfab_vision_t *vision, uint32_t round, mfab_pbm_t *signals,
                                 mfab_stream_t stream) {
  mfab_pbm_view_t view;
  mfab_status_t status = mfab_pbm_attach(signals, MFAB_RING_LAYOUT, &view);
  if (status < 0)
    return status;
  if (view.record_bytes != sizeof(mfab_signal_t))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the signal mailbox has records of %u bytes, and not %zu",
                     view.record_bytes, sizeof(mfab_signal_t));
#if MAILFAB_HAS_CUDA
  if (vision->gpu >= 0)
    return mfab_vision_cuda_observe(vision, round, &view, stream);
#endif
  (void)stream;
  return mfab_vision_cpu_observe(vision, round, signals);
}

mfab_status_t mfab_vision_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint64_t round,
                                  mfab_pbm_t *signals, uint64_t *records, mfab_stream_t stream) {
  if (!vision || !signals || !records || (!frames && vision->camera_count))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object, the frames, the mailbox or the count is null",
                     __func__);
  *records = 0;
  mfab_status_t status = mfab_vision_check(vision);
  if (status < 0 || (status = take_frames(vision, frames)) < 0 ||
      (status = run_backend(vision, (uint32_t)round, signals, stream)) < 0)
    return status;
  for (uint32_t i = 0; frames && i < vision->camera_count; i++) {
    if (frames[i].data) {
      *records += divide_up(vision->cameras[i].tiles, TILES_PER_RECORD);
      *kept_round(vision, i, round) = round + 1;
    }
  }
  return MFAB_OK;
}

const camera_t *mfab_vision_find_camera(const mfab_vision_t *vision, uint32_t producer) {
  if (vision->camera_count > 0 && producer < MFAB_MAX_PRODUCERS && vision->camera_numbers[producer] > 0)
    return &vision->cameras[vision->camera_numbers[producer] - 1];
  mfab_fail(MFAB_ERR_ARGUMENT, "no camera of this object has the producer %u", producer);
  return NULL;
}

mfab_status_t mfab_vision_get_camera(const mfab_vision_t *vision, uint32_t producer,
                                     mfab_camera_info_t *info) {
  if (!vision || !info)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the place for the answer is null", __func__);
  if (info->size < sizeof info->size)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: set the struct's size first", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  mfab_camera_info_t known = {.size = info->size,
                              .width = camera->width,
                              .height = camera->height,
                              .tiles = camera->tiles,
                              .columns = camera->columns,
                              .tile_width = vision->layout.tile_width,
                              .tile_height = vision->layout.tile_height,
                              .records = divide_up(camera->tiles, TILES_PER_RECORD),
                              .state_bytes = mfab_vision_state_bytes(vision, camera)};
  memcpy(info, &known, known.size < sizeof known ? known.size : sizeof known);
  return MFAB_OK;
}

mfab_status_t mfab_vision_locate(const mfab_vision_t *vision, uint32_t producer, uint32_t tile,
                                 uint64_t round, mfab_rect_t *rect) {
  if (!vision || !rect)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the place for the rectangle is null", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  const layout_t *layout = &vision->layout;
  if (!vision->crops)
    return mfab_vision_tile_rect(camera->width, camera->height, layout->tile_width, tile, rect);
  if (tile >= camera->tiles)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no tile %u; producer %u has %u", tile, producer,
                     camera->tiles);
  if (*kept_round(vision, (size_t)(camera - vision->cameras), round) != round + 1)
    return mfab_fail(MFAB_ERR_STATE,
                     "producer %u has no crops of round %" PRIu64 ": it gave no frame then, or the round is "
                     "not among the last %d",
                     producer, round, MFAB_VISION_KEPT_ROUNDS);
  uint32_t corner = corners_of_round(vision, round)[camera->first_crop + tile];
  *rect = (mfab_rect_t){corner & UINT16_MAX, corner >> 16,
                        (uint32_t)least((int32_t)layout->tile_width, (int32_t)camera->width),
                        (uint32_t)least((int32_t)layout->tile_height, (int32_t)camera->height)};
  return MFAB_OK;
}
