#include "launch/site/outputs/totals.h"

#include <mailfab/members.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COUNTS = 6 };

typedef struct entry {
  uint64_t source;
  uint64_t name_hash;
  uint64_t moves; /* in a service, the counts are those since the last */
  source_facts_t facts;
} entry_t;

typedef struct part {
  rank_totals_t rank;
  entry_t sources[]; /* those that it is home to */
} part_t;

typedef struct account {
  entry_t heard;              /* from the source's home, which may have changed the slot before this rank */
  source_facts_t kept;        /* on the home: the engine's facts, with counts that only rise */
  source_facts_t seen;        /* on the home: the engine's facts at the last look */
  uint64_t inherited[COUNTS]; /* from the slots and the homes that the camera had before */
  uint32_t moves;             /* on the home: at the last look */
  uint64_t chosen;
} account_t;

/* In seconds: without a rank's totals, and without its heartbeat where the fabric heals. */
#define SILENCE_S 3.0
#define MISSED_BEAT_S 1.0

static uint64_t *count_of(source_facts_t *facts, int which) {
  return (uint64_t *[COUNTS]){&facts->frames,         &facts->dropped, &facts->lost_frames,
                              &facts->damaged_frames, &facts->retries, &facts->outages}[which];
}

/* A former home's word may come after the new one's. */
static void hear_entry(totals_t *totals, const entry_t *entry) {
  account_t *account = &totals->accounts[entry->source];
  bool is_same = account->heard.name_hash == entry->name_hash;
  if (is_same && entry->moves < account->heard.moves)
    return;
  for (int which = 0;
       totals->site->service && is_same && entry->moves > account->heard.moves && which < COUNTS; which++)
    account->inherited[which] += *count_of(&account->heard.facts, which);
  account->heard = *entry;
}

static mfab_status_t read_part(void *context, int from, const void *body, size_t bytes) {
  totals_t *totals = context;
  const part_t *part = body;
  bool is_sound = bytes >= sizeof *part && (bytes - sizeof *part) % sizeof(entry_t) == 0;
  size_t count = is_sound ? (bytes - sizeof *part) / sizeof(entry_t) : 0;
  for (size_t i = 0; i < count; i++)
    is_sound &= part->sources[i].source < snapshot_capacity(totals->site);
  if (!is_sound)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent malformed totals", from);
  if (totals->final) /* it was overtaken by the gather */
    return MFAB_OK;
  totals->ranks[from] = part->rank;
  totals->heard_at[from] = totals->seconds;
  for (size_t i = 0; i < count; i++)
    hear_entry(totals, &part->sources[i]);
  return MFAB_OK;
}

mfab_status_t totals_open(totals_t *totals, const snapshot_t *site, const source_names_t *names,
                          messenger_t *messenger) {
  size_t room = (size_t)snapshot_capacity(site) + 1;
  *totals = (totals_t){.site = site,
                       .names = names,
                       .messenger = messenger,
                       .ranks = calloc((size_t)site->ranks + 1, sizeof *totals->ranks),
                       .heard_at = calloc((size_t)site->ranks, sizeof *totals->heard_at),
                       .accounts = calloc(room, sizeof *totals->accounts),
                       .sources = calloc(room, sizeof *totals->sources),
                       .producers = calloc(room, sizeof *totals->producers),
                       .present = calloc(room, sizeof *totals->present)};
  if (!totals->ranks || !totals->heard_at || !totals->accounts || !totals->sources || !totals->producers ||
      !totals->present)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the summary");
  messenger_listen(messenger, MESSAGE_TOTALS, read_part, totals);
  return MFAB_OK;
}

void totals_close(totals_t *totals) {
  free(totals->ranks);
  free(totals->heard_at);
  free(totals->accounts);
  free(totals->sources);
  free(totals->producers);
  free(totals->present);
}

static void add_frames(frame_totals_t *sum, const source_facts_t *facts) {
  sum->given += facts->frames;
  sum->dropped += facts->dropped;
  sum->lost += facts->lost_frames;
  sum->damaged += facts->damaged_frames;
  sum->dropped_records += facts->dropped * facts->records;
}

