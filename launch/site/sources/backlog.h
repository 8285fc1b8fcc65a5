/* The packets that a decoder has yet to get, and those that another decoder would need to take its place. */
#ifndef MFAB_VIDEO_BACKLOG_H
#define MFAB_VIDEO_BACKLOG_H

#include <libavcodec/packet.h>

#include <stdbool.h>

typedef struct backlog_entry {
  AVPacket *packet;
  bool played; /* its frame has been given out */
} backlog_entry_t;

/* Starts as zeros. Packets are numbered from 0, and the backlog holds those from `first` up to `end`. */
typedef struct backlog {
  backlog_entry_t *entries;
  size_t capacity;
  int64_t first;
  int64_t end;
  size_t bytes;
} backlog_t;

/* Takes the packet over, also when it returns false for want of memory. */
bool backlog_add(backlog_t *backlog, AVPacket *packet);
/* NULL if the backlog does not hold that packet. */
backlog_entry_t *backlog_find(const backlog_t *backlog, int64_t number);
void backlog_drop_before(backlog_t *backlog, int64_t number);
void backlog_free(backlog_t *backlog);

#endif
