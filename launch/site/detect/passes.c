#include "launch/site/detect/passes.h"

#include "launch/site/detect/answer.h"

#include <mailfab/rounds.h>

#include <stdlib.h>

#define FULL_INSIGHT 0.6F /* the confidence that gives it */
#define NO_PICTURE UINT32_MAX

/* This rank's part of one round. */
typedef struct job {
  mfab_lease_t *leases; /* by piece */
  bool *held;
  /* The pieces in the batch's order, and where each picture's begin. */
  uint32_t *order;
  uint32_t *starts;
  uint32_t pictures;
} job_t;

struct passes {
  passes_options_t options;
  int rank;
  mfab_stream_t stream; /* idle, since a piece has been read by the time that it is released */
  job_t jobs[DETECT_LAG];
  uint64_t submitted; /* rounds */
  uint64_t finished;
  work_totals_t totals;

  mfab_lease_t *early; /* popped before this rank took their round's decision; room for a full mailbox */
  uint32_t early_count;

  /* Scratch for one job. */
  uint32_t *slot_of; /* by picture of the plan: its place in the batch */
  mfab_lease_t *leaving;
  float *insights;
  sighting_t *sightings;
  answer_t *answer;
  bool *homes;
};

mfab_status_t passes_open(const passes_options_t *options, passes_t **passes) {
  size_t pieces = options->agenda->most_pieces + 1;
  size_t pictures = options->agenda->passes;
  passes_t *made = *passes = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made =
      (passes_t){.options = *options,
                 .rank = mfab_fabric_rank(options->fabric),
                 .early = calloc(MFAB_INSIGHT_LAG * pieces, sizeof *made->early),
                 .slot_of = calloc(pictures, sizeof *made->slot_of),
                 .leaving = calloc(pieces, sizeof *made->leaving),
                 .insights = calloc(pieces, sizeof *made->insights),
                 .sightings = calloc(pictures * MFAB_MAX_BOXES, sizeof *made->sightings),
                 .answer = malloc(sizeof *made->answer + pictures * MFAB_MAX_BOXES * sizeof *made->sightings),
                 .homes = calloc((size_t)mfab_fabric_ranks(options->fabric), sizeof *made->homes)};
  bool complete = made->early && made->slot_of && made->leaving && made->insights && made->sightings &&
                  made->answer && made->homes;
  for (job_t *job = made->jobs; job < made->jobs + DETECT_LAG; job++) {
    *job = (job_t){.leases = calloc(pieces, sizeof *job->leases),
                   .held = calloc(pieces, sizeof *job->held),
                   .order = calloc(pieces, sizeof *job->order),
                   .starts = calloc(pictures + 2, sizeof *job->starts)};
    complete &= job->leases && job->held && job->order && job->starts;
  }
  return complete ? mfab_stream_create(mfab_fabric_device(options->fabric), MFAB_STREAM_FOCUS, &made->stream)
                  : out_of_host_memory();
}

void passes_begin_at(passes_t *passes, uint64_t round) {
  passes->submitted = passes->finished = round;
}

static mfab_status_t release(passes_t *passes, const mfab_lease_t *leases, uint32_t count,
                             const float *insights) {
  mfab_status_t status = count > 0 ? mfab_ftm_release_bulk(mfab_fabric_focus(passes->options.fabric), leases,
                                                           count, insights, passes->stream)
                                   : MFAB_OK;
  return status < 0 ? status : MFAB_OK;
}

/* Only a run that has failed still holds leases, and its own error is the one to tell. */
void passes_close(passes_t *passes) {
  if (!passes)
    return;
  (void)release(passes, passes->early, passes->early_count, NULL);
  for (job_t *job = passes->jobs; job < passes->jobs + DETECT_LAG; job++) {
    for (uint32_t i = 0; job->held && i < passes->options.agenda->most_pieces; i++)
      (void)release(passes, &job->leases[i], job->held[i], NULL);
    free(job->leases);
    free(job->held);
    free(job->order);
    free(job->starts);
  }
  (void)mfab_stream_destroy(mfab_fabric_device(passes->options.fabric), passes->stream);
  free(passes->early);
  free(passes->slot_of);
  free(passes->leaving);
  free(passes->insights);
  free(passes->sightings);
  free(passes->answer);
  free(passes->homes);
  free(passes);
}

/* An item's tag is its piece's index. One that was meant for a rank that died, or comes after its picture has
 * gone without it, is released unseen. */
