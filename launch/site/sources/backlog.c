#include "backlog.h"

#include <stdlib.h>
#include <string.h>

bool backlog_add(backlog_t *backlog, AVPacket *packet) {
  size_t count = (size_t)(backlog->end - backlog->first);
  if (count == backlog->capacity) {
    backlog_entry_t *entries = realloc(backlog->entries, (2 * count + 1) * sizeof *entries);
    if (!entries) {
      av_packet_free(&packet);
      return false;
    }
    backlog->entries = entries;
    backlog->capacity = 2 * count + 1;
  }
  backlog->entries[count] = (backlog_entry_t){.packet = packet};
  backlog->bytes += (size_t)packet->size;
  backlog->end++;
  return true;
}

backlog_entry_t *backlog_find(const backlog_t *backlog, int64_t number) {
  return number >= backlog->first && number < backlog->end ? &backlog->entries[number - backlog->first]
                                                           : NULL;
}

void backlog_drop_before(backlog_t *backlog, int64_t number) {
  if (number <= backlog->first)
    return;
  size_t count = (size_t)(number - backlog->first);
  for (size_t i = 0; i < count; i++) {
    backlog->bytes -= (size_t)backlog->entries[i].packet->size;
    av_packet_free(&backlog->entries[i].packet);
  }
  memmove(backlog->entries, backlog->entries + count,
          (size_t)(backlog->end - number) * sizeof *backlog->entries);
  backlog->first = number;
}

void backlog_free(backlog_t *backlog) {
  backlog_drop_before(backlog, backlog->end);
  free(backlog->entries);
}
