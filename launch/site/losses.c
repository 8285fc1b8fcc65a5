/* What a run does about ranks that die: the next rank writes the outputs, and their sources count as ended.
 */
#include "launch/site/job.h"
#include "launch/site/outputs/watch.h"

#include <stdlib.h>

/* A home tells every rank when a source ends, since it may not live to give its totals. */
typedef struct ending {
  uint64_t source;
  uint64_t frames;
} ending_t;

static mfab_status_t read_ending(void *context, int from, const void *body, size_t bytes) {
  job_t *job = context;
  const ending_t *ending = body;
  if (bytes != sizeof *ending || ending->source >= job->camera_count)
    return mfab_fail(MFAB_ERR_PEER, "rank %d announced the end of no source", from);
  job->cameras[ending->source].ended = true;
  job->cameras[ending->source].final_frames = ending->frames;
  return MFAB_OK;
}

mfab_status_t losses_prepare(job_t *job) {
  if (!(job->lost = calloc((size_t)job->ranks, sizeof *job->lost)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  job->survives = mfab_fabric_tolerates_loss(job->fabric);
  post_listen(job->post, LETTER_ENDING, read_ending, job);
  return MFAB_OK;
}

mfab_status_t losses_announce_end(job_t *job, uint32_t source) {
  camera_t *camera = &job->cameras[source];
  ending_t ending = {source, camera->facts.frames};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; job->survives && !camera->ended && status >= 0 && rank < job->ranks; rank++)
    if (rank != job->rank)
      status = post_send(job->post, rank, LETTER_ENDING, &ending, sizeof ending);
  camera->ended = true;
  return status;
}

mfab_status_t losses_notice(job_t *job) {
  for (int rank = 0; job->survives && rank < job->ranks; rank++) {
    if (job->lost[rank] || !mfab_fabric_is_lost(job->fabric, rank))
      continue;
    job->lost[rank] = true;
    for (uint32_t i = (uint32_t)rank; i < job->camera_count; i += (uint32_t)job->ranks)
      job->cameras[i].facts.frames = job->options->live ? job->cameras[i].known_frames : job->rounds_played;
    int writer = job->writer;
    while (job->lost[job->writer])
      job->writer++;
    if (job->writer != job->rank)
      continue;
    watch_warn(job, "rank %d died; its sources have ended", rank);
    if (writer != job->rank && output_take_over(&job->decisions) < 0)
      return MFAB_ERR_SYSTEM;
  }
  return MFAB_OK;
}

mfab_status_t losses_count_frames(job_t *job) {
  mfab_status_t status = job->survives ? post_collect(job->post) : MFAB_OK;
  for (uint32_t i = 0; i < job->camera_count; i++) {
    camera_t *camera = &job->cameras[i];
    if (job->lost[i % (uint32_t)job->ranks] && camera->ended &&
        (job->options->live || camera->final_frames < camera->facts.frames))
      camera->facts.frames = camera->final_frames;
  }
  return status;
}