static mfab_status_t file_lease(passes_t *passes, const mfab_lease_t *lease) {
  const mfab_item_t *item = &lease->item;
  const plan_t *plan = agenda_plan(passes->options.agenda, item->round);
  job_t *job = &passes->jobs[item->round % DETECT_LAG];
  if (item->round < passes->submitted || item->tag >= plan->count ||
      plan->pieces[item->tag].worker != passes->rank)
    return release(passes, lease, 1, NULL);
  mfab_rect_t place = plan->pieces[item->tag].place;
  const int64_t *shape = item->tensor.shape;
  if (job->held[item->tag] || shape[0] != 3 || shape[1] != place.height || shape[2] != place.width) {
    (void)release(passes, lease, 1, NULL); /* the error below is the one to tell */
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent a region that is not as this rank planned it",
                     item->origin);
  }
  job->leases[item->tag] = *lease;
  job->held[item->tag] = true;
  return MFAB_OK;
}

static mfab_status_t gather(passes_t *passes) {
  const passes_options_t *options = &passes->options;
  uint32_t room = MFAB_INSIGHT_LAG * options->agenda->most_pieces - passes->early_count;
  uint32_t popped = 0;
  mfab_status_t status = room > 0 ? mfab_ftm_try_pop_bulk(mfab_fabric_focus(options->fabric),
                                                          passes->early + passes->early_count, room, &popped,
                                                          runner_stream(options->runner))
                                  : MFAB_OK;
  if (status < 0)
    return status;
  uint32_t count = passes->early_count + popped;
  passes->early_count = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (status < 0 || passes->early[i].item.round >= options->agenda->rounds)
      passes->early[passes->early_count++] = passes->early[i];
    else
      status = file_lease(passes, &passes->early[i]);
  }
  return status < 0 ? status : popped > 0 ? MFAB_OK : MFAB_EMPTY;
}

/* A counting sort of the held pieces by picture. */
static void order_pieces(passes_t *passes, const plan_t *plan, job_t *job) {
  for (uint32_t picture = 0; picture < passes->options.agenda->passes; picture++)
    passes->slot_of[picture] = NO_PICTURE;
  job->pictures = 0;
  for (uint32_t i = 0; i < plan->count; i++) {
    uint32_t *slot = &passes->slot_of[plan->pieces[i].picture];
    if (!job->held[i])
      continue;
    if (*slot == NO_PICTURE) {
      *slot = job->pictures++;
      job->starts[*slot + 2] = 0;
    }
    job->starts[*slot + 2]++;
  }
  job->starts[0] = job->starts[1] = 0;
  for (uint32_t slot = 0; slot < job->pictures; slot++)
    job->starts[slot + 2] += job->starts[slot + 1];
  for (uint32_t i = 0; i < plan->count; i++)
    if (job->held[i])
      job->order[job->starts[passes->slot_of[plan->pieces[i].picture] + 1]++] = i;
}

static void submit(passes_t *passes, const plan_t *plan, job_t *job, outputs_t *outputs) {
  order_pieces(passes, plan, job);
  if (job->pictures == 0)
    return;
  batch_t *batch = runner_next(passes->options.runner);
  for (uint32_t i = 0; i < job->starts[job->pictures]; i++) {
    mfab_rect_t place = plan->pieces[job->order[i]].place;
    batch->placements[i] = (placement_t){job->leases[job->order[i]].item.tensor.data, (uint16_t)place.x,
                                         (uint16_t)place.y, (uint16_t)place.width, (uint16_t)place.height};
  }
  for (uint32_t slot = 0; slot <= job->pictures; slot++)
    batch->starts[slot] = job->starts[slot];
  batch->pictures = job->pictures;
  batch->previews = outputs_wants_pass(outputs, plan->round);
  runner_submit(passes->options.runner);
}

/* Returns the number of sightings, which are merged. Sets the insight of the pieces that held any. */
static uint32_t read_boxes(passes_t *passes, const plan_t *plan, const job_t *job, const batch_t *batch) {
  uint32_t count = 0;
  for (const mfab_box_t *box = batch->boxes; box < batch->boxes + batch->box_count; box++) {
    if (box->confidence < MFAB_MIN_CONFIDENCE)
      continue;
    for (uint32_t i = job->starts[box->picture]; i < job->starts[box->picture + 1]; i++) {
      const piece_t *piece = &plan->pieces[job->order[i]];
      if (!classes_have(passes->options.classes[piece->source], box->class_id) ||
          !sighting_from_box(box, piece, passes->options.agenda->frames[piece->source],
                             &passes->sightings[count]))
        continue;
      passes->sightings[count++].piece = job->order[i];
      if (piece->region.kind == REGION_EVIDENCE || box->confidence >= FULL_INSIGHT)
        passes->insights[i] = greater(passes->insights[i], lesser(box->confidence / FULL_INSIGHT, 1));
      break;
    }
  }
  return sightings_merge(passes->sightings, count, false);
}

