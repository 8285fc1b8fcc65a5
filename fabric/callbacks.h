/* The one place where a fabric runs its user's code: owners' callbacks, the labeller and the wait hook. That
 * code runs on the user's thread with the fabric unlocked, and between steps, when no layer is half way
 * through a change. Call with the fabric locked. */
#ifndef MFAB_FABRIC_CALLBACKS_H
#define MFAB_FABRIC_CALLBACKS_H

#include "local/focus/item.h"
#include "transport/fifo.h"

#include <mailfab/fabric.h>

/* The room that the queue needs for mfab_callbacks_run_returned. */
enum { MFAB_RETURNS_AT_ONCE = 64 };

typedef enum mfab_caller {
  MFAB_CALLER_PROGRAM,
  MFAB_CALLER_WAIT_HOOK, /* may wait, but not for the other ranks' collective calls */
  MFAB_CALLER_CALLBACK,  /* may do neither */
} mfab_caller_t;

typedef struct mfab_callbacks {
  mfab_fifo_t due;      /* of mfab_ending_t */
  mfab_caller_t caller; /* of any call that comes now */
  void (*wait_hook)(void *context);
  void *wait_context;
} mfab_callbacks_t;

/* Makes room for `count` endings, so that queueing them cannot fail. The room is kept. */
mfab_status_t mfab_callbacks_reserve(mfab_fabric_t *fabric, size_t count);
void mfab_callbacks_queue(mfab_fabric_t *fabric, const mfab_ending_t *ending);
/* Tells the owners of the queued endings. */
void mfab_callbacks_run_queued(mfab_fabric_t *fabric);
/* Tells the owners of the tensors that have returned from their readers. True if there were any. */
bool mfab_callbacks_run_returned(mfab_fabric_t *fabric);

/* Runs `code`, which calls the user's. */
mfab_status_t mfab_callbacks_run(mfab_fabric_t *fabric, mfab_status_t (*code)(void *context), void *context);

bool mfab_callbacks_are_running(const mfab_fabric_t *fabric);
/* The error for a call that only the program itself may make, or MFAB_OK if it does. */
mfab_status_t mfab_callbacks_refuse(const mfab_fabric_t *fabric, const char *what);

#endif
