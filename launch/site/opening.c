#include "launch/site/opening.h"

#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/sources/cores.h"
#include "launch/site/sources/secret.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
  LEAST_AT_ONCE = 2,
  MOST_AT_ONCE = 8,
  STREAMS_PER_FILE = 8, /* a stream's opening is mostly a wait, so it takes this share of a file's turn */
  /* A source, a playlist's segment, RTP's second socket, and a pool of the CPU backend. */
  DESCRIPTORS_PER_SOURCE = 4,
  SPARE_DESCRIPTORS = 1024,
  LEAST_SPARE_DESCRIPTORS = 16,
  POLL_NS = 200000,
};
/* After this long an opening no longer holds the next ones back, so that dead cameras delay no other. */
#define FILE_TURN_S 2.0
#define STREAM_TURN_S 0.2

typedef struct turn {
  uint32_t own;
  uint32_t weight;
  double end_s;
} turn_t;

typedef struct opener {
  site_t *site;
  int attempt;
  turn_t *turns; /* of the sources that are opening */
  uint32_t turn_count;
  uint32_t load; /* the weight of the turns that have not run out */
  double host_bytes;
  double device_bytes;
} opener_t;

static mfab_status_t check_standard_input(const site_t *site) {
  bool is_taken = false;
  for (uint32_t i = 0; i < site->options.source_count; i++) {
    const char *location = site->options.sources[i].location;
    if (!location || strcmp(location, "-") != 0)
      continue;
    if (is_taken || i % (uint32_t)site->ranks != 0)
      return mfab_fail(MFAB_ERR_ARGUMENT,
                       "standard input is one source, and reaches rank 0 only; list - once, first");
    is_taken = true;
  }
  return MFAB_OK;
}

/* The soft limit is low only for programs that use select(). On the CPU backend a rank maps its peers' pools.
 */
static mfab_status_t allow_open_files(const site_t *site) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot read the limit on open files: %s", strerror(errno));
  rlim_t each = site->device_info.backend == MFAB_BACKEND_CPU ? 2 : 1;
  rlim_t needed = each * site->own_count + LEAST_SPARE_DESCRIPTORS;
  if (needed > limit.rlim_max)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "%u sources need %ju open files, and the hard limit is %ju; raise it (ulimit -Hn), or "
                     "use more ranks",
                     site->own_count, (uintmax_t)needed, (uintmax_t)limit.rlim_max);
  rlim_t for_sources = (rlim_t)DESCRIPTORS_PER_SOURCE * site->capacity;
  if (limit.rlim_cur >= for_sources + SPARE_DESCRIPTORS / 2)
    return MFAB_OK;
  rlim_t wanted = for_sources + SPARE_DESCRIPTORS;
  limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot raise the limit on open files: %s", strerror(errno));
  return MFAB_OK;
}

static mfab_status_t choose_decoder(site_t *site) {
  mfab_decoder_t choice = site->options.decoder;
  mfab_status_t status = choice == MFAB_DECODER_CPU
                             ? mfab_fail(MFAB_ERR_UNAVAILABLE, "--decoder cpu was given")
                             : nvdec_open(site->device, choice == MFAB_DECODER_AUTO, &site->nvdec);
  if (status >= 0)
    return MFAB_OK;
  if (choice == MFAB_DECODER_GPU)
    return mfab_fail(status, "--decoder gpu cannot be had, since %s", mfab_last_error());
  (void)snprintf(site->cpu_reason, sizeof site->cpu_reason, "%s", mfab_last_error());
  return MFAB_OK;
}

mfab_status_t opening_prepare(site_t *site) {
  mfab_status_t status = check_standard_input(site);
  if (status >= 0)
    status = allow_open_files(site);
  return status < 0 ? status : choose_decoder(site);
}

reader_options_t opening_options(const site_t *site, const mfab_source_t *source) {
  return (reader_options_t){.name = source->location,
                            .alias = source->is_secret ? source->name : NULL,
                            .rate = source->rate,
                            .most_frames = site->options.frames,
                            .timeout_s = site->device_info.timeout_s,
                            .silence_s = opening_silence_s(site),
                            .live = site->options.live,
                            .nvdec = site->nvdec,
                            .cpu_reason = site->cpu_reason,
                            .needs_gpu = site->options.decoder == MFAB_DECODER_GPU,
                            .sources = site->own_count > 0 ? site->own_count : 1};
}

bool opening_is_fixed(const char *location) {
  source_kind_t kind = source_kind(location);
  return kind == SOURCE_PIPE || (location && strcmp(location, "-") == 0) ||
         (kind == SOURCE_CAMERA && !name_is_url(location));
}