static mfab_status_t show_pass(const passes_t *passes, const plan_t *plan, const job_t *job,
                               const batch_t *batch, uint32_t sightings, outputs_t *outputs) {
  pass_region_t regions[PACK_MOST_PIECES];
  for (uint32_t i = 0; i < job->starts[1]; i++) {
    const piece_t *piece = &plan->pieces[job->order[i]];
    regions[i] = (pass_region_t){piece->source, piece->frame, piece->region.rect, piece->place};
  }
  uint32_t boxes = 0; /* the detector's own have been read, so these take their place */
  for (const sighting_t *sighting = passes->sightings; sighting < passes->sightings + sightings; sighting++)
    if (plan->pieces[sighting->piece].picture == plan->pieces[job->order[0]].picture)
      batch->boxes[boxes++] = sighting_as_box(sighting, &plan->pieces[sighting->piece]);
  return outputs_on_pass(
      outputs, &(pass_t){plan->round, batch->preview, regions, job->starts[1], batch->boxes, boxes});
}

static mfab_status_t answer_homes(passes_t *passes, const plan_t *plan, const job_t *job, bool seen,
                                  uint32_t sightings) {
  uint32_t pieces = job->starts[job->pictures];
  answer_t *answer = passes->answer;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; i < pieces; i++)
    passes->homes[plan->pieces[job->order[i]].home] = true;
  for (uint32_t i = 0; status >= 0 && i < pieces; i++) {
    int home = plan->pieces[job->order[i]].home;
    if (!passes->homes[home])
      continue;
    passes->homes[home] = false;
    *answer = (answer_t){.round = plan->round, .seen = seen};
    for (const sighting_t *sighting = passes->sightings; sighting < passes->sightings + sightings; sighting++)
      if (plan->pieces[sighting->piece].home == home)
        answer->sightings[answer->count++] = *sighting;
    status = messenger_send(passes->options.messenger, home, MESSAGE_BOXES, answer,
                            sizeof *answer + answer->count * sizeof *answer->sightings);
  }
  return status;
}

/* A sweep that finds nothing says nothing against its camera. */
static mfab_status_t finish(passes_t *passes, const plan_t *plan, job_t *job, outputs_t *outputs,
                            first_error_t *trouble) {
  batch_t *batch = NULL;
  mfab_status_t status = runner_take(passes->options.runner, &batch);
  if (status == MFAB_QUEUED)
    return MFAB_EMPTY;
  first_error_keep(trouble, status);
  bool seen = status >= 0;
  uint32_t pieces = job->starts[job->pictures];
  for (uint32_t i = 0; i < pieces; i++)
    passes->insights[i] =
        seen && plan->pieces[job->order[i]].region.kind == REGION_EVIDENCE ? 0 : MFAB_NO_INSIGHT;
  uint32_t sightings = seen ? read_boxes(passes, plan, job, batch) : 0;
  if (seen) {
    passes->totals.passes += job->pictures;
    passes->totals.detector_us += (uint64_t)(batch->seconds * 1e6);
  }
  if (seen && batch->previews)
    first_error_keep(trouble, show_pass(passes, plan, job, batch, sightings, outputs));
  status = answer_homes(passes, plan, job, seen, sightings);
  if (status < 0)
    return status;
  for (uint32_t i = 0; i < pieces; i++) {
    passes->leaving[i] = job->leases[job->order[i]];
    job->held[job->order[i]] = false;
  }
  return release(passes, passes->leaving, pieces, passes->insights);
}

mfab_status_t passes_step(passes_t *passes, outputs_t *outputs, first_error_t *trouble) {
  const agenda_t *agenda = passes->options.agenda;
  uint64_t before = passes->submitted + passes->finished;
  mfab_status_t gathered = gather(passes);
  if (gathered < 0)
    return gathered;
  for (; passes->submitted < agenda->rounds && passes_awaited(passes) < 0; passes->submitted++)
    submit(passes, agenda_plan(agenda, passes->submitted), &passes->jobs[passes->submitted % DETECT_LAG],
           outputs);
  for (; passes->finished < passes->submitted; passes->finished++) {
    job_t *job = &passes->jobs[passes->finished % DETECT_LAG];
    mfab_status_t status = job->pictures > 0
                               ? finish(passes, agenda_plan(agenda, passes->finished), job, outputs, trouble)
                               : MFAB_OK;
    if (status < 0)
      return status;
    if (status == MFAB_EMPTY)
      break;
  }
  return passes->submitted + passes->finished > before ? MFAB_OK : gathered;
}

int passes_awaited(const passes_t *passes) {
  const plan_t *plan = agenda_plan(passes->options.agenda, passes->submitted);
  const job_t *job = &passes->jobs[passes->submitted % DETECT_LAG];
  for (uint32_t i = 0; passes->submitted < passes->options.agenda->rounds && i < plan->count; i++)
    if (plan->pieces[i].worker == passes->rank && !job->held[i] &&
        messenger_has_kept(passes->options.messenger, plan->pieces[i].home, plan->round))
      return plan->pieces[i].home;
  return -1;
}

uint64_t passes_rounds(const passes_t *passes) {
  return passes->finished;
}

work_totals_t passes_totals(const passes_t *passes) {
  return passes->totals;
}
