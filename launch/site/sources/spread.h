/* Reads a long run of a file on several cores. One core cannot copy from the page cache as fast as a GPU
 * uploads. */
#ifndef MFAB_VIDEO_SPREAD_H
#define MFAB_VIDEO_SPREAD_H

#include <mailfab/status.h>

enum { SPREAD_PART_BYTES = 3 << 19 }; /* a shorter part does not pay for its thread */

/* Reads from the file's position, and moves that past the bytes. MFAB_EMPTY when the file ends first. */
mfab_status_t spread_read(int fd, uint8_t *to, size_t bytes);

#endif
