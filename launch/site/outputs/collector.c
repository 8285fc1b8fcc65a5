#include "launch/site/outputs/collector.h"

#include "launch/first_error.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

/* The next writer may have heard of fewer rounds than a home has, so a home keeps this many more. */
enum { SPARE_ROUNDS = 64 };

typedef struct entry {
  struct entry *next;
  parcel_t *parcel;
} entry_t;

typedef struct queue {
  entry_t *oldest;
  entry_t *newest;
} queue_t;

struct collector {
  const snapshot_t *site;
  messenger_t *messenger;
  detections_t *detections;
  tally_t *tally;
  void (*listener)(void *context, const parcel_t *round);
  void *context;
  int writer;
  uint64_t next_round;     /* the first that is not in the file, as far as this rank knows */
  uint64_t file_bytes;     /* before that round */
  uint64_t tallied_rounds; /* a new writer may pass a round on again */
  queue_t kept;            /* this rank's own, for the next writer */
  queue_t *homes;          /* for each rank: what waits for the others */
  const parcel_t **parts;  /* room for one from each rank */
};

/* In a service, or after a death, any rank may get a camera, so all take part. The writer's own part then
 * also shows that it knows the round's names. */
static int count_homes(const snapshot_t *site) {
  return site->service || site->survives || site->source_count > (uint32_t)site->ranks
             ? site->ranks
             : (int)site->source_count;
}

/* The queue takes the parcel over, also after an error. It is NULL if memory ran out. */
static mfab_status_t push(queue_t *queue, parcel_t *parcel) {
  entry_t *entry = parcel ? malloc(sizeof *entry) : NULL;
  if (!entry) {
    free(parcel);
    return out_of_host_memory();
  }
  *entry = (entry_t){NULL, parcel};
  if (queue->oldest)
    queue->newest->next = entry;
  else
    queue->oldest = entry;
  queue->newest = entry;
  return MFAB_OK;
}

static void drop_before(queue_t *queue, uint64_t round) {
  while (queue->oldest && queue->oldest->parcel->round < round) {
    entry_t *entry = queue->oldest;
    queue->oldest = entry->next;
    free(entry->parcel);
    free(entry);
  }
}

/* It only queues, so that no error of a file and no call of the user's comes from within the messenger. */
static mfab_status_t read_findings(void *context, int from, const void *body, size_t bytes) {
  collector_t *collector = context;
  if (parcel_check(body, bytes, from, snapshot_capacity(collector->site)) < 0)
    return MFAB_ERR_PEER;
  parcel_t *copy = malloc(bytes);
  if (copy)
    memcpy(copy, body, bytes);
  return push(&collector->homes[from], copy);
}

static mfab_status_t note_written(collector_t *collector, const parcel_t *round) {
  collector->next_round = round->round + 1;
  collector->file_bytes = round->file_bytes;
  if (round->round > SPARE_ROUNDS)
    drop_before(&collector->kept, round->round - SPARE_ROUNDS);
  if (round->round < collector->tallied_rounds)
    return MFAB_OK;
  collector->tallied_rounds = round->round + 1;
  return tally_add(collector->tally, round);
}

static mfab_status_t read_written(void *context, int from, const void *body, size_t bytes) {
  collector_t *collector = context;
  if (parcel_check(body, bytes, from, snapshot_capacity(collector->site)) < 0)
    return MFAB_ERR_PEER;
  bool is_former = from != collector->writer && messenger_has_lost(collector->messenger, from);
  return is_former ? MFAB_OK : note_written(collector, body);
}

mfab_status_t collector_open(const snapshot_t *site, messenger_t *messenger, detections_t *detections,
                             tally_t *tally, collector_t **collector) {
  collector_t *made = *collector = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (collector_t){.site = site,
                        .messenger = messenger,
                        .detections = detections,
                        .tally = tally,
                        .writer = site->writer,
                        .homes = calloc((size_t)site->ranks, sizeof *made->homes),
                        .parts = calloc((size_t)site->ranks, sizeof(const parcel_t *))};
  if (!made->homes || !made->parts)
    return out_of_host_memory();
  messenger_listen(messenger, MESSAGE_FINDINGS, read_findings, made);
  messenger_listen(messenger, MESSAGE_WRITTEN, read_written, made);
  return MFAB_OK;
}

void collector_listen(collector_t *collector, void (*listener)(void *context, const parcel_t *round),
                      void *context) {
  collector->listener = listener;
  collector->context = context;
}

static mfab_status_t send_findings(const collector_t *collector, const parcel_t *parcel) {
  return messenger_send(collector->messenger, collector->writer, MESSAGE_FINDINGS, parcel,
                        parcel_bytes(parcel));
}