/* A count of the engine's that has fallen has started again, as it may for a camera that was changed. */
static void look_at_source(totals_t *totals, uint32_t source) {
  account_t *account = &totals->accounts[source];
  if (account->moves != totals->site->homes[source].moves)
    account->kept = account->seen = (source_facts_t){0};
  account->moves = totals->site->homes[source].moves;
  source_facts_t now = totals->site->sources[source];
  source_facts_t rise = now;
  source_facts_t kept = now;
  for (int which = 0; which < COUNTS; which++) {
    uint64_t before = *count_of(&account->seen, which);
    *count_of(&rise, which) -= *count_of(&now, which) >= before ? before : 0;
    *count_of(&kept, which) = *count_of(&account->kept, which) + *count_of(&rise, which);
  }
  add_frames(&totals->own_frames, &rise);
  account->seen = now;
  account->kept = kept;
}

static void look_at_sources(totals_t *totals) {
  const snapshot_t *site = totals->site;
  for (uint32_t i = 0; i < site->source_count; i++)
    if (site->names[i] && snapshot_is_home(site, i))
      look_at_source(totals, i);
}

/* A name that was removed may come back in another slot. */
static void open_account(totals_t *totals, uint32_t source) {
  const source_name_t *name = &totals->names->each[source];
  account_t *account = &totals->accounts[source];
  account_t *former = &totals->accounts[name->former];
  *account = (account_t){.heard = account->heard,
                         .seen = totals->site->sources[source],
                         .moves = totals->site->homes[source].moves};
  if (former == account)
    return;
  bool was_heard = former->heard.name_hash == name->hash;
  for (int which = 0; which < COUNTS; which++)
    account->inherited[which] =
        former->inherited[which] + (was_heard ? *count_of(&former->heard.facts, which) : 0);
  account->chosen = former->chosen;
}

void totals_follow_change(totals_t *totals) {
  const snapshot_t *site = totals->site;
  for (uint32_t i = 0; i < site->source_count; i++) {
    if (totals->names->each[i].is_new)
      open_account(totals, i);
    if (!site->names[i]) /* as a camera is when it returns */
      totals->accounts[i].heard.facts.health = HEALTH_DOWN;
    if (snapshot_is_home(site, i))
      look_at_source(totals, i);
  }
}

static void add_frame_totals(frame_totals_t *sum, const frame_totals_t *frames) {
  *sum =
      (frame_totals_t){sum->given + frames->given, sum->dropped + frames->dropped, sum->lost + frames->lost,
                       sum->damaged + frames->damaged, sum->dropped_records + frames->dropped_records};
}

static void add_work(work_totals_t *sum, const work_totals_t *work) {
  *sum = (work_totals_t){sum->wrong + work->wrong, sum->edges + work->edges, sum->passes + work->passes,
                         sum->detector_us + work->detector_us};
}

/* Only counts are kept, and no depth, capacity or latency. */
void totals_retire(totals_t *totals, int rank) {
  rank_totals_t *former = &totals->ranks[totals->site->ranks];
  rank_totals_t *last = &totals->ranks[rank];
  add_work(&former->work, &last->work);
  add_frame_totals(&former->frames, &last->frames);
  former->lost_lines.decisions += last->lost_lines.decisions;
  former->lost_lines.detections += last->lost_lines.detections;
  mfab_telemetry_t *sum = &former->telemetry;
  sum->signals.pushed += last->telemetry.signals.pushed;
  sum->signals.popped += last->telemetry.signals.popped;
  sum->signals_heard += last->telemetry.signals_heard;
  sum->signals_ignored += last->telemetry.signals_ignored;
  sum->focus.pushed += last->telemetry.focus.pushed;
  sum->focus.popped += last->telemetry.focus.popped;
  sum->bytes_zero_copy += last->telemetry.bytes_zero_copy;
  sum->bytes_device_copy += last->telemetry.bytes_device_copy;
  sum->bytes_through_host += last->telemetry.bytes_through_host;
  sum->gpu_share = last->telemetry.gpu_share;
  *last = (rank_totals_t){0};
  totals->heard_at[rank] = totals->seconds;
}

