#include "fabric/options.h"
#include "fabric/fabric_state.h"
#include "local/device/carve.h"
#include "local/error.h"
#include "local/settings.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_FOCUS_CAPACITY = 1024 };

static mfab_status_t check_deadline(const mfab_fabric_options_t *options) {
  if (options->evict_s == 0 ||
      (options->evict_s >= MFAB_LEAST_EVICT_S && options->evict_s <= options->timeout_s / 4))
    return MFAB_OK;
  return mfab_fail(
      MFAB_ERR_ARGUMENT,
      "evict_s (MAILFAB_EVICT) is %g s; it lies between %g s and a quarter of the timeout, which is %g s",
      options->evict_s, MFAB_LEAST_EVICT_S, options->timeout_s);
}

/* The deadline is chosen before the options are checked, since a rank that fails the checks still joins its
 * group. */
static double choose_deadline(const mfab_fabric_options_t *options) {
  if (options->evict_s != 0 || getenv("MAILFAB_EVICT"))
    return options->evict_s != 0 ? options->evict_s : mfab_setting_number(MFAB_SETTING_EVICT);
  double timeout_s = options->timeout_s > 0 ? options->timeout_s : mfab_setting_number(MFAB_SETTING_TIMEOUT);
  if (timeout_s / 4 < MFAB_LEAST_EVICT_S)
    return 0;
  return options->default_evict_s > timeout_s / 4 ? timeout_s / 4 : options->default_evict_s;
}

mfab_status_t mfab_fabric_read_options(mfab_fabric_options_t *options, const mfab_fabric_options_t *given,
                                       const void *comm) {
  if (mfab_options_read(options, sizeof *options, given) < 0)
    return MFAB_ERR_ARGUMENT;
  options->evict_s = choose_deadline(options);
  if (comm ||
      (!options->group && (mfab_launcher() == MFAB_LAUNCHER_MPI || mfab_launcher() == MFAB_LAUNCHER_NONE)))
    options->evict_s = 0;
  options->starts_with_majority |= mfab_setting_flag(MFAB_SETTING_START);
  if (options->abstain)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s", options->abstain);
  if (mfab_settings_check() < 0 || mfab_settle_timeout(&options->timeout_s) < 0 ||
      check_deadline(options) < 0)
    return MFAB_ERR_ARGUMENT;
  if ((unsigned)options->transport > MFAB_LINK_MPI)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no transport %d", (int)options->transport);
  if (options->lane_bytes > 1ULL << 36 || options->staging_bytes > 1ULL << 38)
    return mfab_fail(MFAB_ERR_LIMIT, "lane_bytes is at most 64 GiB, and staging_bytes 256 GiB");
  if (options->backend == MFAB_BACKEND_AUTO)
    options->backend = (mfab_backend_t)mfab_setting_choice(MFAB_SETTING_BACKEND);
  if (options->transport == MFAB_LINK_AUTO)
    options->transport = (mfab_link_kind_t)mfab_setting_choice(MFAB_SETTING_TRANSPORT);
  if (options->lane_bytes == 0)
    options->lane_bytes = (uint64_t)mfab_setting_number(MFAB_SETTING_LANE_BYTES);
  if (options->staging_bytes == 0)
    options->staging_bytes = (uint64_t)mfab_setting_number(MFAB_SETTING_STAGING_BYTES);
  options->lane_bytes = mfab_padded(options->lane_bytes);
  options->record_bytes = options->record_bytes ? options->record_bytes : 128;
  options->focus_capacity = options->focus_capacity ? options->focus_capacity : DEFAULT_FOCUS_CAPACITY;
  options->copy_tensors |= mfab_setting_flag(MFAB_SETTING_COPY_TENSORS);
  return MFAB_OK;
}

/* 1.2.3 gives 1002003. */
static int64_t version_number(void) {
  int64_t number = 0;
  char *at = MFAB_VERSION;
  for (int part = 0; part < 3; part++, at++)
    number = number * 1000 + strtol(at, &at, 10);
  return number;
}

void mfab_fabric_list_settings(const mfab_fabric_t *fabric,
                               mfab_shared_value_t settings[MFAB_SHARED_SETTINGS]) {
  const mfab_fabric_options_t *options = &fabric->options;
  const mfab_shared_value_t values[MFAB_SHARED_SETTINGS] = {
      {"the transport (MAILFAB_TRANSPORT; 0 auto, 1 p2p, 2 nccl, 3 shm, 4 mpi)", options->transport},
      {"record_bytes", options->record_bytes},
      {"lane_bytes (MAILFAB_LANE_BYTES)", (int64_t)options->lane_bytes},
      {"focus_capacity", options->focus_capacity},
      {"staging_bytes (MAILFAB_STAGING_BYTES)", (int64_t)options->staging_bytes},
      {"mailbox_records", mfab_group_heals(fabric->group) ? (int64_t)options->mailbox_records : 0},
      {"starts_with_majority (MAILFAB_START)",
       mfab_group_heals(fabric->group) && options->starts_with_majority},
  };
  memcpy(settings, values, sizeof values);
}

/* A rank that joins later may have another version, as in an upgrade, if it speaks the same wire. */
mfab_status_t mfab_fabric_require_same_options(const mfab_fabric_t *fabric) {
  mfab_shared_value_t values[1 + MFAB_SHARED_SETTINGS] = {{"the version of mailfab", version_number()}};
  mfab_fabric_list_settings(fabric, values + 1);
  return mfab_group_require_same(fabric->group, values, sizeof values / sizeof *values);
}
