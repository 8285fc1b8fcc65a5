/* Tells what kind of source a name is, and puts the source's name on every message. */
#include "source.h"

#include "names.h"
#include "pictures.h"
#include "playlist.h"
#include "scene.h"
#include "secret.h"
#include "video.h"
#include "y4m.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { PREVIEW_BYTES = 1024, V4L2_MAJOR = 81, COMPLAINT_BYTES = 400, WARNING_BYTES = 1024 };

struct source {
  source_info_t info;
  char *shown_name;
  scene_t *scene; /* at most one of these three is set; with none, the input is Y4M */
  video_t *video;
  pictures_t *pictures;
  y4m_header_t header;
  uint64_t frames;
  bool ended;
  bool cut; /* a Y4M stream ended within a frame, or before its first */
  bool failed;
  char warning[WARNING_BYTES];
  input_t input; /* its options are the source's */
};

/* FFmpeg would draw a text file as a film of a terminal. Playlists are text too, but name real video. */
static bool is_plain_text(const char *bytes, size_t count) {
  if (playlist_kind(bytes, count) != PLAYLIST_NONE)
    return false;
  if (count > 2 && bytes[0] == 'P' && (bytes[1] == '5' || bytes[1] == '6') && bytes[2] == '\n')
    return false; /* a PGM or PPM picture, whose pixels may all be printable */
  for (size_t i = 0; i < count; i++)
    if ((unsigned char)bytes[i] < ' ' && !(bytes[i] && strchr("\t\n\f\r\033", bytes[i])))
      return false;
  return true;
}

static mfab_status_t open_video(source_t *source, video_route_t route, const char *name) {
  video_target_t target = {route, name, source->input.fd};
  if (route == VIDEO_PIPE)
    source->input.fd = -1;
  input_close(&source->input);
  return video_open(&target, &source->input.options, &source->info, &source->video);
}

static void describe_y4m(source_t *source, bool is_recording) {
  const y4m_header_t *header = &source->header;
  source->info = (source_info_t){.width = header->width,
                                 .height = header->height,
                                 .rate_numerator = header->rate_numerator,
                                 .rate_denominator = header->rate_denominator,
                                 .format = header->format,
                                 .colour = source_colour(source_is_hd(header->height), header->full_range),
                                 .is_recording = is_recording};
}

static mfab_status_t open_y4m(source_t *source, const struct stat *file) {
  mfab_status_t status = y4m_read_header(&source->input, &source->header);
  if (status < 0)
    return status;
  describe_y4m(source, S_ISREG(file->st_mode));
  uint64_t pixels = (uint64_t)source->info.width * source->info.height;
  source->info.is_hollow = S_ISREG(file->st_mode) && (uint64_t)file->st_size < pixels;
  source->cut = source->info.is_hollow;
  source->ended = source->info.is_hollow;
  return MFAB_OK;
}

static mfab_status_t open_by_content(source_t *source, const char *path, const struct stat *file) {
  input_t *input = &source->input;
  char bytes[PREVIEW_BYTES];
  size_t count = 0;
  mfab_status_t status = input_preview(input, bytes, sizeof bytes, &count);
  if (status != MFAB_OK)
    return status < 0 ? status : mfab_fail(MFAB_ERR_ARGUMENT, "it is empty, and not a video");
  if (memcmp(bytes, Y4M_MAGIC, count < Y4M_MAGIC_BYTES ? count : Y4M_MAGIC_BYTES) == 0)
    return open_y4m(source, file);
  if (input->seekable && is_plain_text(bytes, count))
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is text, and not a video");
  return open_video(source, input->seekable ? VIDEO_FILE : VIDEO_PIPE, path);
}

/* A camera that is unplugged has no file. */
static bool names_a_camera(const char *name) {
  return strncmp(name, "/dev/video", strlen("/dev/video")) == 0 ||
         strncmp(name, "/dev/v4l/", strlen("/dev/v4l/")) == 0;
}

source_kind_t source_kind(const char *name) {
  if (!name)
    return SOURCE_FILE;
  char room[PATH_MAX];
  const char *path = name_as_path(name, room);
  struct stat file;
  if ((strcmp(name, "-") == 0 ? fstat(STDIN_FILENO, &file) : stat(path, &file)) != 0)
    return name_is_url(path) || names_a_camera(path) ? SOURCE_CAMERA : SOURCE_FILE;
  if (S_ISCHR(file.st_mode) && major(file.st_rdev) == V4L2_MAJOR)
    return SOURCE_CAMERA;
  return S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) ? SOURCE_PIPE : SOURCE_FILE;
}

/* `path` is NULL for standard input. */
static mfab_status_t open_file(source_t *source, const char *path) {
  /* Without O_NONBLOCK, opening a FIFO would wait for its writer with no deadline. */
  int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
                : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
  if (fd < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot open it: %s", strerror(errno));
  struct stat file;
  bool known = fstat(fd, &file) == 0;
  input_attach(&source->input, fd, known && S_ISREG(file.st_mode));
  if (!known)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot examine it: %s", strerror(errno));
  if (S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode))
    return open_by_content(source, path ? path : "/dev/stdin", &file);
  if (S_ISSOCK(file.st_mode))
    return open_y4m(source, &file);
  return mfab_fail(MFAB_ERR_ARGUMENT, "it is a %s, and not a video",
                   S_ISDIR(file.st_mode) ? "folder" : "terminal or other device");
}

