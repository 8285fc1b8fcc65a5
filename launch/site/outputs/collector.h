/* Brings each home's objects to the writer, which joins them round by round, writes them and counts them.
 *
 * Where the job outlives a death, the writer passes each round on to every rank once it has written it. So
 * the next writer has the same counts and knows the file's length, and the homes send it the rounds after
 * that. */
#ifndef MAILFAB_OUTPUTS_COLLECTOR_H
#define MAILFAB_OUTPUTS_COLLECTOR_H

#include "launch/site/outputs/detections.h"
#include "launch/site/outputs/messenger.h"
#include "launch/site/outputs/tally.h"

typedef struct collector collector_t;

/* Close it after an error too; that takes NULL. The close gives the file the lines of what has come. */
mfab_status_t collector_open(const snapshot_t *site, messenger_t *messenger, detections_t *detections,
                             tally_t *tally, collector_t **collector);
void collector_close(collector_t *collector);

/* The writer calls `listener` with each round that it has written. */
void collector_listen(collector_t *collector, void (*listener)(void *context, const parcel_t *round),
                      void *context);

mfab_status_t collector_add(collector_t *collector, const findings_t *findings);
/* Call when the writer has died, with the rank that is next. That may be this one. */
mfab_status_t collector_follow(collector_t *collector, int writer);

/* These do nothing but on the writer. The first writes the rounds that every living home has sent. */
mfab_status_t collector_step(collector_t *collector);
/* Writes all that has come, whole rounds or not. */
mfab_status_t collector_finish(collector_t *collector);

#endif
