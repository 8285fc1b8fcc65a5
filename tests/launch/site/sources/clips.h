/* Files for the video suites, in a scratch folder that is each test's working directory. */
#ifndef MFAB_TESTS_VIDEO_CLIPS_H
#define MFAB_TESTS_VIDEO_CLIPS_H

#include "launch/site/sources/source.h"
#include "tests/support/harness.h"

#include <sys/types.h>

/* Odd sides, so that chroma planes round up. */
enum { CLIP_WIDTH = 37, CLIP_HEIGHT = 301, CLIP_FRAMES = 3 };

typedef struct clip {
  const char *parameters; /* for the header */
  const char *frame_line;
  uint32_t depth;
  size_t other_samples; /* after the luma */
} clip_t;

extern const clip_t plain_clip;

/* Its tests run in the scratch folder, and fail if they leave a child or a descriptor behind. */
TCase *scratch_case(const char *name);

void write_file(const char *path, const void *bytes, size_t count);
/* Returns the file's size. */
size_t write_clip(const char *path, const clip_t *clip);

source_t *open_source(const char *name);
/* Reads to the end, checks each frame against write_clip's and that the gaps between rows are untouched,
 * and returns the number of frames. */
uint32_t read_clip(source_t *source, size_t pitch);

/* A child copies the file into a new FIFO, `step` bytes at a time. */
pid_t feed_fifo(const char *fifo, const char *path, size_t step);
void await_child(pid_t child);

#endif
