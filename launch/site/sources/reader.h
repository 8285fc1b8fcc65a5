/* A thread that opens one source and reads it ahead, so that decoding overlaps the rounds and a slow source
 * never keeps its rank from answering the others. When live, it reconnects a camera that fails, and drops
 * the oldest frames of a stream that its user cannot keep up with. One other thread may call. */
#ifndef MFAB_VIDEO_READER_H
#define MFAB_VIDEO_READER_H

#include "facts.h"
#include "source.h"

/* One being read, one ready, and up to two taken. */
enum { READER_BUFFERS = 4, READER_CAUSE_BYTES = 1024 };

typedef struct reader reader_t;

typedef struct reader_options {
  const char *name;     /* as for source_open; it must outlive the reader */
  uint64_t most_frames; /* 0 is all */
  double timeout_s;     /* bounds the waits for a live camera */
  double silence_s;     /* after which any other source fails to open or, unless live, to be read */
  bool live;
  bool patient; /* gives a live camera more than a few seconds to open */
} reader_options_t;

typedef struct reader_state {
  uint32_t ready; /* frames */
  bool finished;  /* no more will become ready */
  uint64_t dropped;
  uint64_t retries;
  health_t health;
  double interval_s; /* between frames, as its latest connection said */
} reader_state_t;

typedef struct read_frame {
  uint32_t buffer;
  mfab_colour_t colour;
  uint64_t number; /* among all that the source gave, the dropped ones too */
} read_frame_t;

/* Starts to open the source. Close it after an error too; that takes NULL. */
mfab_status_t reader_open(const reader_options_t *options, reader_t **reader);
void reader_close(reader_t *reader);

/* Waits for the source to open. MFAB_EMPTY for a live camera that is down, and reader_assume must follow. */
mfab_status_t reader_await(reader_t *reader);
/* What the camera gives once it answers will be scaled to this size. */
void reader_assume(reader_t *reader, uint32_t width, uint32_t height);
const source_info_t *reader_info(const reader_t *reader);
/* The buffers must outlive the reader. */
void reader_start(reader_t *reader, const source_frame_t buffers[READER_BUFFERS]);

/* Once every frame before it was taken, this returns the error that finished the source, if one did. */
mfab_status_t reader_poll(reader_t *reader, reader_state_t *state);
/* The oldest frame, after a poll has shown one. Recycle the buffers in the order of taking. */
read_frame_t reader_take(reader_t *reader);
void reader_recycle(reader_t *reader, uint32_t buffer);

/* One line that names the source: why it last went down, or how it was damaged at its end. May be empty. */
void reader_get_cause(reader_t *reader, char cause[READER_CAUSE_BYTES]);

#endif
