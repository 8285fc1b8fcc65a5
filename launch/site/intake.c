#include "launch/site/intake.h"

#include "launch/now.h"
#include "launch/site/handover.h"
#include "launch/site/outputs/watch.h"

#include <math.h>

#define EARLY 0.9          /* of a frame interval: rounds come a little faster than frames, so none pile up */
#define MOST_ROUND_S 0.25  /* peers and metrics wait no longer for a rank whose sources are silent */
#define LAST_CHANCE_S 10.0 /* for the sources that are out, when the others have ended */

typedef struct survey {
  uint32_t flags;
  bool lacks_a_block;
  double ready_interval_s;   /* the shortest among the sources that have a frame */
  double healthy_interval_s; /* and among those in good health */
} survey_t;

static double interval_of(const camera_t *camera) {
  return source_interval_s(camera->facts.rate_numerator, camera->facts.rate_denominator);
}

void intake_start(intake_t *intake, job_t *job) {
  double now_s = now_us() / 1e6;
  *intake =
      (intake_t){.job = job, .fastest_s = INFINITY, .closed_at_s = now_s, .paced = true, .heard_at_s = now_s};
  for (uint32_t i = 0; i < job->camera_count; i++)
    intake->fastest_s = fmin(intake->fastest_s, interval_of(&job->cameras[i]));
  for (uint32_t own = 0; own < job->own_count; own++)
    reader_start(job->feeds[own].reader, job->feeds[own].buffers);
}

/* One warning for an outage, however it goes on, and one when it is over. */
static void note_health(const job_t *job, const feed_t *feed, camera_facts_t *facts) {
  health_t before = facts->health;
  facts->health = feed->state.health;
  if (facts->health == before)
    return;
  const char *name = reader_info(feed->reader)->name;
  char cause[READER_CAUSE_BYTES];
  reader_get_cause(feed->reader, cause);
  if (facts->health == HEALTH_ENDED && *cause)
    watch_warn(job, "%s", cause);
  else if (facts->health == HEALTH_OK)
    watch_warn(job, "%s is giving new frames again", name);
  if (facts->health == HEALTH_ENDED || before != HEALTH_OK)
    return;
  facts->outages++;
  if (facts->health == HEALTH_DOWN)
    watch_warn(job, "%s; it is down%s", cause, feed->state.finished ? "" : ", and will be retried");
  else
    watch_warn(job, "%s is %s", name, health_name(facts->health));
}

static mfab_status_t poll_source(intake_t *intake, feed_t *feed, uint32_t source) {
  job_t *job = intake->job;
  camera_t *camera = &job->cameras[source];
  uint64_t dropped = feed->state.dropped;
  mfab_status_t status = feed_poll(feed);
  bool spent = feed->state.finished && feed->state.ready == 0;
  if (spent && job->options->live)
    job_fail_later(job, status);
  else
    job_stop(job, status);
  camera->facts.frames += feed->state.dropped - dropped;
  camera->facts.dropped += feed->state.dropped - dropped;
  camera->facts.retries = feed->state.retries;
  if (status >= 0 || job->options->live)
    note_health(job, feed, &camera->facts);
  else
    camera->facts.health = HEALTH_DOWN;
  intake->unsent |= spent ? ROUND_ENDED : 0;
  return spent ? losses_announce_end(job, source) : MFAB_OK;
}

static mfab_status_t survey_sources(intake_t *intake, survey_t *survey) {
  job_t *job = intake->job;
  *survey = (survey_t){.ready_interval_s = INFINITY, .healthy_interval_s = INFINITY};
  for (uint32_t own = 0; own < job->own_count; own++) {
    feed_t *feed = &job->feeds[own];
    const camera_t *camera = &job->cameras[job_own_source(job, own)];
    mfab_status_t status = camera->ended ? MFAB_OK : poll_source(intake, feed, job_own_source(job, own));
    if (status < 0)
      return status;
    if (camera->ended)
      continue;
    if (feed->state.health == HEALTH_OK)
      survey->healthy_interval_s = fmin(survey->healthy_interval_s, feed->state.interval_s);
    if (feed->state.ready == 0) {
      survey->flags |= feed->state.health == HEALTH_OK ? ROUND_EXPECTS : ROUND_OUT;
      continue;
    }
    bool behind = job->options->live && feed->state.ready > 1 && !reader_info(feed->reader)->is_recording;
    survey->flags |= ROUND_HAS_FRAMES | (behind ? ROUND_BEHIND : 0);
    survey->ready_interval_s = fmin(survey->ready_interval_s, feed->state.interval_s);
    survey->lacks_a_block |= mfab_pool_available(feed->pool) == 0 || !handover_has_room(job);
  }
  return MFAB_OK;
}

