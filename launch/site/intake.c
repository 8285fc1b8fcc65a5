#include "launch/site/intake.h"

#include "launch/now.h"
#include "launch/site/handover.h"
#include "launch/site/homes.h"
#include "launch/site/sources/refusal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EARLY 0.9          /* of a frame interval: rounds come a little faster than frames, so none pile up */
#define MOST_ROUND_S 0.25  /* peers and metrics wait no longer for a rank whose sources are silent */
#define LAST_CHANCE_S 10.0 /* for the sources that are out, when the others have ended */
#define EMPTY_ROUND_S 0.005 /* between rounds that pass only for a source that has moved */
#define WARNING_GAP_S 60.0  /* between warnings of one stream's losses */

typedef struct survey {
  uint32_t flags;
  bool lacks_a_block;
  double ready_interval_s;   /* the shortest among the sources that have a frame */
  double healthy_interval_s; /* and among those in good health */
} survey_t;

void intake_follow_sources(intake_t *intake) {
  const site_t *site = intake->site;
  intake->fastest_s = INFINITY;
  for (uint32_t i = 0; i < site->camera_count; i++) {
    const source_facts_t *facts = &site->facts[i];
    double own_s = source_interval_s(facts->rate_numerator, facts->rate_denominator);
    if (site->names[i])
      intake->fastest_s = fmin(intake->fastest_s, reader_interval_s(own_s, site->cameras[i].source.rate));
  }
  if (isinf(intake->fastest_s))
    intake->fastest_s = source_interval_s(0, 0);
  site_stop_on_error(intake->site, mfab_rounds_set_interval(site->rounds, (float)intake->fastest_s));
}

void intake_start(intake_t *intake, site_t *site) {
  double now = now_s();
  *intake = (intake_t){.site = site, .closed_at_s = now, .paced = true, .heard_at_s = now};
  intake_follow_sources(intake);
  for (uint32_t own = 0; own < site->own_count; own++)
    if (site->cameras[site->own[own]].stage == STAGE_PLAYING)
      reader_start(site->feeds[site->own[own]].reader, site->feeds[site->own[own]].buffers);
}

/* One warning for an outage, however it goes on, and one when it is over. A service's camera is not well
 * until it plays. */
static void note_health(site_t *site, const feed_t *feed, uint32_t source) {
  source_facts_t *facts = &site->facts[source];
  camera_t *camera = &site->cameras[source];
  health_t before = camera->told;
  if (camera->stage != STAGE_PLAYING && feed->state.health == HEALTH_OK)
    return;
  facts->health = camera->told = feed->state.health;
  if (facts->health == before)
    return;
  const char *name = reader_info(feed->reader)->name;
  char cause[READER_CAUSE_BYTES];
  reader_get_cause(feed->reader, cause);
  if (facts->health == HEALTH_ENDED && *cause)
    site_warn(site, "%s", cause);
  else if (facts->health == HEALTH_OK)
    site_warn(site, "%s is giving new frames again", name);
  if (facts->health == HEALTH_ENDED || before != HEALTH_OK)
    return;
  facts->outages++;
  if (facts->health == HEALTH_DOWN)
    site_warn(site, "%s; it is down%s", cause,
              feed->state.finished && !site->options.service ? "" : ", and will be retried");
  else
    site_warn(site, "%s is %s", name, health_name(facts->health));
}

/* An outage that began and ended between two polls. */
static void note_unseen_outages(site_t *site, const feed_t *feed, uint32_t source, uint64_t count) {
  char cause[READER_CAUSE_BYTES];
  if (count == 0 || site->cameras[source].told != HEALTH_OK || feed->state.health != HEALTH_OK)
    return;
  site->facts[source].outages += count;
  reader_get_cause(feed->reader, cause);
  site_warn(site, "%s; it was down, and is giving new frames again",
            *cause ? cause : reader_info(feed->reader)->name);
}

/* A camera that was out of reach may next refuse its password, which its user must hear of. */
static void note_retry(site_t *site, const feed_t *feed, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  char cause[READER_CAUSE_BYTES];
  reader_get_cause(feed->reader, cause);
  const char *refusal = strstr(cause, REFUSAL_START);
  long reply = refusal ? strtol(refusal + strlen(REFUSAL_START "RTSP"), NULL, 10) : 0;
  if (reply > 0 && reply != camera->told_reply && camera->told == HEALTH_DOWN)
    site_warn(site, "%s; it is still down", cause);
  if (reply > 0 || camera->told != HEALTH_DOWN)
    camera->told_reply = reply;
}

