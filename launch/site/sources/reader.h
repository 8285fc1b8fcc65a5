/* A thread that opens one source and reads it ahead, so that decoding overlaps the rounds and a slow source
 * never keeps its rank from answering the others. When live, it reconnects a camera that fails, and drops
 * the oldest frames of a stream that its user cannot keep up with. One other thread may call. */
#ifndef MFAB_VIDEO_READER_H
#define MFAB_VIDEO_READER_H

#include "facts.h"
#include "nvdec.h"
#include "source.h"

/* In host memory, one buffer is being read, one is ready, and up to two are being uploaded. On the GPU the
 * open rounds and the cut read the buffers themselves. */
enum { READER_HOST_BUFFERS = 4, READER_GPU_BUFFERS = 6, READER_MOST_BUFFERS = 6, READER_CAUSE_BYTES = 1024 };

typedef struct reader reader_t;

typedef struct reader_options {
  const char *name;     /* as for source_open; it is copied */
  const char *alias;    /* if it is given, no message shows a part of `name`; it is copied too */
  double rate;          /* the most frames a second that it gives; 0 is all */
  uint64_t most_frames; /* 0 is all */
  double timeout_s;     /* bounds the waits for a live camera */
  double silence_s;     /* after which any other source fails to open or, unless live, to be read */
  uint32_t sources;     /* that share the cores with this one, itself too */
  uint64_t first_frame; /* the number that it gets */
  uint64_t first_given; /* frames with lower numbers are read, and passed over */
  bool live;
  /* It starts at once, and asks for buffers whenever a camera's size is new, rather than scale its frames. */
  bool keeps_size;
  bool patient; /* gives a live camera more than a few seconds to open */

  nvdec_t *nvdec; /* NULL to decode on the CPU; it must outlive the reader. The rest are as a source's */
  const char *cpu_reason;
  bool needs_gpu;
} reader_options_t;

typedef struct reader_state {
  uint32_t ready;     /* frames */
  bool finished;      /* no more will become ready */
  bool wants_buffers; /* no more will until reader_accept_size and reader_start */
  uint64_t dropped;
  uint64_t retries;
  uint64_t failures; /* of connections that began an outage, which may be over before the next poll */
  uint64_t lost_frames;
  uint64_t damaged_frames;
  decoded_on_t decoder;
  uint64_t reasons; /* grows when the decoder's reason changes */
  health_t health;
  double interval_s; /* between frames, as its latest connection said */
} reader_state_t;

typedef struct read_frame {
  uint32_t buffer;
  mfab_colour_t colour;
  uint64_t number;  /* among all that the source gave, the dropped ones too */
  double arrived_s; /* since 1970: when the packet that completed it was read */
} read_frame_t;

typedef struct reader_buffer {
  source_frame_t planes;
  mfab_event_t written; /* on the GPU, the reader records this after each frame */
} reader_buffer_t;

typedef enum opening {
  OPENING_CONNECTS,
  OPENING_AWAITS_KEYFRAME, /* a live camera has long been sending packets, which do not tell its size */
  OPENING_DOWN,            /* a live camera has not answered, and will be tried again */
  OPENING_DONE,
} opening_t;

/* Between the frames that a reader gives, of a source whose own are `interval_s` apart. */
static inline double reader_interval_s(double interval_s, double rate) {
  return rate * interval_s < 1 && rate > 0 ? 1 / rate : interval_s;
}

/* Starts to open the source. Close it after an error too; that takes NULL. */
mfab_status_t reader_open(const reader_options_t *options, reader_t **reader);
/* Begins the close without waiting, so that many readers can end together. Takes NULL too. */
void reader_stop(reader_t *reader);
/* After a stop: whether the close would no longer wait. Takes NULL too. */
bool reader_has_exited(reader_t *reader);
void reader_close(reader_t *reader);

/* Does not wait. Unless the opening is done, reader_assume must come before the start. */
mfab_status_t reader_poll_opening(reader_t *reader, opening_t *opening);
/* What the camera gives once it answers will be scaled to this size. */
void reader_assume(reader_t *reader, uint32_t width, uint32_t height);
/* While it wants buffers: forgets the old ones, and renews its info. */
void reader_accept_size(reader_t *reader);
void reader_set_rate(reader_t *reader, double rate);
const source_info_t *reader_info(const reader_t *reader);
/* Whether its buffers must lie on the GPU. */
bool reader_is_on_gpu(const reader_t *reader);
uint32_t reader_buffer_count(const reader_t *reader);
/* The buffers must outlive the reader. */
void reader_start(reader_t *reader, const reader_buffer_t *buffers);

/* Once every frame before it was taken, this returns the error that finished the source, if one did. */
mfab_status_t reader_poll(reader_t *reader, reader_state_t *state);
/* The oldest frame, after a poll has shown one. */
read_frame_t reader_take(reader_t *reader);
void reader_recycle(reader_t *reader, uint32_t buffer);

/* One line that names the source: why it last went down, or how it was damaged at its end. May be empty. */
void reader_get_cause(reader_t *reader, char cause[READER_CAUSE_BYTES]);
void reader_get_reason(reader_t *reader, char reason[DECODER_REASON_BYTES]);

#endif