/* A rank that is behind sets the pace, and for that the others close their rounds at once. */
static bool is_hurried(const intake_t *intake, double now_s) {
  return now_s < intake->any_behind_at_s + intake->fastest_s &&
         now_s > intake->behind_at_s + 2 * intake->fastest_s;
}

/* Sources of one rate share their rounds, and so the budget. None waits for a slower one, on any rank. */
static bool live_round_is_due(const intake_t *intake, const survey_t *survey, double now_s) {
  double waited_s = now_s - intake->closed_at_s;
  bool sets_the_pace = EARLY * survey->healthy_interval_s <= intake->fastest_s;
  double longest_s = fmin(intake->fastest_s * (sets_the_pace ? 2 : EARLY),
                          fmin(MOST_ROUND_S, intake->job->device_info.timeout_s / 4));
  if (!(survey->flags & ROUND_EXPECTS) && (survey->flags & ROUND_HAS_FRAMES || intake->paced))
    return true;
  return survey->flags & ROUND_BEHIND || is_hurried(intake, now_s) ||
         waited_s >= fmin(longest_s, EARLY * survey->ready_interval_s);
}

static mfab_status_t upload_frames(job_t *job, uint64_t round) {
  mfab_frame_t *frames = job_frames(job, round);
  mfab_status_t status = handover_reserve(job, round);
  bool can_cut = status == MFAB_OK;
  for (uint32_t own = 0; status >= 0 && own < job->own_count; own++) {
    feed_t *feed = &job->feeds[own];
    camera_t *camera = &job->cameras[job_own_source(job, own)];
    if (feed->state.ready == 0)
      continue;
    status = feed_take(feed, can_cut || reader_info(feed->reader)->format == MFAB_PIXELS_GREY, &frames[own],
                       &camera->frame_numbers[round % MFAB_OPEN_ROUNDS], job->signal_stream);
    camera->facts.frames++;
    camera->facts.dropped += !frames[own].data;
  }
  return status;
}

static double most_silence_s(const intake_t *intake) {
  return fmin(intake->job->device_info.timeout_s, intake->last_heard_an_end ? LAST_CHANCE_S : INFINITY);
}

mfab_status_t intake_gather(intake_t *intake, uint64_t round, uint32_t *flags) {
  job_t *job = intake->job;
  survey_t survey;
  mfab_status_t status = survey_sources(intake, &survey);
  double now_s = now_us() / 1e6;
  if (status < 0)
    return status;
  if (job->options->live ? !live_round_is_due(intake, &survey, now_s)
                         : survey.flags & ROUND_EXPECTS || survey.lacks_a_block)
    return MFAB_EMPTY;
  *flags = survey.flags | intake->unsent;
  intake->unsent = 0;
  intake->closed_at_s = now_s;
  intake->behind_at_s = survey.flags & ROUND_BEHIND ? now_s : intake->behind_at_s;
  return survey.flags & ROUND_HAS_FRAMES ? upload_frames(job, round) : MFAB_OK;
}

void intake_hear(intake_t *intake, uint32_t flags) {
  double now_s = now_us() / 1e6;
  if (flags & ROUND_BEHIND && intake->job->ranks > 1)
    intake->any_behind_at_s = now_s;
  intake->paced = flags & (ROUND_HAS_FRAMES | ROUND_EXPECTS);
  if (flags & (ROUND_HAS_FRAMES | ROUND_ENDED)) {
    intake->heard_at_s = now_s;
    intake->last_heard_an_end = flags & ROUND_ENDED;
  } else if (flags & ROUND_OUT && now_s > intake->heard_at_s + most_silence_s(intake)) {
    intake->unsent |= ROUND_STOPS | ROUND_SILENT;
  }
}