static mfab_status_t begin_turn(opener_t *opener, uint32_t own) {
  site_t *site = opener->site;
  feed_t *feed = &site->feeds[site->own[own]];
  reader_options_t options = opening_options(site, &site->options.sources[site->own[own]]);
  options.patient = opener->attempt > 0;
  bool is_file = source_kind(options.name) == SOURCE_FILE;
  turn_t turn = {own, is_file ? STREAMS_PER_FILE : 1, now_s() + (is_file ? FILE_TURN_S : STREAM_TURN_S)};
  opener->turns[opener->turn_count++] = turn;
  opener->load += turn.weight;
  opening_t opening = OPENING_DOWN;
  mfab_status_t status = feed->reader ? reader_poll_opening(feed->reader, &opening) : MFAB_OK;
  if (status < 0 || opening != OPENING_DOWN || opener->attempt == OPENING_ATTEMPTS - 1)
    return status;
  reader_close(feed->reader);
  return reader_open(&options, &feed->reader);
}

/* Counts the least that the frames will take, so that a job that cannot fit is refused before it tries. */
static mfab_status_t check_memory(opener_t *opener, const feed_t *feed) {
  const mfab_device_info_t *device = &opener->site->device_info;
  double frame_bytes = reader_info(feed->reader)->is_hollow ? 0 : (double)feed_frame_bytes(feed);
  double buffer_bytes = frame_bytes * reader_buffer_count(feed->reader);
  bool on_gpu = reader_is_on_gpu(feed->reader);
  opener->host_bytes += on_gpu ? 0 : buffer_bytes;
  opener->device_bytes += on_gpu ? buffer_bytes : frame_bytes * (MFAB_OPEN_ROUNDS + 1);
  bool has_gpu = device->backend == MFAB_BACKEND_CUDA;
  bool gpu_is_short = has_gpu && opener->device_bytes > (double)device->memory_bytes;
  double needed =
      gpu_is_short ? opener->device_bytes : opener->host_bytes + (has_gpu ? 0 : opener->device_bytes);
  double most = gpu_is_short ? (double)device->memory_bytes
                             : (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  if (needed <= most)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_LIMIT,
                   "the frames of the sources need over %.1f GB, and the %s has %.1f; play fewer or smaller "
                   "sources, or use more %ss",
                   needed / 1e9, gpu_is_short ? "GPU" : "host", most / 1e9, gpu_is_short ? "GPU" : "host");
}

static mfab_status_t note_opened(opener_t *opener, uint32_t own) {
  site_t *site = opener->site;
  const source_info_t *info = reader_info(site->feeds[site->own[own]].reader);
  source_facts_t *facts = &site->facts[site->own[own]];
  reader_state_t state;
  mfab_status_t status = reader_poll(site->feeds[site->own[own]].reader, &state);
  *facts = (source_facts_t){.width = info->width,
                            .height = info->height,
                            .rate_numerator = info->rate_numerator,
                            .rate_denominator = info->rate_denominator,
                            .is_recording = info->is_recording,
                            .is_grey = info->format == MFAB_PIXELS_GREY,
                            .is_fixed = opening_is_fixed(site->cameras[site->own[own]].source.location),
                            .decoder = state.decoder};
  reader_get_reason(site->feeds[site->own[own]].reader, facts->decoder_reason);
  return status < 0 ? status : check_memory(opener, &site->feeds[site->own[own]]);
}

/* Ends the turns of the sources that have opened or are down. */
static mfab_status_t review_turns(opener_t *opener, bool awaits_keyframes) {
  uint32_t count = opener->turn_count;
  double now = now_s();
  opener->turn_count = 0;
  opener->load = 0;
  for (uint32_t i = 0; i < count; i++) {
    turn_t turn = opener->turns[i];
    opening_t opening = OPENING_CONNECTS;
    mfab_status_t status =
        reader_poll_opening(opener->site->feeds[opener->site->own[turn.own]].reader, &opening);
    if (status >= 0 && opening == OPENING_DONE)
      status = note_opened(opener, turn.own);
    if (status < 0)
      return status;
    if (opening == OPENING_CONNECTS || (opening == OPENING_AWAITS_KEYFRAME && awaits_keyframes)) {
      opener->turns[opener->turn_count++] = turn;
      opener->load += now < turn.end_s ? turn.weight : 0;
    }
  }
  return MFAB_OK;
}

static bool any_has_opened(const site_t *site) {
  for (uint32_t own = 0; own < site->own_count; own++)
    if (site->facts[site->own[own]].width > 0)
      return true;
  return false;
}

mfab_status_t opening_attempt(site_t *site, int attempt) {
  opener_t opener = {.site = site, .attempt = attempt, .turns = calloc(site->own_count + 1, sizeof(turn_t))};
  if (!opener.turns)
    return out_of_host_memory();
  uint32_t most_load = STREAMS_PER_FILE * (uint32_t)fmin(fmax(count_cores(), LEAST_AT_ONCE), MOST_AT_ONCE);
  double keyframe_end_s = attempt == 0 ? 0 : now_s() + site->device_info.timeout_s / 2;
  mfab_status_t status = MFAB_OK;
  for (uint32_t next = 0; status >= 0 && (next < site->own_count || opener.turn_count > 0);) {
    if (next < site->own_count && opener.load < most_load) {
      status = begin_turn(&opener, next++);
      continue;
    }
    nap_ns(POLL_NS + 1000L * opener.turn_count);
    status = review_turns(&opener, now_s() < keyframe_end_s && !any_has_opened(site));
  }
  free(opener.turns);
  return status;
}
