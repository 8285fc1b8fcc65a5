/* Neither a peer nor a kernel can wake a thread, so this one polls. Its sleep grows with the time since
 * anything moved, which keeps its delay in proportion to the work that it waits for. */
#include "fabric/progress_thread.h"
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/settings.h"
#include "transport/group/background.h"

#include <errno.h>
#include <unistd.h>

enum {
  SHORTEST_SLEEP_NS = 20000,
  SLEEP_SHARE = 4, /* of the time without movement, up to the next */
  LONGEST_SLEEP_NS = 2000000,
  IDLE_AFTER_NS = 250000000,
  IDLE_SLEEP_NS = 8000000,
  WATCHED_SLEEP_NS = 24000000, /* while idle, if the program polls at least this often */
  DRIVEN_NS = 200000,          /* a program that stepped this lately is taken to be polling */
  STAND_BACK_NS = 1000000,
  PARKED_NS = 100000000,
};

typedef struct pace {
  uint64_t movements;
  uint64_t moved_ns;
  bool relied_on; /* the program sleeps on a descriptor between its steps, and this thread must wake it */
} pace_t;

mfab_progress_kind_t mfab_progress_choose(const mfab_fabric_t *fabric) {
  if (mfab_setting_choice(MFAB_SETTING_PROGRESS) == MFAB_CHOICE_MANUAL)
    return MFAB_PROGRESS_MANUAL;
  return mfab_group_allows_background(fabric->group) ? MFAB_PROGRESS_THREAD : MFAB_PROGRESS_BARRED_BY_MPI;
}

/* An error stops the group, from which the program's next call has it. */
static void move_links(mfab_fabric_t *fabric) {
  mfab_scope_t scope;
  if (mfab_group_health(fabric->group) < 0) {
    mfab_fabric_update_watches(fabric);
    return;
  }
  mfab_status_t status = mfab_device_enter(fabric->device, &scope);
  if (status >= 0)
    status = mfab_device_leave(fabric->device, &scope, mfab_fabric_move_links(fabric));
  if (status < 0)
    mfab_group_abort(fabric->group, status);
}

static uint64_t sleep_after(pace_t *pace, uint64_t movements, uint64_t now_ns, uint64_t stepped_ns) {
  if (movements != pace->movements)
    *pace = (pace_t){movements, now_ns, pace->relied_on};
  if (now_ns - pace->moved_ns > IDLE_AFTER_NS)
    return !pace->relied_on && now_ns < stepped_ns + WATCHED_SLEEP_NS ? WATCHED_SLEEP_NS : IDLE_SLEEP_NS;
  uint64_t sleep_ns = SHORTEST_SLEEP_NS + (now_ns - pace->moved_ns) / SLEEP_SHARE;
  return sleep_ns < LONGEST_SLEEP_NS ? sleep_ns : LONGEST_SLEEP_NS;
}

static bool is_parked(const mfab_progress_thread_t *thread) {
  return __atomic_load_n(&thread->parked, __ATOMIC_RELAXED);
}

static void set_parked(mfab_progress_thread_t *thread, bool parked) {
  pthread_mutex_lock(&thread->lock);
  __atomic_store_n(&thread->parked, parked, __ATOMIC_RELAXED);
  if (!parked)
    pthread_cond_signal(&thread->told);
  pthread_mutex_unlock(&thread->lock);
}

void mfab_progress_thread_wake(mfab_progress_thread_t *thread) {
  if (is_parked(thread) && thread->process == getpid())
    set_parked(thread, false);
}

/* A program that holds the lock for long is in a wait, which moves the links itself. The unlock may just miss
 * the flag, so the thread parks for long only if it has found the lock held again. */
static uint64_t park(mfab_progress_thread_t *thread) {
  if (is_parked(thread))
    return PARKED_NS;
  set_parked(thread, true);
  return STAND_BACK_NS;
}

/* Returns how long to sleep. */
static uint64_t take_turn(mfab_fabric_t *fabric, pace_t *pace) {
  uint64_t now_ns = mfab_clock_ns();
  uint64_t stepped_ns = __atomic_load_n(&fabric->stepped_ns, __ATOMIC_RELAXED);
  if (now_ns < stepped_ns + DRIVEN_NS)
    return pace->relied_on ? stepped_ns + DRIVEN_NS - now_ns : STAND_BACK_NS;
  if (!mfab_background_enter(mfab_group_uses_mpi(fabric->group)))
    return IDLE_SLEEP_NS;
  if (pthread_mutex_trylock(&fabric->lock) != 0) {
    mfab_background_leave();
    return park(&fabric->thread);
  }
  move_links(fabric);
  uint64_t movements = mfab_group_movements(fabric->group);
  pace->relied_on = mfab_fabric_is_watched(fabric);
  mfab_fabric_unlock(fabric, MFAB_OK);
  mfab_background_leave();
  return sleep_after(pace, movements, now_ns, stepped_ns);
}

/* False once the thread is to stop. */
static bool rest(mfab_progress_thread_t *thread, uint64_t sleep_ns) {
  uint64_t until_ns = mfab_clock_ns() + sleep_ns;
  struct timespec until = {(time_t)(until_ns / 1000000000), (long)(until_ns % 1000000000)};
  pthread_mutex_lock(&thread->lock);
  bool woken = sleep_ns == PARKED_NS && !is_parked(thread);
  if (!thread->stops && !woken) /* an early wake only costs a poll */
    (void)pthread_cond_timedwait(&thread->told, &thread->lock, &until);
  bool stops = thread->stops;
  pthread_mutex_unlock(&thread->lock);
  return !stops;
}

static void *run(void *context) {
  mfab_fabric_t *fabric = context;
  pace_t pace = {0};
  (void)pthread_setname_np(pthread_self(), "mfab-progress"); /* only for debuggers */
  for (uint64_t sleep_ns = STAND_BACK_NS; rest(&fabric->thread, sleep_ns);)
    sleep_ns = take_turn(fabric, &pace);
  return NULL;
}

static int make_condition(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  int cause = pthread_condattr_init(&attributes);
  if (cause != 0)
    return cause;
  cause = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  if (cause == 0)
    cause = pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
  return cause;
}

mfab_status_t mfab_progress_thread_start(mfab_fabric_t *fabric) {
  mfab_progress_thread_t *thread = &fabric->thread;
  mfab_status_t status = mfab_background_prepare(mfab_group_uses_mpi(fabric->group));
  if (status < 0)
    return status;
  thread->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  errno = make_condition(&thread->told);
  if (errno == 0)
    errno = mfab_background_start(&thread->handle, run, fabric);
  if (errno != 0)
    return mfab_fail_system("starting the progress thread (MAILFAB_PROGRESS=manual needs none)");
  thread->process = getpid();
  return MFAB_OK;
}

mfab_status_t mfab_progress_thread_stop(mfab_fabric_t *fabric) {
  mfab_progress_thread_t *thread = &fabric->thread;
  if (thread->process != getpid())
    return MFAB_OK;
  pthread_mutex_lock(&thread->lock);
  thread->stops = true;
  pthread_cond_signal(&thread->told);
  pthread_mutex_unlock(&thread->lock);
  errno = pthread_join(thread->handle, NULL);
  thread->process = 0;
  if (errno == 0)
    errno = pthread_cond_destroy(&thread->told);
  return errno == 0 ? MFAB_OK : mfab_fail_system("stopping the progress thread");
}