static size_t rank_bytes(const totals_t *totals) {
  return ((size_t)totals->site->ranks + 1) * sizeof *totals->ranks;
}

size_t totals_bytes(const totals_t *totals) {
  return rank_bytes(totals) + totals->site->source_count * sizeof *totals->accounts;
}

void totals_export(const totals_t *totals, output_t *to) {
  output_append(to, totals->ranks, rank_bytes(totals));
  output_append(to, totals->accounts, totals_bytes(totals) - rank_bytes(totals));
}

void totals_import(totals_t *totals, const char *from) {
  memcpy(totals->ranks, from, rank_bytes(totals));
  memcpy(totals->accounts, from + rank_bytes(totals), totals_bytes(totals) - rank_bytes(totals));
  for (uint32_t i = 0; i < totals->site->source_count; i++)
    totals->accounts[i].kept = totals->accounts[i].seen = (source_facts_t){0};
}

void totals_add_decision(totals_t *totals, const mfab_decision_t *decision) {
  for (uint32_t i = 0; i < decision->count; i++)
    totals->accounts[decision->choices[i].producer].chosen++;
}

static mfab_status_t own_totals(totals_t *totals, rank_totals_t *mine) {
  look_at_sources(totals);
  *mine = (rank_totals_t){
      totals->site->work, totals->own_frames, totals->own_lost_lines, {.size = sizeof mine->telemetry}};
  mfab_status_t status = mfab_fabric_get_telemetry(totals->site->fabric, &mine->telemetry);
  mine->telemetry.producers = NULL;
  mine->telemetry.ranks = NULL;
  return status;
}

/* Any rank of a service may come to write, and must then have all that was ever shown. */
mfab_status_t totals_send(totals_t *totals, int writer) {
  const snapshot_t *site = totals->site;
  bool tells_all = site->service && site->survives;
  part_t *part = malloc(sizeof *part + site->source_count * sizeof(entry_t));
  if (!part)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the metrics");
  mfab_status_t status = own_totals(totals, &part->rank);
  size_t count = 0;
  for (uint32_t i = 0; i < site->source_count; i++)
    if (site->names[i] && snapshot_is_home(site, i))
      part->sources[count++] =
          (entry_t){i, totals->names->each[i].hash, site->homes[i].moves, totals->accounts[i].kept};
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++)
    if ((tells_all || rank == writer) && !messenger_is_sending(totals->messenger, rank))
      status = messenger_send(totals->messenger, rank, MESSAGE_TOTALS, part,
                              sizeof *part + count * sizeof(entry_t));
  free(part);
  return status;
}

/* A service keeps the last figures of a rank that has died, so that its sums do not fall. */
mfab_status_t totals_gather(totals_t *totals) {
  const snapshot_t *site = totals->site;
  rank_totals_t mine;
  totals->final = true;
  totals->seconds = site->seconds;
  for (int rank = 0; rank < site->ranks; rank++)
    totals->heard_at[rank] = site->lost[rank] ? totals->heard_at[rank] : site->seconds;
  rank_totals_t *all = calloc((size_t)site->ranks, sizeof *all);
  mfab_status_t status =
      all ? own_totals(totals, &mine) : mfab_fail(MFAB_ERR_MEMORY, "out of memory for the summary");
  status = status < 0 ? mfab_fabric_abort(totals->site->fabric, status)
                      : mfab_fabric_allgather(totals->site->fabric, &mine, sizeof mine, all);
  for (int rank = 0; all && status >= 0 && rank < site->ranks; rank++)
    if (!site->service || all[rank].telemetry.size > 0)
      totals->ranks[rank] = all[rank];
  free(all);
  return status;
}

static void add_mailbox(mfab_mailbox_telemetry_t *sum, const mfab_mailbox_telemetry_t *mailbox) {
  sum->pushed += mailbox->pushed;
  sum->popped += mailbox->popped;
  sum->refused += mailbox->refused;
  sum->depth += mailbox->depth;
  sum->capacity += mailbox->capacity;
  sum->timed += mailbox->timed;
  sum->latency_p50_us = fmax(sum->latency_p50_us, mailbox->latency_p50_us);
  sum->latency_p95_us = fmax(sum->latency_p95_us, mailbox->latency_p95_us);
  sum->latency_p99_us = fmax(sum->latency_p99_us, mailbox->latency_p99_us);
}

