/* Typed reads of the settings table. */
#ifndef MFAB_LOCAL_SETTINGS_H
#define MFAB_LOCAL_SETTINGS_H

#include <mailfab/settings.h>

typedef enum mfab_setting_id {
  MFAB_SETTING_BACKEND,
  MFAB_SETTING_TRANSPORT,
  MFAB_SETTING_TIMEOUT,
  MFAB_SETTING_LANE_BYTES,
  MFAB_SETTING_STAGING_BYTES,
  MFAB_SETTING_COPY_TENSORS,
  MFAB_SETTING_REMOTE_SIGNALS,
  MFAB_SETTING_HOST_ID,
  MFAB_SETTING_NCCL_LIBRARY,
  MFAB_SETTING_PROGRESS,
  MFAB_SETTING_PEERS,
  MFAB_SETTING_RANK,
  MFAB_SETTING_SECRET,
  MFAB_SETTING_ADDRESS,
  MFAB_SETTING_EVICT,
  MFAB_SETTING_START,
  MFAB_SETTINGS,
} mfab_setting_id_t;

/* Of MFAB_SETTING_PROGRESS. */
enum { MFAB_CHOICE_THREAD, MFAB_CHOICE_MANUAL };

/* Fails on the first variable that holds a bad value. The reads below assume that it passed. */
mfab_status_t mfab_settings_check(void);

const char *mfab_setting_text(mfab_setting_id_t id);
/* The value's place among the choices. */
int mfab_setting_choice(mfab_setting_id_t id);
bool mfab_setting_flag(mfab_setting_id_t id);
double mfab_setting_number(mfab_setting_id_t id);

/* Fills in the default for 0, and refuses what is no deadline. */
mfab_status_t mfab_settle_timeout(double *timeout_s);

#endif
