/* Plays the pictures of a sequence. They may differ in format and size; one that cannot be read is a lost
 * frame. Errors give the cause, but not the source's name. */
#ifndef MFAB_VIDEO_PICTURES_H
#define MFAB_VIDEO_PICTURES_H

#include "names.h"
#include "source.h"

typedef struct pictures pictures_t;

/* As video_open. Close it after an error too; that takes NULL. */
mfab_status_t pictures_open(const sequence_t *sequence, const source_options_t *options, source_info_t *info,
                            pictures_t **pictures);
void pictures_close(pictures_t *pictures);

/* MFAB_EMPTY at the end. */
mfab_status_t pictures_read(pictures_t *pictures, const source_frame_t *frame);
void pictures_get_report(const pictures_t *pictures, source_report_t *report);
/* Names the first picture that was lost or damaged. May be empty. */
const char *pictures_complaint(const pictures_t *pictures);

#endif
