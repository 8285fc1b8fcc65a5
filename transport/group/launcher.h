/* What the launcher says of this process. Nothing here starts MPI. */
#ifndef MFAB_TRANSPORT_LAUNCHER_H
#define MFAB_TRANSPORT_LAUNCHER_H

#include <mailfab/group.h>

/* 0 without a launcher. */
int mfab_launched_rank(void);

typedef struct mfab_launched_group {
  mfab_group_options_t options;
  char name[512];
} mfab_launched_group_t;

/* Describes the launcher's group. MFAB_EMPTY where that is MPI's, or this process is alone. */
mfab_status_t mfab_launched_group(mfab_launched_group_t *group);

#endif
