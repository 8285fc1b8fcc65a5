#include "pictures.h"

#include "video.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PICTURES_A_SECOND = 25, COMPLAINT_BYTES = 400 };

struct pictures {
  source_options_t options;
  source_info_t *info;
  paths_t files;
  size_t next_file;
  video_t *current;
  source_info_t current_info;
  source_report_t report;
  char complaint[COMPLAINT_BYTES];
};

static const char *current_name(const pictures_t *pictures) {
  return strrchr(pictures->files.paths[pictures->next_file - 1], '/') + 1;
}

static void complain(pictures_t *pictures, const char *cause) {
  if (*pictures->complaint)
    return;
  (void)snprintf(pictures->complaint, sizeof pictures->complaint, "%.100s: %.280s", current_name(pictures),
                 cause);
  for (char *at = pictures->complaint; *at; at++)
    *at = (char)((unsigned char)*at < ' ' ? '?' : *at);
}

static mfab_status_t open_next(pictures_t *pictures) {
  while (pictures->next_file < pictures->files.count) {
    video_target_t target = {.route = VIDEO_PICTURE, .name = pictures->files.paths[pictures->next_file++]};
    mfab_status_t status =
        video_open(&target, &pictures->options, &pictures->current_info, &pictures->current);
    if (status != MFAB_ERR_ARGUMENT)
      return status < 0 ? mfab_fail(status, "%s: %s", current_name(pictures), mfab_last_error()) : status;
    pictures->report.lost_frames++;
    complain(pictures, mfab_last_error());
  }
  return MFAB_EMPTY;
}

mfab_status_t pictures_open(const sequence_t *sequence, const source_options_t *options, source_info_t *info,
                            pictures_t **pictures) {
  pictures_t *made = *pictures = malloc(sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  *made = (pictures_t){.options = *options, .info = info};
  made->options.threads = 1;
  if (options->nvdec)
    made->options.cpu_reason = "NVDEC is not used for a sequence of pictures";
  made->options.nvdec = NULL;
  mfab_status_t status = sequence_list(sequence, &made->files);
  if (status < 0)
    return status;
  if (made->files.count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     sequence->has_pattern
                         ? "cannot open it: No such file, and none that fits it as a pattern"
                         : "it is a folder with no pictures, and not a video");
  status = open_next(made);
  if (status != MFAB_OK)
    return status < 0 ? status : mfab_fail(MFAB_ERR_ARGUMENT, "no picture can be read; %s", made->complaint);
  *info = made->current_info;
  info->rate_numerator = PICTURES_A_SECOND;
  info->rate_denominator = 1;
  source_report_t first = {0};
  video_get_report(made->current, &first);
  made->report.decoder = first.decoder;
  memcpy(made->report.reason, first.reason, sizeof first.reason);
  return MFAB_OK;
}

void pictures_close(pictures_t *pictures) {
  if (!pictures)
    return;
  video_close(pictures->current);
  paths_free(&pictures->files);
  free(pictures);
}

mfab_status_t pictures_read(pictures_t *pictures, const source_frame_t *frame) {
  mfab_status_t status = pictures->current ? MFAB_OK : open_next(pictures);
  if (status != MFAB_OK)
    return status;
  pictures->current_info.width = pictures->info->width;
  pictures->current_info.height = pictures->info->height;
  status = video_read(pictures->current, frame);
  pictures->info->colour = pictures->current_info.colour;
  source_report_t report = {0};
  video_get_report(pictures->current, &report);
  if (report.damaged_frames > 0) {
    pictures->report.damaged_frames++;
    complain(pictures, "it is damaged");
  }
  video_close(pictures->current);
  pictures->current = NULL;
  return status;
}

void pictures_get_report(const pictures_t *pictures, source_report_t *report) {
  *report = pictures->report;
}

const char *pictures_complaint(const pictures_t *pictures) {
  return pictures->complaint;
}
