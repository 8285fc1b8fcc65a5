#include "local/settings.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SECONDS 1e9

typedef struct row {
  mfab_setting_t setting;
  double least; /* for a number; both are 0 for a text */
  double most;
} row_t;

/* Choices are in the order of their enum. */
static const row_t rows[MFAB_SETTINGS] = {
    [MFAB_SETTING_BACKEND] = {.setting = {"MAILFAB_BACKEND", "auto", "auto|cuda|cpu",
                                          "The backend; auto is CUDA where there is a GPU"}},
    [MFAB_SETTING_TRANSPORT] = {.setting = {"MAILFAB_TRANSPORT", "auto", "auto|p2p|nccl|shm|mpi",
                                            "The link between ranks; auto is the best for each pair"}},
    [MFAB_SETTING_TIMEOUT] = {{"MAILFAB_TIMEOUT", "60", NULL, "The deadline of every wait, in seconds"},
                              0.001,
                              MOST_SECONDS},
    [MFAB_SETTING_LANE_BYTES] = {{"MAILFAB_LANE_BYTES", "1M", NULL,
                                  "Bytes of records in flight on an nccl or mpi link, or a kernel lane "
                                  "(K, M and G are powers of 1,024)"},
                                 256,
                                 0x1p36},
    [MFAB_SETTING_STAGING_BYTES] = {{"MAILFAB_STAGING_BYTES", "16M", NULL,
                                     "Bytes kept for copied tensors from each peer; the rest get buffers"},
                                    256,
                                    0x1p38},
    [MFAB_SETTING_COPY_TENSORS] =
        {.setting = {"MAILFAB_COPY_TENSORS", "0", "0|1",
                     "Gather tensors into a p2p or shm peer, rather than lend them"}},
    [MFAB_SETTING_REMOTE_SIGNALS] = {.setting = {"MAILFAB_REMOTE_SIGNALS", "1", "0|1",
                                                 "Whether this rank hears observers on other ranks"}},
    [MFAB_SETTING_HOST_ID] =
        {.setting = {"MAILFAB_HOST_ID", "", NULL,
                     "The name by which ranks tell hosts apart; default: the host name"}},
    [MFAB_SETTING_NCCL_LIBRARY] = {.setting = {"MAILFAB_NCCL_LIBRARY", "libnccl.so.2", NULL,
                                               "The NCCL library, opened when first needed"}},
    [MFAB_SETTING_PROGRESS] = {.setting = {"MAILFAB_PROGRESS", "thread", "thread|manual",
                                           "With manual, no thread moves the links between calls"}},
    [MFAB_SETTING_PEERS] = {.setting = {"MAILFAB_PEERS", "", NULL,
                                        "Joins ranks without MPI: host:port for each, with commas between"}},
    [MFAB_SETTING_RANK] = {.setting = {"MAILFAB_RANK", "", NULL,
                                       "This rank's place among those peers; default: the launcher's"}},
    [MFAB_SETTING_SECRET] = {.setting = {"MAILFAB_SECRET", "", NULL, "The secret that lets a peer in"}},
    [MFAB_SETTING_ADDRESS] = {.setting = {"MAILFAB_ADDRESS", "", NULL,
                                          "Where a rank listens in a PyTorch job on several hosts"}},
    [MFAB_SETTING_EVICT] =
        {{"MAILFAB_EVICT", "0", NULL,
          "Without MPI: evict a rank after this many silent seconds, and let ranks return"},
         0,
         MOST_SECONDS},
    [MFAB_SETTING_START] = {.setting = {"MAILFAB_START", "all", "all|majority",
                                        "The ranks that an open waits for, with MAILFAB_EVICT"}},
};

const mfab_setting_t *mfab_setting_at(size_t index) {
  return index < MFAB_SETTINGS ? &rows[index].setting : NULL;
}

static const char *value_of(const mfab_setting_t *setting) {
  const char *value = getenv(setting->name);
  return value && *value ? value : setting->fallback;
}

const char *mfab_setting_value(const mfab_setting_t *setting) {
  if (!setting)
    return NULL;
  const char *value = value_of(setting);
  return *value && strcmp(setting->name, rows[MFAB_SETTING_SECRET].setting.name) == 0 ? "***" : value;
}

const char *mfab_setting_text(mfab_setting_id_t id) {
  return value_of(&rows[id].setting);
}

int mfab_setting_choice(mfab_setting_id_t id) {
  const char *value = mfab_setting_text(id);
  const char *choice = rows[id].setting.choices;
  for (int index = 0; *choice; index++) {
    size_t length = strcspn(choice, "|");
    if (length == strlen(value) && strncmp(choice, value, length) == 0)
      return index;
    choice += length + (choice[length] == '|');
  }
  return -1;
}

bool mfab_setting_flag(mfab_setting_id_t id) {
  return mfab_setting_choice(id) == 1;
}

/* By hand, because strtod follows the caller's locale. Negative for what is no number. */
double mfab_setting_number(mfab_setting_id_t id) {
  const char *at = mfab_setting_text(id);
  double value = 0;
  double scale = 1;
  for (; *at >= '0' && *at <= '9'; at++)
    value = value * 10 + (*at - '0');
  if (*at == '.')
    for (at++; *at >= '0' && *at <= '9'; at++) {
      scale /= 10;
      value += (*at - '0') * scale;
    }
  static const char units[] = "KMG";
  const char *unit =
      *at && id != MFAB_SETTING_TIMEOUT && id != MFAB_SETTING_EVICT ? strchr(units, *at) : NULL;
  if (unit) {
    value *= (double)(1024U << 10 * (unit - units));
    at++;
  }
  return *at ? -1 : value;
}

mfab_status_t mfab_settings_check(void) {
  for (mfab_setting_id_t id = 0; id < MFAB_SETTINGS; id++) {
    const row_t *row = &rows[id];
    if (row->setting.choices && mfab_setting_choice(id) < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s is '%s'; it takes %s", row->setting.name, mfab_setting_text(id),
                       row->setting.choices);
    if (row->most > 0 && !(mfab_setting_number(id) >= row->least && mfab_setting_number(id) <= row->most))
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s is '%s'; it takes a number from %g to %.0f", row->setting.name,
                       mfab_setting_text(id), row->least, row->most);
  }
  return MFAB_OK;
}

mfab_status_t mfab_settle_timeout(double *timeout_s) {
  if (*timeout_s == 0)
    *timeout_s = mfab_setting_number(MFAB_SETTING_TIMEOUT);
  if (!(*timeout_s > 0 && *timeout_s <= MOST_SECONDS))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the timeout is %g s; it must lie above 0, up to %g", *timeout_s,
                     MOST_SECONDS);
  return MFAB_OK;
}
