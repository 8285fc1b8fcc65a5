#include "launch/site/sources/feed.h"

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

mfab_status_t feed_prepare(feed_t *feed, mfab_fabric_t *fabric, uint32_t blocks) {
  size_t bytes = feed_frame_bytes(feed);
  feed->device = mfab_fabric_device(fabric);
  mfab_status_t status = mfab_fabric_create_pool(fabric, bytes, blocks, &feed->pool);
  if (status >= 0)
    status =
        mfab_memory_alloc(feed->device, MFAB_MEMORY_PINNED, READER_BUFFERS * bytes, (void **)&feed->pinned);
  for (size_t i = 0; status >= 0 && i < READER_BUFFERS; i++) {
    feed->buffers[i] = planes_at(reader_info(feed->reader), feed->pinned + i * bytes);
    status = mfab_event_create(feed->device, &feed->uploads[i].done);
  }
  return status;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void feed_close(feed_t *feed) {
  reader_close(feed->reader);
  for (int i = 0; feed->device && i < READER_BUFFERS; i++)
    (void)mfab_event_destroy(feed->device, feed->uploads[i].done);
  if (feed->device)
    (void)mfab_memory_free(feed->device, MFAB_MEMORY_PINNED, feed->pinned);
}

mfab_status_t feed_poll(feed_t *feed) {
  for (; feed->recycled < feed->taken; feed->recycled++) {
    const struct upload *upload = &feed->uploads[feed->recycled % READER_BUFFERS];
    mfab_status_t status = mfab_event_query(feed->device, upload->done);
    if (status < 0)
      return status;
    if (status != MFAB_OK)
      break;
    reader_recycle(feed->reader, upload->buffer);
  }
  return reader_poll(feed->reader, &feed->state);
}

mfab_status_t feed_take(feed_t *feed, bool wanted, mfab_frame_t *frame, uint64_t *number,
                        mfab_stream_t stream) {
  const source_info_t *info = reader_info(feed->reader);
  read_frame_t taken = reader_take(feed->reader);
  struct upload *upload = &feed->uploads[feed->taken++ % READER_BUFFERS];
  void *block = NULL;
  upload->buffer = taken.buffer;
  *number = taken.number;
  *frame = (mfab_frame_t){0};
  mfab_status_t status = wanted ? mfab_pool_try_acquire(feed->pool, &block, stream) : MFAB_EMPTY;
  if (status == MFAB_OK) {
    source_frame_t planes = planes_at(info, block);
    *frame = (mfab_frame_t){.data = block,
                            .chroma = {planes.chroma[0], planes.chroma[1]},
                            .pitch = (uint32_t)planes.luma_pitch,
                            .chroma_pitch = (uint32_t)planes.chroma_pitch,
                            .format = info->format,
                            .colour = taken.colour};
    status = mfab_memory_copy(feed->device, block, feed->buffers[taken.buffer].luma, feed_frame_bytes(feed),
                              stream);
  }
  return status < 0 ? status : mfab_event_record(feed->device, upload->done, stream);
}