static mfab_status_t open_named(source_t *source, const char *name) {
  char room[PATH_MAX];
  const char *path = name_as_path(name, room);
  if (source_kind(name) == SOURCE_CAMERA)
    return open_video(source, name_is_url(path) ? VIDEO_URL : VIDEO_DEVICE, path);
  if (strcmp(name, "-") == 0)
    return open_file(source, NULL);
  sequence_t sequence;
  if (sequence_parse(path, &sequence))
    return pictures_open(&sequence, &source->input.options, &source->info, &source->pictures);
  return open_file(source, path);
}

static mfab_status_t open_scene(source_t *source) {
  source->header = (y4m_header_t){.width = SCENE_WIDTH,
                                  .height = SCENE_HEIGHT,
                                  .rate_numerator = SCENE_RATE,
                                  .rate_denominator = 1,
                                  .format = MFAB_PIXELS_I420};
  describe_y4m(source, true);
  source->scene = scene_create();
  return source->scene ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory");
}

const char *source_spoken_name(const char *name) {
  if (!name)
    return "built-in scene";
  return strcmp(name, "-") == 0 ? "standard input" : name;
}

mfab_status_t source_open(const char *name, const source_options_t *options, source_t **source) {
  *source = NULL;
  if (name && !*name)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a source's name is empty");
  source_t *opened = calloc(1, sizeof *opened);
  char *shown_name =
      options && options->alias ? strdup(options->alias) : name_for_display(source_spoken_name(name));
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
  opened->info.name = shown_name;
  *source = opened;
  return MFAB_OK;
}

void source_close(source_t *source) {
  if (!source)
    return;
  video_close(source->video);
  pictures_close(source->pictures);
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

void source_set_size(source_t *source, uint32_t width, uint32_t height) {
  if (!source->video && !source->pictures)
    return;
  source->info.width = width;
  source->info.height = height;
}

bool source_is_dry(source_t *source) {
  if (source->video)
    return video_is_dry(source->video);
  return source->input.fd >= 0 && !input_buffered(&source->input) &&
         poll(&(struct pollfd){.fd = source->input.fd, .events = POLLIN}, 1, 0) == 0;
}

bool source_was_cut_off(const source_t *source) {
  return source->video && video_was_cut_off(source->video);
}

void source_get_report(source_t *source, source_report_t *report) {
  if (source->video)
    video_get_report(source->video, report);
  else if (source->pictures)
    pictures_get_report(source->pictures, report);
  else
    *report = (source_report_t){.decoder = NOT_DECODED};
}

const char *source_warning(source_t *source) {
  if (source->cut) {
    (void)snprintf(source->warning, sizeof source->warning,
                   "%.512s: cut short after %" PRIu64 " whole frames", source->shown_name, source->frames);
    return source->warning;
  }
  source_report_t report;
  source_get_report(source, &report);
  char complaint[COMPLAINT_BYTES] = "";
  char counts[80] = "";
  char cause[COMPLAINT_BYTES + 32] = "";
  if (source->video && source->ended)
    video_get_complaint(source->video, complaint, sizeof complaint);
  if (*complaint)
    (void)snprintf(cause, sizeof cause, " (ffmpeg says: %s)", complaint);
  if (source->pictures && *pictures_complaint(source->pictures))
    (void)snprintf(cause, sizeof cause, " (%s)", pictures_complaint(source->pictures));
  if (report.lost_frames > 0 || report.damaged_frames > 0)
    (void)snprintf(counts, sizeof counts, ", with %" PRIu64 " lost and %" PRIu64 " damaged",
                   report.lost_frames, report.damaged_frames);
  (void)snprintf(source->warning, sizeof source->warning,
                 "%.400s: damaged or cut short; it gave %" PRIu64 " frames%s%s", source->shown_name,
                 source->frames, counts, cause);
  return *counts || *cause ? source->warning : NULL;
}

static mfab_status_t next_frame(source_t *source, const source_frame_t *frame) {
  mfab_status_t status = source_check_interrupt(&source->input.options);
  if (status < 0)
    return status;
  if (source->video)
    return video_read(source->video, frame);
  if (source->pictures)
    return pictures_read(source->pictures, frame);
  if (source->scene) {
    if (source->frames == SCENE_FRAMES)
      return MFAB_EMPTY;
    scene_draw(source->scene, (uint32_t)source->frames, frame);
    return MFAB_OK;
  }
  status = y4m_read_frame(&source->input, &source->header, frame, &source->cut);
  source->cut |= status == MFAB_EMPTY && source->frames == 0;
  if (status == MFAB_OK)
    source_tell_packet(&source->input.options);
  return status;
}

mfab_status_t source_read(source_t *source, const source_frame_t *frame) {
  if (source->ended)
    return MFAB_EMPTY;
  if (!frame || !frame->luma || frame->luma_pitch < source->info.width)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: a frame needs a buffer with a pitch of at least %u",
                     source->shown_name, source->info.width);
  if (frame->chroma[0] && (!frame->chroma[1] || frame->chroma_pitch < source_chroma_width(&source->info)))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: chroma needs two buffers with a pitch of at least %u",
                     source->shown_name, source_chroma_width(&source->info));
  if (frame->on_gpu && !source->video)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: it is no longer a camera", source->shown_name);
  if (source->failed)
    return mfab_fail(MFAB_ERR_STATE, "%s: an earlier read failed", source->shown_name);
  mfab_status_t status = next_frame(source, frame);
  source->ended = status == MFAB_EMPTY;
  source->failed = status < 0;
  if (status < 0)
    return mfab_fail(status, "%s: frame %" PRIu64 ": %s", source->shown_name, source->frames,
                     mfab_last_error());
  source->frames += status == MFAB_OK;
  return status;
}