/* A recording gets one warning, at its end. A stream may never end. */
static void note_losses(site_t *site, const feed_t *feed, uint32_t source) {
  const source_facts_t *facts = &site->facts[source];
  camera_t *camera = &site->cameras[source];
  uint64_t frames = facts->lost_frames + facts->damaged_frames;
  if (frames == camera->warned_frames || reader_info(feed->reader)->is_recording ||
      (camera->warned_frames > 0 && now_s() < camera->warned_at_s + WARNING_GAP_S))
    return;
  camera->warned_frames = frames;
  camera->warned_at_s = now_s();
  site_warn(site, "%s: its stream has faults, with %" PRIu64 " frames lost and %" PRIu64 " damaged so far",
            reader_info(feed->reader)->name, facts->lost_frames, facts->damaged_frames);
}

static void poll_source(intake_t *intake, feed_t *feed, uint32_t source) {
  site_t *site = intake->site;
  source_facts_t *facts = &site->facts[source];
  reader_state_t before = feed->state;
  mfab_status_t status = feed_poll(feed);
  bool spent = feed->state.finished && feed->state.ready == 0;
  if (spent && site->options.live)
    site_fail_later(site, site->options.service ? MFAB_OK : status);
  else
    site_stop_on_error(site, status);
  facts->frames += feed->state.dropped - before.dropped;
  facts->dropped += feed->state.dropped - before.dropped;
  facts->retries += feed->state.retries - before.retries;
  facts->lost_frames += feed->state.lost_frames - before.lost_frames;
  facts->damaged_frames += feed->state.damaged_frames - before.damaged_frames;
  facts->decoder = feed->state.decoder;
  if (feed->state.reasons != before.reasons)
    reader_get_reason(feed->reader, facts->decoder_reason);
  note_losses(site, feed, source);
  note_unseen_outages(site, feed, source, feed->state.failures - before.failures);
  if (site->options.service && feed->state.health == HEALTH_DOWN &&
      (before.health != HEALTH_DOWN || feed->state.retries != before.retries))
    note_retry(site, feed, source);
  if (status >= 0 || site->options.live)
    note_health(site, feed, source);
  else
    facts->health = HEALTH_DOWN;
  intake->unsent |= spent ? ROUND_ENDED : 0;
  if (spent)
    homes_note_end(site, source, intake->round);
}

static uint32_t adoption_flags(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  bool is_joining = camera->stage >= STAGE_OBSERVED && camera->stage <= STAGE_JOINED;
  bool is_awaited = camera->stage != STAGE_PLAYING && !camera->course.has_ended && camera->is_listed;
  return (is_awaited && !site->options.service ? ROUND_ADOPTS : 0) |
         (is_joining && camera->course.is_producer ? ROUND_HURRIES : 0);
}

static void survey_sources(intake_t *intake, survey_t *survey) {
  site_t *site = intake->site;
  *survey = (survey_t){.ready_interval_s = INFINITY, .healthy_interval_s = INFINITY};
  for (uint32_t own = 0; own < site->own_count; own++) {
    feed_t *feed = &site->feeds[site->own[own]];
    const camera_t *camera = &site->cameras[site->own[own]];
    bool is_polled = !camera->ended && (camera->stage == STAGE_PLAYING || camera->stage == STAGE_SEEKING ||
                                        (camera->stage == STAGE_CONNECTING && site->options.service));
    survey->flags |= adoption_flags(site, site->own[own]);
    if (is_polled)
      poll_source(intake, feed, site->own[own]);
    if (camera->ended || camera->stage != STAGE_PLAYING)
      continue;
    if (feed->state.health == HEALTH_OK)
      survey->healthy_interval_s = fmin(survey->healthy_interval_s, feed->state.interval_s);
    if (feed->state.ready == 0) {
      survey->flags |= feed->state.health == HEALTH_OK ? ROUND_EXPECTS : ROUND_OUT;
      continue;
    }
    bool behind = site->options.live && feed->state.ready > 1 && !reader_info(feed->reader)->is_recording;
    survey->flags |= ROUND_HAS_FRAMES | (behind ? ROUND_BEHIND : 0);
    survey->ready_interval_s = fmin(survey->ready_interval_s, feed->state.interval_s);
    survey->lacks_a_block |= !feed_has_room(feed) || !handover_has_room(site);
  }
}

