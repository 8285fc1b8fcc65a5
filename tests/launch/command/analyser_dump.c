/* Appends each tile to $TILE_DUMP.PID: a line of its facts, and then its bytes.
 * With $TILE_DUMP_BLOCKS_MS it also keeps its rank waiting for each batch. */
#include <mailfab/analyser.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static mfab_device_t *device;

static mfab_status_t open_dump(mfab_device_t *on, void **file) {
  char path[4096];
  const char *stem = getenv("TILE_DUMP");
  (void)snprintf(path, sizeof path, "%s.%d", stem ? stem : "tiles", (int)getpid());
  device = on;
  return (*file = fopen(path, "wbe")) ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s", path);
}

static mfab_status_t dump_tile(FILE *file, const mfab_tile_t *tile, mfab_stream_t stream) {
  const mfab_tensor_t *pixels = &tile->pixels;
  const int64_t *shape = pixels->shape;
  size_t span =
      (size_t)((shape[0] - 1) * pixels->strides[0] + (shape[1] - 1) * pixels->strides[1] + shape[2]);
  uint8_t *bytes = malloc(span);
  if (!bytes)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  mfab_status_t status = mfab_memory_copy(device, bytes, pixels->data, span, stream);
  if (status >= 0)
    status = mfab_stream_finish(device, stream);
  (void)fprintf(file, "%u %llu %u %u %u %u %d %d %d\n", tile->source, (unsigned long long)tile->frame,
                tile->rect.x, tile->rect.y, tile->rect.width, tile->rect.height, (int)shape[0], (int)shape[1],
                (int)shape[2]);
  for (int64_t row = 0; status >= 0 && row < shape[0] * shape[1]; row++)
    (void)fwrite(bytes + row / shape[1] * pixels->strides[0] + row % shape[1] * pixels->strides[1], 1,
                 (size_t)shape[2], file);
  free(bytes);
  return status;
}

static mfab_status_t dump(void *file, const mfab_tile_t *tiles, uint32_t count, float *insights,
                          mfab_stream_t stream) {
  const char *blocks_ms = getenv("TILE_DUMP_BLOCKS_MS");
  if (blocks_ms)
    (void)usleep((useconds_t)strtoul(blocks_ms, NULL, 10) * 1000);
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    insights[i] = MFAB_NO_INSIGHT;
    status = dump_tile(file, &tiles[i], stream);
  }
  return status >= 0 && fflush(file) != 0 ? mfab_fail(MFAB_ERR_SYSTEM, "cannot write the tiles") : status;
}

static void close_dump(void *file) {
  (void)fclose(file); /* it was flushed */
}

const mfab_analyser_t mfab_analyser = {
    .size = sizeof mfab_analyser, .open = open_dump, .analyse = dump, .close = close_dump};
