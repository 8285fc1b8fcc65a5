#include "launch/site/homes.h"

#include "launch/site/stages.h"

enum { NOBODY = -1, MARK_ENDED = 1 }; /* the rest of a mark is the number of the next frame */

void homes_note_frame(site_t *site, uint32_t source, uint64_t round) {
  camera_t *camera = &site->cameras[source];
  camera->marks[round % MFAB_OPEN_ROUNDS] = camera->next_frame << 1;
}

/* A service opens again whatever has finished, but for a recording that has played to its end. */
void homes_note_end(site_t *site, uint32_t source, uint64_t round) {
  camera_t *camera = &site->cameras[source];
  const feed_t *feed = &site->feeds[source];
  bool is_final = !site->options.service ||
                  (feed->state.health == HEALTH_ENDED && reader_info(feed->reader)->is_recording);
  camera->ended = true;
  if (is_final && camera->stage >= STAGE_SEEKING)
    camera->marks[round % MFAB_OPEN_ROUNDS] = camera->next_frame << 1 | MARK_ENDED;
}

uint64_t homes_mark(void *context, uint32_t source, uint64_t round) {
  uint64_t *kept = &((site_t *)context)->cameras[source].marks[round % MFAB_OPEN_ROUNDS];
  uint64_t mark = *kept;
  *kept = 0;
  return mark;
}

static void read_mark(site_t *site, uint32_t source) {
  course_t *course = &site->cameras[source].course;
  uint64_t mark = mfab_rounds_get_mark(site->rounds, source);
  bool is_new = mark && mark != course->mark;
  course->mark = mark;
  if (!is_new)
    return;
  course->frames += mark >> 1 != course->next_frame;
  course->next_frame = mark >> 1;
  course->has_ended = mark & MARK_ENDED;
}

static bool is_load(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  return site->names[source] && camera->is_listed && !camera->course.has_ended;
}

static void count_loads(site_t *site) {
  for (int rank = 0; rank < site->ranks; rank++)
    site->attendees[rank].load = 0;
  for (uint32_t i = 0; i < site->camera_count; i++)
    site->attendees[site->homes[i].rank].load += is_load(site, i);
}

/* A rank that is leaving is chosen only if all are. */
static int least_loaded(const site_t *site) {
  const attendee_t *best = NULL;
  for (const attendee_t *each = site->attendees; each < site->attendees + site->ranks; each++)
    if (each->seat.is_agreed && (!best || each->seat.is_leaving < best->seat.is_leaving ||
                                 (each->seat.is_leaving == best->seat.is_leaving && each->load < best->load)))
      best = each;
  return (int)(best - site->attendees);
}

/* A run's counts go on from what was decided. A service's outputs add up those of each home. */
static void restart_counts(site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  source_facts_t *facts = &site->facts[source];
  facts->dropped = facts->lost_frames = facts->damaged_frames = facts->retries = facts->outages = 0;
  facts->frames = site->options.service     ? 0
                  : camera->source.rate > 0 ? camera->course.frames
                                            : camera->course.next_frame;
  facts->health = camera->course.has_ended ? HEALTH_ENDED : HEALTH_DOWN;
}

void homes_assign(site_t *site, uint32_t source, bool is_fresh) {
  count_loads(site);
  source_home_t *home = &site->homes[source];
  int rank = least_loaded(site);
  *home = (source_home_t){rank, home->moves + (!is_fresh && rank != home->rank)};
  site->cameras[source].course.has_ended = false;
  restart_counts(site, source);
  cameras_list_own(site);
}

/* A home that lives may have closed the next round with a frame already. */
static void move(site_t *site, uint32_t source, uint64_t round, bool lives) {
  source_home_t *home = &site->homes[source];
  if (site_is_home(site, source))
    stages_give_up(site, source, round + MFAB_OPEN_ROUNDS);
  if (lives)
    site->cameras[source].course.free_round = round + MFAB_OPEN_ROUNDS;
  site->attendees[home->rank].load -= is_load(site, source);
  *home = (source_home_t){least_loaded(site), home->moves + 1};
  site->attendees[home->rank].load += is_load(site, source);
  site->moved_round = round + 1;
  restart_counts(site, source);
  if (site->rank == site->writer && is_load(site, source))
    site_notify(site, "%s moves to rank %d", site->names[source], home->rank);
}

static void move_orphans(site_t *site, uint64_t round) {
  for (uint32_t i = 0; i < site->camera_count; i++) {
    const camera_t *camera = &site->cameras[i];
    const mfab_seat_t *seat = &site->attendees[site->homes[i].rank].seat;
    bool lives = seat->is_agreed && seat->since <= round;
    bool is_stranded = !site->options.service &&
                       (!camera->is_listed || (site->facts[i].is_fixed && !camera->course.has_ended));
    if (!site->names[i] ||
        (lives && (!seat->is_leaving || site->attendees[least_loaded(site)].seat.is_leaving)))
      continue;
    if (!is_stranded) {
      move(site, i, round, lives);
      continue;
    }
    restart_counts(site, i);
    if (camera->is_listed && site->rank == site->writer)
      site_warn(site, "%s is lost: only rank %d could read it", site->names[i], site->homes[i].rank);
    site->cameras[i].is_listed = false;
  }
}

/* The last source of the busiest rank that can spare one, or NOBODY once the loads are even. */
static int64_t choose_spare(const site_t *site) {
  const attendee_t *idlest = &site->attendees[least_loaded(site)];
  uint32_t most = idlest->load + 1;
  int64_t chosen = NOBODY;
  for (uint32_t i = site->camera_count; i-- > 0;) {
    const attendee_t *home = &site->attendees[site->homes[i].rank];
    if (is_load(site, i) && !site->facts[i].is_fixed && home->load > most) {
      most = home->load;
      chosen = i;
    }
  }
  return chosen;
}

mfab_status_t homes_follow(site_t *site, uint64_t round) {
  bool has_changed = false;
  bool has_newcomer = false;
  for (uint32_t i = 0; site->survives && i < site->camera_count; i++)
    read_mark(site, i);
  for (int rank = 0; site->survives && rank < site->ranks; rank++) {
    mfab_seat_t *seat = &site->attendees[rank].seat;
    mfab_seat_t before = *seat;
    mfab_status_t status = mfab_rounds_get_seat(site->rounds, rank, seat);
    if (status < 0)
      return status;
    has_changed |= seat->is_agreed != before.is_agreed || seat->is_leaving != before.is_leaving;
    has_changed |= seat->since != before.since;
    /* It gets cameras once it has voted, and so has accepted the service's settings. */
    has_newcomer |= round > 0 && seat->since == round && seat->is_agreed;
    if (seat->since != before.since)
      losses_note_return(site, rank);
  }
  if (!has_changed && !has_newcomer)
    return MFAB_OK;
  first_error_t error = {0};
  first_error_keep(&error, outputs_before_moves(site_outputs(site)));
  count_loads(site);
  move_orphans(site, round);
  for (int64_t spare = has_newcomer ? choose_spare(site) : NOBODY; spare != NOBODY;
       spare = choose_spare(site))
    move(site, (uint32_t)spare, round, true);
  cameras_list_own(site);
  first_error_keep(&error, outputs_on_change(site_outputs(site)));
  return first_error_raise(&error);
}
