/* What the user sees of a run: the progress line, the decisions, the detections, the summary, the metrics,
 * the report, the overlay and the dashboard. The engine gives them a snapshot to read, and calls the events
 * below. */
#ifndef MAILFAB_OUTPUTS_OUTPUTS_H
#define MAILFAB_OUTPUTS_OUTPUTS_H

#include "launch/first_error.h"
#include "launch/output.h"
#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/messenger.h"
#include "launch/site/outputs/paths.h"
#include "launch/site/outputs/snapshot.h"
#include "launch/site/truth/truth.h"

#include <mailfab/site.h>

/* The flags of a round that belong to the outputs. */
#define OUTPUTS_FLAGS 0xff00U

typedef struct outputs outputs_t;

typedef enum outputs_text { TEXT_NOTICE, TEXT_WARNING, TEXT_PROGRESS, TEXT_SUMMARY } outputs_text_t;

/* All that it points at outlives the outputs, but for the inputs. */
typedef struct outputs_options {
  const snapshot_t *site;
  output_paths_t paths;
  inputs_t inputs;        /* which no output may replace */
  messenger_t *messenger; /* for the pictures and totals that the outputs pass between ranks */
  void (*show)(void *context, outputs_text_t kind, const char *text);
  void *context;
  const truth_t *truth; /* for a detector's accuracy */
  /* May be NULL. It is called on the writer, within an event. */
  void (*on_detections)(void *context, const mfab_detection_t *detections, uint32_t count);
  void *detections_context;
  const char *listen; /* "PORT" or "HOST:PORT"; NULL for no HTTP */
  const char *token;  /* default: MAILFAB_TOKEN */
  const char *hosts;  /* more names for the Host header, with commas between; default: MAILFAB_HOSTS */
} outputs_options_t;

/* Checks the address and the token of --listen, and listens on nothing. */
mfab_status_t outputs_check_listen(const char *listen, const char *token);

/* Collective, and the last step of set-up. No file is touched until all are known to be good. Close them
 * after an error too; that takes NULL. */
mfab_status_t outputs_open(const outputs_options_t *options, outputs_t **outputs);
void outputs_close(outputs_t *outputs);

/* For the round that this rank is closing. */
uint32_t outputs_round_flags(const outputs_t *outputs);

/* After an error from any of the next events, the run can still end in order, with its summary. */

/* Every rank calls this with every decision. `tiles` has one for each choice, without pixels.
 * `frames` has the round's frame of each source, in device memory and complete; its `data` is
 * null for a source that gave this rank none. */
mfab_status_t outputs_on_decision(outputs_t *outputs, const mfab_decision_t *decision,
                                  const mfab_tile_t *tiles, const mfab_frame_t *frames);
/* Every rank calls this at the same round, once the snapshot shows the cameras that were added, removed or
 * resized. A slot's counts go on while it keeps or regains its name, and start at 0 for another name. */
mfab_status_t outputs_on_change(outputs_t *outputs);
/* Call before sources are given other homes, and outputs_on_change after it. */
mfab_status_t outputs_before_moves(outputs_t *outputs);
/* A rank has joined a service, and its own counts start again. */
void outputs_on_return(outputs_t *outputs, int rank);
/* The counts so far, for a rank that joins. It imports them once its outputs are open. */
void outputs_export_counts(const outputs_t *outputs, output_t *to);
mfab_status_t outputs_import_counts(outputs_t *outputs, const char *counts, size_t bytes);
/* For a rank that goes while the others go on. It writes nothing more, since another rank has its files. */
void outputs_abandon(outputs_t *outputs);
/* Opens the streams of lines again by their names, as after a log rotation. Call it on any rank or on all. */
void outputs_reopen(outputs_t *outputs);
/* With a detector, every rank calls this once for every round, in order, after that round's decision. */
mfab_status_t outputs_on_findings(outputs_t *outputs, const findings_t *findings);
/* A worker asks before it packs a picture. Rarely the answer is yes, and that picture is to be given later.
 */
bool outputs_wants_pass(outputs_t *outputs, uint64_t round);
mfab_status_t outputs_on_pass(outputs_t *outputs, const pass_t *pass);
/* Call on every turn of the main loop, idle or settling too. It does not wait for a peer. */
mfab_status_t outputs_on_tick(outputs_t *outputs, double now_us);
/* Call on the rank that has become the writer. */
mfab_status_t outputs_on_take_over(outputs_t *outputs);
/* Every rank calls this once: after the last handover, or with a detector after its last findings and passes.
 * It waits until the writer has the last pictures and objects. */
mfab_status_t outputs_on_last_round(outputs_t *outputs);

/* Writes the summary as far as this rank knows it, if that goes to an ordinary file. The end replaces it. */
mfab_status_t outputs_write_interim_summary(outputs_t *outputs);

/* The end has three steps. The first is for when every tile has ended. */
mfab_status_t outputs_on_settled(outputs_t *outputs);
/* Collective. Brings every rank's totals together. */
mfab_status_t outputs_gather(outputs_t *outputs);
/* On the writer, once: completes every output, and names `error` in the report. Returns the first error, from
 * that one on. A tile that failed --verify is an error too. */
mfab_status_t outputs_conclude(outputs_t *outputs, first_error_t error);

#endif
