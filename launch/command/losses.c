/* What a run does about ranks that die: the next rank writes the outputs, and their sources count as ended.
 */
#include "launch/command/job.h"

#include <stdlib.h>

/* A home tells every rank when a source ends, since it may not live to give its totals. */
typedef struct __attribute__((aligned(16))) ending {
  uint64_t source;
  uint64_t frames;
  char padding[112];
} ending_t;

mfab_status_t losses_prepare(job_t *job) {
  if (!(job->lost = calloc((size_t)job->ranks, sizeof *job->lost)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  if (!mfab_fabric_tolerates_loss(job->fabric))
    return MFAB_OK;
  return mfab_pbm_subscribe(mfab_fabric_inbox(job->fabric), MFAB_RELIABLE, &job->endings, NULL);
}

mfab_status_t losses_announce_end(job_t *job, uint32_t source) {
  camera_t *camera = &job->cameras[source];
  ending_t ending = {.source = source, .frames = camera->facts.frames};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; job->endings && !camera->ended && status >= 0 && rank < job->ranks; rank++) {
    uint64_t sent = 0;
    if (rank != job->rank && !mfab_fabric_is_lost(job->fabric, rank))
      status = mfab_fabric_try_send_records(job->fabric, rank, &ending, 1, &sent, job->handover_stream);
  }
  camera->ended = true;
  return status < 0 ? status : MFAB_OK;
}

mfab_status_t losses_notice(job_t *job) {
  for (int rank = 0; job->endings && rank < job->ranks; rank++) {
    if (job->lost[rank] || !mfab_fabric_is_lost(job->fabric, rank))
      continue;
    job->lost[rank] = true;
    for (uint32_t i = (uint32_t)rank; i < job->camera_count; i += (uint32_t)job->ranks)
      job->cameras[i].facts.frames = job->rounds_played;
    int writer = job->writer;
    while (job->lost[job->writer])
      job->writer++;
    if (job->writer != job->rank)
      continue;
    (void)fprintf(stderr, "mailfab: warning: rank %d died; its sources have ended\n", rank);
    if (writer != job->rank && output_take_over(&job->decisions) < 0)
      return MFAB_ERR_SYSTEM;
  }
  return MFAB_OK;
}

mfab_status_t losses_count_frames(job_t *job) {
  ending_t ending;
  uint64_t popped = 0;
  mfab_status_t status = MFAB_OK;
  while (job->endings && (status = mfab_pbm_try_pop(job->endings, &ending, &popped, NULL)) == MFAB_OK) {
    uint64_t *frames = &job->cameras[ending.source % job->camera_count].facts.frames;
    if (job->lost[ending.source % (uint64_t)job->ranks] && ending.frames < *frames)
      *frames = ending.frames;
  }
  return status < 0 ? status : MFAB_OK;
}