mfab_status_t collector_add(collector_t *collector, const findings_t *findings) {
  const snapshot_t *site = collector->site;
  if (site->rank >= count_homes(site))
    return MFAB_OK;
  parcel_t *parcel = parcel_pack(findings);
  if (!parcel)
    return out_of_host_memory();
  mfab_status_t status = send_findings(collector, parcel);
  if (status >= 0 && site->survives && collector->writer != site->rank)
    return push(&collector->kept, parcel);
  free(parcel);
  return status;
}

mfab_status_t collector_follow(collector_t *collector, int writer) {
  first_error_t error = {0};
  first_error_keep(&error, messenger_receive(collector->messenger)); /* the dead writer's last rounds */
  collector->writer = writer;
  for (const entry_t *entry = collector->kept.oldest; entry; entry = entry->next)
    first_error_keep(&error, send_findings(collector, entry->parcel));
  if (writer == collector->site->rank)
    first_error_keep(&error, detections_take_over(collector->detections, collector->file_bytes));
  return first_error_raise(&error);
}

/* Lists the parts of the oldest round that any home has sent, and returns their number. With `whole`, that is
 * 0 while a living home has yet to send its part. */
static size_t list_parts(collector_t *collector, bool whole) {
  const snapshot_t *site = collector->site;
  size_t count = 0;
  for (int rank = 0; rank < count_homes(site); rank++) {
    queue_t *home = &collector->homes[rank];
    drop_before(home, collector->next_round);
    if (!home->oldest && whole && !messenger_has_lost(collector->messenger, rank))
      return 0;
    if (!home->oldest)
      continue;
    const parcel_t *part = home->oldest->parcel;
    if (count > 0 && part->round < collector->parts[0]->round)
      count = 0;
    if (count == 0 || part->round == collector->parts[0]->round)
      collector->parts[count++] = part;
  }
  return count;
}

static mfab_status_t pass_on(const collector_t *collector, const parcel_t *round) {
  const snapshot_t *site = collector->site;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; site->survives && status >= 0 && rank < site->ranks; rank++)
    if (rank != site->rank)
      status = messenger_send(collector->messenger, rank, MESSAGE_WRITTEN, round, parcel_bytes(round));
  return status;
}

/* A file that fails costs neither the counts nor the program its objects. */
static void write_round(collector_t *collector, parcel_t *round, first_error_t *error) {
  const snapshot_t *site = collector->site;
  detections_t *detections = collector->detections;
  round->written_s = now_since_1970_s();
  detections_add_lines(detections, round);
  round->file_bytes = detections->bytes;
  if (site->live || site->survives)
    first_error_keep(error, stream_flush(&detections->stream));
  first_error_keep(error, pass_on(collector, round));
  first_error_keep(error, note_written(collector, round));
  if (collector->listener)
    collector->listener(collector->context, round);
  first_error_keep(error, detections_tell_program(detections, round));
}

/* NULL if no round is ready, or if memory runs out, which `error` then tells. */
static parcel_t *join_round(collector_t *collector, bool whole, first_error_t *error) {
  size_t count = collector->writer == collector->site->rank ? list_parts(collector, whole) : 0;
  parcel_t *round = count > 0 ? parcel_join(collector->parts[0]->round, collector->parts, count) : NULL;
  if (count > 0 && !round)
    first_error_keep(error, out_of_host_memory());
  return round;
}

static mfab_status_t write_rounds(collector_t *collector, bool whole) {
  first_error_t error = {0};
  for (parcel_t *round = join_round(collector, whole, &error); round;
       round = join_round(collector, whole, &error)) {
    write_round(collector, round, &error);
    free(round);
  }
  return first_error_raise(&error);
}

mfab_status_t collector_step(collector_t *collector) {
  bool has_work = collector->writer == collector->site->rank && list_parts(collector, true) > 0;
  return has_work ? write_rounds(collector, true) : MFAB_OK;
}

mfab_status_t collector_finish(collector_t *collector) {
  return write_rounds(collector, false);
}

/* Rounds are left only when the fabric has stopped, and the program is no longer in its run. */
void collector_close(collector_t *collector) {
  if (!collector)
    return;
  first_error_t error = {0};
  for (parcel_t *round = collector->homes && collector->parts ? join_round(collector, false, &error) : NULL;
       round; round = join_round(collector, false, &error)) {
    detections_add_lines(collector->detections, round);
    collector->next_round = round->round + 1;
    free(round);
  }
  for (int rank = 0; collector->homes && rank < collector->site->ranks; rank++)
    drop_before(&collector->homes[rank], UINT64_MAX);
  drop_before(&collector->kept, UINT64_MAX);
  free(collector->homes);
  free((void *)collector->parts);
  free(collector);
}
