/* Tells what kind of source a name is, and puts the source's name on every message. */
#include "source.h"

#include "decoder.h"
#include "scene.h"
#include "secret.h"
#include "y4m.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { PREVIEW_BYTES = 1024, V4L2_MAJOR = 81, MOST_SD_LINES = 576, WARNING_BYTES = 1024 };

struct source {
  source_info_t info;
  char *shown_name;
  scene_t *scene;
  decoder_t decoder;
  y4m_header_t header;
  uint64_t frames;
  bool ended;
  bool failed;
  char warning[WARNING_BYTES];
  input_t input;
};

static bool starts_with(const char *bytes, size_t count, const char *prefix) {
  return count >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

/* ffmpeg would draw a text file as a film of a terminal. Playlists are text too, but name real video. */
static bool is_plain_text(const char *bytes, size_t count) {
  if (starts_with(bytes, count, "#EXTM3U") || starts_with(bytes, count, "ffconcat"))
    return false;
  if (count > 2 && bytes[0] == 'P' && (bytes[1] == '5' || bytes[1] == '6') && bytes[2] == '\n')
    return false; /* a PGM or PPM picture, whose pixels may all be printable */
  for (size_t i = 0; i < count; i++)
    if ((unsigned char)bytes[i] < ' ' && !(bytes[i] && strchr("\t\n\f\r\033", bytes[i])))
      return false;
  return true;
}

static mfab_status_t open_decoded(source_t *source, const char *prefix, const char *name, bool is_device) {
  const char *first = NULL;
  mfab_status_t status = decoder_start(&source->decoder, prefix, name, is_device, &source->input);
  if (status == MFAB_OK)
    status = input_peek(&source->input, 1, &first);
  if (status != MFAB_EMPTY)
    return status < 0 ? status : y4m_read_header(&source->input, &source->header);
  decoder_end_t end;
  status = decoder_finish(&source->decoder, &source->input, &end);
  if (status < 0)
    return status;
  if (end.crashed)
    return mfab_fail(MFAB_ERR_SYSTEM, "%s", end.complaint);
  return mfab_fail(MFAB_ERR_ARGUMENT, "not a video that can be read (%s)",
                   *end.complaint ? end.complaint : "ffmpeg finds no frame in it");
}

static mfab_status_t open_by_content(source_t *source, const char *path) {
  input_t *input = &source->input;
  char bytes[PREVIEW_BYTES];
  size_t count = 0;
  mfab_status_t status = input_preview(input, bytes, sizeof bytes, &count);
  if (status != MFAB_OK)
    return status < 0 ? status : mfab_fail(MFAB_ERR_ARGUMENT, "it is empty, and not a video");
  if (memcmp(bytes, Y4M_MAGIC, count < Y4M_MAGIC_BYTES ? count : Y4M_MAGIC_BYTES) == 0)
    return y4m_read_header(input, &source->header);
  if (input->seekable && is_plain_text(bytes, count))
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is text, and not a video");
  if (input->seekable)
    return open_decoded(source, "file:", path, false);
  int flags = fcntl(input->fd, F_GETFL);
  if (flags < 0 || fcntl(input->fd, F_SETFL, flags & ~O_NONBLOCK) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot pass it to ffmpeg: %s", strerror(errno));
  return open_decoded(source, "pipe:", "0", false);
}

/* One that is unplugged has no file. */
static bool names_a_camera(const char *name) {
  return starts_with(name, strlen(name), "/dev/video") || starts_with(name, strlen(name), "/dev/v4l/");
}

source_kind_t source_kind(const char *name) {
  struct stat file;
  if (!name)
    return SOURCE_FILE;
  if ((strcmp(name, "-") == 0 ? fstat(STDIN_FILENO, &file) : stat(name, &file)) != 0)
    return name_is_url(name) || names_a_camera(name) ? SOURCE_CAMERA : SOURCE_FILE;
  if (S_ISCHR(file.st_mode) && major(file.st_rdev) == V4L2_MAJOR)
    return SOURCE_CAMERA;
  return S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) ? SOURCE_PIPE : SOURCE_FILE;
}

static mfab_status_t open_named(source_t *source, const char *name) {
  if (source_kind(name) == SOURCE_CAMERA)
    return open_decoded(source, "", name, !name_is_url(name));
  bool standard_input = strcmp(name, "-") == 0;
  /* Without O_NONBLOCK, opening a FIFO would wait for its writer with no deadline. */
  int fd = standard_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                          : open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (fd < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot open it: %s", strerror(errno));
  struct stat file;
  bool known = fstat(fd, &file) == 0;
  input_attach(&source->input, fd, -1, known && S_ISREG(file.st_mode));
  if (!known)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot examine it: %s", strerror(errno));
  if (S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode))
    return open_by_content(source, standard_input ? "/dev/stdin" : name);
  if (S_ISSOCK(file.st_mode))
    return y4m_read_header(&source->input, &source->header);
  return mfab_fail(MFAB_ERR_ARGUMENT, "it is a %s, and not a video",
                   S_ISDIR(file.st_mode) ? "folder" : "terminal or other device");
}

static mfab_status_t open_scene(source_t *source) {
  source->header = (y4m_header_t){.width = SCENE_WIDTH,
                                  .height = SCENE_HEIGHT,
                                  .rate_numerator = SCENE_RATE,
                                  .rate_denominator = 1,
                                  .format = MFAB_PIXELS_I420};
  source->scene = scene_create();
  return source->scene ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory");
}

const char *source_spoken_name(const char *name) {
  if (!name)
    return "built-in scene";
  return strcmp(name, "-") == 0 ? "standard input" : name;
}

/* Y4M does not name its matrix. Where nothing else does either, players take HD for BT.709. */
static mfab_colour_t colour_of(const y4m_header_t *header, matrix_t matrix) {
  if (matrix == MATRIX_BT709 || (matrix == MATRIX_UNKNOWN && header->height > MOST_SD_LINES))
    return header->full_range ? MFAB_COLOUR_BT709_FULL : MFAB_COLOUR_BT709_LIMITED;
  return header->full_range ? MFAB_COLOUR_BT601_FULL : MFAB_COLOUR_BT601_LIMITED;
}

static void describe(source_t *source, source_kind_t kind) {
  const y4m_header_t *header = &source->header;
  decoder_log_t *log = &source->input.log;
  decoder_log_catch_up(log);
  source->info = (source_info_t){.name = source->shown_name,
                                 .width = header->width,
                                 .height = header->height,
                                 .rate_numerator = header->rate_numerator,
                                 .rate_denominator = header->rate_denominator,
                                 .format = header->format,
                                 .colour = colour_of(header, log->matrix),
                                 .is_recording = kind == SOURCE_FILE || log->has_duration};
}

mfab_status_t source_open(const char *name, const source_options_t *options, source_t **source) {
  *source = NULL;
  if (name && !*name)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a source's name is empty");
  source_t *opened = calloc(1, sizeof *opened);
  char *shown_name = name_for_display(source_spoken_name(name));
  if (!opened || !shown_name) {
    free(opened);
    free(shown_name);
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  }
  opened->shown_name = shown_name;
  input_init(&opened->input, options);
  mfab_status_t status = name ? open_named(opened, name) : open_scene(opened);
  if (status < 0) {
    (void)mfab_fail(status, "%s: %s", shown_name, mfab_last_error());
    source_close(opened);
    return status;
  }
  describe(opened, source_kind(name));
  *source = opened;
  return MFAB_OK;
}

void source_close(source_t *source) {
  if (!source)
    return;
  decoder_close(&source->decoder);
  input_close(&source->input);
  free(source->scene);
  free(source->shown_name);
  free(source);
}

const source_info_t *source_info(const source_t *source) {
  return &source->info;
}

void source_set_timeout(source_t *source, double timeout_s) {
  source->input.options.timeout_s = timeout_s;
}

bool source_was_cut_off(const source_t *source) {
  return source->input.log.cut_off;
}

const char *source_warning(const source_t *source) {
  return *source->warning ? source->warning : NULL;
}

static mfab_status_t end_stream(source_t *source, bool cut) {
  decoder_end_t end = {0};
  mfab_status_t status =
      source->decoder.pid ? decoder_finish(&source->decoder, &source->input, &end) : MFAB_OK;
  if (status < 0)
    return status;
  if (end.crashed)
    return mfab_fail(MFAB_ERR_SYSTEM, "%s", end.complaint);
  if (*end.complaint)
    (void)snprintf(source->warning, sizeof source->warning,
                   "%.512s: damaged or cut short; it gave %" PRIu64 " frames (%s)", source->shown_name,
                   source->frames, end.complaint);
  else if (cut || !source->frames)
    (void)snprintf(source->warning, sizeof source->warning,
                   "%.512s: cut short after %" PRIu64 " whole frames", source->shown_name, source->frames);
  return MFAB_EMPTY;
}

static mfab_status_t next_frame(source_t *source, const source_frame_t *frame) {
  mfab_status_t status = input_check_interrupt(&source->input);
  if (status < 0)
    return status;
  if (source->scene) {
    if (source->frames == SCENE_FRAMES)
      return MFAB_EMPTY;
    scene_draw(source->scene, (uint32_t)source->frames, frame);
    return MFAB_OK;
  }
  bool cut = false;
  status = y4m_read_frame(&source->input, &source->header, frame, &cut);
  return status == MFAB_EMPTY ? end_stream(source, cut) : status;
}

mfab_status_t source_read(source_t *source, const source_frame_t *frame) {
  if (!frame || !frame->luma || frame->luma_pitch < source->info.width)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: a frame needs a buffer with a pitch of at least %u",
                     source->shown_name, source->info.width);
  if (frame->chroma[0] && (!frame->chroma[1] || frame->chroma_pitch < source_chroma_width(&source->info)))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: chroma needs two buffers with a pitch of at least %u",
                     source->shown_name, source_chroma_width(&source->info));
  if (source->failed)
    return mfab_fail(MFAB_ERR_STATE, "%s: an earlier read failed", source->shown_name);
  if (source->ended)
    return MFAB_EMPTY;
  mfab_status_t status = next_frame(source, frame);
  source->ended = status == MFAB_EMPTY;
  source->failed = status < 0;
  if (status < 0)
    return mfab_fail(status, "%s: frame %" PRIu64 ": %s", source->shown_name, source->frames,
                     mfab_last_error());
  source->frames += status == MFAB_OK;
  return status;
}
