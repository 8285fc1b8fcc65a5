#include "feed.h"

enum { PITCH_ALIGNMENT = 16 };

static uint32_t pitch_for(uint32_t width) {
  return (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
}

/* Buffers and blocks have the same layout, so that one copy moves a frame. */
static source_frame_t planes_at(const source_info_t *info, uint8_t *start) {
  source_frame_t planes = {.luma = start,
                           .luma_pitch = pitch_for(info->width),
                           .chroma_pitch = pitch_for(source_chroma_width(info))};
  if (info->format != MFAB_PIXELS_GREY) {
    planes.chroma[0] = start + planes.luma_pitch * info->height;
    planes.chroma[1] = planes.chroma[0] + planes.chroma_pitch * source_chroma_height(info);
  }
  return planes;
}

size_t feed_frame_bytes(const feed_t *feed) {
  const source_info_t *info = reader_info(feed->reader);
  return (size_t)pitch_for(info->width) * info->height +
         (size_t)2 * pitch_for(source_chroma_width(info)) * source_chroma_height(info);
}

mfab_status_t feed_prepare(feed_t *feed, mfab_device_t *device, mfab_fabric_t *fabric, uint32_t blocks) {
  if (reader_info(feed->reader)->is_hollow)
    return MFAB_OK;
  size_t bytes = feed_frame_bytes(feed);
  uint32_t count = reader_buffer_count(feed->reader);
  bool on_gpu = reader_is_on_gpu(feed->reader);
  feed->device = device;
  feed->owns_pool = !fabric;
  feed->memory_kind = on_gpu ? MFAB_MEMORY_DEVICE : MFAB_MEMORY_PINNED;
  mfab_status_t status = MFAB_OK;
  if (!on_gpu)
    status = fabric ? mfab_fabric_create_pool(fabric, bytes, blocks, &feed->pool)
                    : mfab_pool_create(device, bytes, blocks, &feed->pool);
  if (status >= 0)
    status = mfab_memory_alloc(feed->device, feed->memory_kind, count * bytes, (void **)&feed->memory);
  for (size_t i = 0; status >= 0 && i < count; i++) {
    feed->buffers[i].planes = planes_at(reader_info(feed->reader), feed->memory + i * bytes);
    feed->buffers[i].planes.on_gpu = on_gpu;
    status = mfab_event_create(feed->device, &feed->read[i]);
    if (status >= 0 && on_gpu)
      status = mfab_event_create(feed->device, &feed->buffers[i].written);
  }
  return status;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void feed_free_buffers(feed_t *feed) {
  if (!feed->device)
    return;
  for (int i = 0; i < READER_MOST_BUFFERS; i++) {
    (void)mfab_event_destroy(feed->device, feed->read[i]);
    (void)mfab_event_destroy(feed->device, feed->buffers[i].written);
  }
  (void)mfab_memory_free(feed->device, feed->memory_kind, feed->memory);
  if (feed->pool && feed->owns_pool)
    (void)mfab_pool_destroy(feed->pool);
  *feed = (feed_t){.reader = feed->reader, .state = feed->state};
}

void feed_close(feed_t *feed) {
  reader_close(feed->reader);
  feed_free_buffers(feed);
}

mfab_status_t feed_poll(feed_t *feed) {
  for (uint32_t buffer = 0; buffer < READER_MOST_BUFFERS; buffer++) {
    mfab_status_t status =
        feed->leaving[buffer] ? mfab_event_query(feed->device, feed->read[buffer]) : MFAB_QUEUED;
    if (status < 0)
      return status;
    if (status == MFAB_OK) {
      feed->leaving[buffer] = false;
      reader_recycle(feed->reader, buffer);
    }
  }
  return reader_poll(feed->reader, &feed->state);
}

bool feed_has_room(const feed_t *feed) {
  return !feed->pool || mfab_pool_available(feed->pool) > 0;
}

static mfab_status_t recycle_after(feed_t *feed, uint32_t buffer, mfab_stream_t stream) {
  feed->leaving[buffer] = true;
  return mfab_event_record(feed->device, feed->read[buffer], stream);
}

static mfab_frame_t frame_at(const feed_t *feed, uint8_t *start, mfab_colour_t colour) {
  const source_info_t *info = reader_info(feed->reader);
  source_frame_t planes = planes_at(info, start);
  return (mfab_frame_t){.data = start,
                        .chroma = {planes.chroma[0], planes.chroma[1]},
                        .pitch = (uint32_t)planes.luma_pitch,
                        .chroma_pitch = (uint32_t)planes.chroma_pitch,
                        .format = info->format,
                        .colour = colour,
                        .interval_s = (float)feed->state.interval_s};
}

mfab_status_t feed_take(feed_t *feed, bool wanted, mfab_frame_t *frame, read_frame_t *taken,
                        mfab_stream_t stream) {
  *taken = reader_take(feed->reader);
  const reader_buffer_t *buffer = &feed->buffers[taken->buffer];
  *frame = (mfab_frame_t){0};
  if (wanted && buffer->planes.on_gpu) {
    *frame = frame_at(feed, buffer->planes.luma, taken->colour);
    return mfab_stream_wait_event(feed->device, stream, buffer->written);
  }
  void *block = NULL;
  mfab_status_t status = wanted ? mfab_pool_try_acquire(feed->pool, &block, stream) : MFAB_EMPTY;
  if (status == MFAB_OK) {
    *frame = frame_at(feed, block, taken->colour);
    status = mfab_memory_copy(feed->device, block, buffer->planes.luma, feed_frame_bytes(feed), stream);
  }
  return status < 0 ? status : recycle_after(feed, taken->buffer, stream);
}

mfab_status_t feed_release(feed_t *feed, const mfab_frame_t *frame, mfab_stream_t stream) {
  if (feed->pool)
    return mfab_pool_release(feed->pool, (void *)frame->data, stream);
  size_t offset = (size_t)((const uint8_t *)frame->data - feed->memory);
  return recycle_after(feed, (uint32_t)(offset / feed_frame_bytes(feed)), stream);
}