/* A rank that is behind sets the pace, and for that the others close their rounds at once. */
static bool is_hurried(const intake_t *intake, double now) {
  return now < intake->any_behind_at_s + intake->fastest_s &&
         now > intake->behind_at_s + 2 * intake->fastest_s;
}

/* Sources of one rate share their rounds, and so the budget. None waits for a slower one, on any rank. */
static bool live_round_is_due(const intake_t *intake, const survey_t *survey, double now) {
  double waited_s = now - intake->closed_at_s;
  bool sets_the_pace = EARLY * survey->healthy_interval_s <= intake->fastest_s;
  double longest_s = fmin(intake->fastest_s * (sets_the_pace ? 2 : EARLY),
                          fmin(MOST_ROUND_S, intake->site->device_info.timeout_s / 4));
  if (!(survey->flags & ROUND_EXPECTS) && (survey->flags & ROUND_HAS_FRAMES || intake->paced))
    return true;
  return survey->flags & ROUND_BEHIND || (intake->hurried && waited_s >= EMPTY_ROUND_S) ||
         is_hurried(intake, now) || waited_s >= fmin(longest_s, EARLY * survey->ready_interval_s);
}

static mfab_status_t upload_frames(site_t *site, uint64_t round) {
  mfab_frame_t *frames = site_frames(site, round);
  mfab_status_t status = handover_reserve(site, round);
  bool can_cut = status == MFAB_OK;
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    feed_t *feed = &site->feeds[site->own[own]];
    camera_t *camera = &site->cameras[site->own[own]];
    source_facts_t *facts = &site->facts[site->own[own]];
    mfab_frame_t *frame = &frames[site->own[own]];
    if (feed->state.ready == 0 || camera->stage != STAGE_PLAYING)
      continue;
    status = feed_take(feed, can_cut || site_lends_views(site, feed), frame,
                       &camera->taken[round % MFAB_OPEN_ROUNDS], site->signal_stream);
    camera->next_frame = camera->taken[round % MFAB_OPEN_ROUNDS].number + 1;
    camera->has_learnt = true;
    facts->frames++;
    facts->dropped += !frame->data;
    homes_note_frame(site, site->own[own], round);
  }
  return status;
}

/* A camera in good health may be waiting for its keyframe, and gets the whole timeout. */
static double most_silence_s(const intake_t *intake, uint32_t flags) {
  bool is_last_chance = intake->last_heard_an_end && !(flags & ROUND_EXPECTS);
  return fmin(intake->site->device_info.timeout_s, is_last_chance ? LAST_CHANCE_S : INFINITY);
}

mfab_status_t intake_gather(intake_t *intake, uint64_t round, uint32_t *flags) {
  site_t *site = intake->site;
  survey_t survey;
  intake->round = round;
  survey_sources(intake, &survey);
  double now = now_s();
  if (site->options.live ? !live_round_is_due(intake, &survey, now)
                         : survey.flags & ROUND_EXPECTS || survey.lacks_a_block)
    return MFAB_EMPTY;
  if (survey.flags & ROUND_ADOPTS && !(survey.flags & ROUND_HAS_FRAMES) && !intake->paced &&
      now < intake->closed_at_s + EMPTY_ROUND_S)
    return MFAB_EMPTY;
  *flags = survey.flags | intake->unsent;
  intake->unsent = 0;
  intake->closed_at_s = now;
  intake->behind_at_s = survey.flags & ROUND_BEHIND ? now : intake->behind_at_s;
  return survey.flags & ROUND_HAS_FRAMES ? upload_frames(site, round) : MFAB_OK;
}

void intake_hear(intake_t *intake, uint32_t flags) {
  double now = now_s();
  if (flags & ROUND_BEHIND && intake->site->ranks > 1)
    intake->any_behind_at_s = now;
  intake->hurried = flags & ROUND_HURRIES;
  intake->paced = flags & (ROUND_HAS_FRAMES | ROUND_EXPECTS);
  if (flags & (ROUND_HAS_FRAMES | ROUND_ENDED | ROUND_ADOPTS)) {
    intake->heard_at_s = now;
    intake->last_heard_an_end = flags & ROUND_ENDED;
  } else if (flags & (ROUND_OUT | ROUND_EXPECTS) && !intake->site->options.service &&
             now > intake->heard_at_s + most_silence_s(intake, flags)) {
    intake->unsent |= ROUND_STOPS | ROUND_SILENT;
  }
}