static void add_ranks(totals_t *totals) {
  struct sums *sum = &totals->sum;
  double bytes = 0;
  for (const rank_totals_t *rank = totals->ranks; rank <= totals->ranks + totals->site->ranks; rank++) {
    const mfab_telemetry_t *told = &rank->telemetry;
    double sent = (double)(told->bytes_zero_copy + told->bytes_device_copy + told->bytes_through_host);
    for (mailbox_class_t mailbox = 0; mailbox < MAILBOX_CLASSES; mailbox++)
      add_mailbox(&totals->mailboxes[mailbox], mailbox_of(rank, mailbox));
    add_work(&sum->work, &rank->work);
    sum->lost_lines.decisions += rank->lost_lines.decisions;
    sum->lost_lines.detections += rank->lost_lines.detections;
    sum->carried +=
        told->signals_heard > told->signals.popped ? told->signals_heard - told->signals.popped : 0;
    sum->ignored += told->signals_ignored;
    sum->bytes_zero_copy += told->bytes_zero_copy;
    sum->bytes_device_copy += told->bytes_device_copy;
    sum->bytes_through_host += told->bytes_through_host;
    sum->gpu_share += told->gpu_share * sent;
    bytes += sent;
  }
  sum->gpu_share /= fmax(bytes, 1);
}

bool totals_source_is_heard(const totals_t *totals, uint32_t source) {
  return totals->accounts[source].heard.name_hash == totals->names->each[source].hash;
}

/* At the end the engine has gathered the facts. In a service they may be lower than those that were shown. */
static source_facts_t facts_of(const totals_t *totals, uint32_t source) {
  const snapshot_t *site = totals->site;
  source_facts_t known = site->sources[source];
  source_facts_t heard = totals->accounts[source].heard.facts;
  if (!totals_source_is_heard(totals, source) || (totals->final && !site->service))
    return known;
  source_facts_t facts = totals->final && !totals_source_is_lost(totals, source) ? known : heard;
  for (int which = 0; which < COUNTS; which++)
    if (*count_of(&facts, which) < *count_of(&heard, which))
      *count_of(&facts, which) = *count_of(&heard, which);
  if (!totals->final && totals->accounts[source].heard.moves < site->homes[source].moves &&
      facts.health != HEALTH_ENDED)
    facts.health = HEALTH_DOWN;
  facts.width = known.width;
  facts.height = known.height;
  return facts;
}

static void list_sources(totals_t *totals) {
  const snapshot_t *site = totals->site;
  const mfab_telemetry_t *agreed = &totals->agreed;
  totals->present_count = 0;
  for (uint32_t i = 0; i < site->source_count; i++) {
    if (!site->names[i])
      continue;
    uint64_t chosen = totals->accounts[i].chosen;
    totals->present[totals->present_count++] = i;
    totals->sources[i] = facts_of(totals, i);
    for (int which = 0; which < COUNTS; which++)
      *count_of(&totals->sources[i], which) += totals->accounts[i].inherited[which];
    totals->producers[i] = (mfab_producer_telemetry_t){
        .chosen = chosen, .share = (float)((double)chosen / fmax((double)agreed->chosen, 1))};
  }
  for (uint32_t i = 0; i < agreed->producer_count; i++)
    if (agreed->producers[i].id < site->source_count)
      totals->producers[agreed->producers[i].id].trust = agreed->producers[i].trust;
}

/* A service counts the cameras that it no longer has too, and only their homes know those. */
static void add_sources(totals_t *totals) {
  const snapshot_t *site = totals->site;
  frame_totals_t *sum = &totals->sum.frames;
  uint64_t records = 0;
  for (int rank = 0; site->service && rank <= site->ranks; rank++)
    add_frame_totals(sum, &totals->ranks[rank].frames);
  for (uint32_t at = 0; !site->service && at < totals->present_count; at++) {
    uint32_t i = totals->present[at];
    const source_facts_t *facts = &totals->sources[i];
    add_frames(sum, facts);
    records += facts->frames * facts->records;
  }
  bool has_lost = false;
  for (int rank = 0; rank < site->ranks; rank++)
    has_lost |= totals->ranks[rank].telemetry.size == 0;
  if (totals->final && has_lost && !site->service &&
      !site->detector.name) /* the dead cannot tell what they pushed */
    totals->mailboxes[MAILBOX_PERIPHERAL].pushed = records - sum->dropped_records;
}

mfab_status_t totals_add_up(totals_t *totals) {
  const snapshot_t *site = totals->site;
  totals->agreed = (mfab_telemetry_t){.size = sizeof totals->agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(totals->site->fabric, &totals->agreed);
  if (status < 0)
    return status;
  totals->sum = (struct sums){0};
  memset(totals->mailboxes, 0, sizeof totals->mailboxes);
  list_sources(totals);
  add_ranks(totals);
  add_sources(totals);
  if (totals->final && totals->tally && site->has_truth)
    totals->accuracy = tally_accuracy(totals->tally);
  return MFAB_OK;
}

mfab_status_t totals_renew(totals_t *totals) {
  mfab_status_t status = totals_send(totals, totals->site->rank);
  return status < 0 ? status : totals_add_up(totals);
}

const char *mailbox_name(mailbox_class_t mailbox) {
  return mailbox == MAILBOX_FOCUS ? "focus" : "peripheral";
}

const mfab_mailbox_telemetry_t *mailbox_of(const rank_totals_t *rank, mailbox_class_t mailbox) {
  return mailbox == MAILBOX_FOCUS ? &rank->telemetry.focus : &rank->telemetry.signals;
}

double totals_age_s(const totals_t *totals) {
  return totals->earlier_s + totals->seconds;
}

double totals_rate(const totals_t *totals, uint64_t count) {
  return totals_age_s(totals) > 0 ? (double)count / totals_age_s(totals) : 0;
}

double totals_passes_a_round(const totals_t *totals) {
  return (double)totals->sum.work.passes / fmax((double)totals->site->rounds_played, 1);
}

bool totals_source_is_lost(const totals_t *totals, uint32_t source) {
  return totals->site->lost[totals->site->homes[source].rank];
}

const char *totals_health(const totals_t *totals, uint32_t source) {
  return totals_source_is_lost(totals, source) ? "lost" : health_name(totals->sources[source].health);
}

bool totals_misses_beats(const totals_t *totals, int rank) {
  mfab_member_info_t member = {.size = sizeof member};
  (void)mfab_fabric_get_member(totals->site->fabric, rank, &member); /* the rank is the job's own */
  return member.silent_s > MISSED_BEAT_S;
}

/* Only the writer is sure to be sent every rank's totals. */
const char *totals_rank_health(const totals_t *totals, int rank) {
  const snapshot_t *site = totals->site;
  if (site->lost[rank])
    return "lost";
  bool sends_none = site->rank == site->writer && totals->seconds - totals->heard_at[rank] > SILENCE_S;
  return sends_none || totals_misses_beats(totals, rank) ? "silent" : "ok";
}

health_counts_t totals_count_healths(const totals_t *totals) {
  health_counts_t counts = {0};
  for (int rank = 0; rank < totals->site->ranks; rank++)
    counts.ranks_ok += strcmp(totals_rank_health(totals, rank), "ok") == 0;
  counts.is_degraded = counts.ranks_ok < totals->site->ranks;
  for (uint32_t at = 0; at < totals->present_count; at++) {
    const char *health = totals_health(totals, totals->present[at]);
    counts.sources_ok += strcmp(health, "ok") == 0;
    counts.is_degraded |= strcmp(health, "ok") != 0 && strcmp(health, "ended") != 0;
  }
  return counts;
}

mfab_link_kind_t totals_link(const totals_t *totals, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  (void)mfab_fabric_get_link_info(totals->site->fabric, from, to, &link); /* the ranks are the job's own */
  return link.kind;
}
