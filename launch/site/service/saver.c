#include "launch/site/service/saver.h"

#include "launch/first_error.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct job {
  struct job *next;
  char *path;
  state_header_t *state;
} job_t;

struct saver {
  pthread_t thread;
  bool running;

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  job_t *waiting;
  bool is_writing;
  bool closing;
  first_error_t error;
};

static void free_job(job_t *job) {
  free(job->path);
  free(job->state);
  free(job);
}

static void *run(void *context) {
  saver_t *saver = context;
  pthread_mutex_lock(&saver->lock);
  while (saver->waiting || !saver->closing) {
    job_t *job = saver->waiting;
    if (!job) {
      pthread_cond_wait(&saver->changed, &saver->lock);
      continue;
    }
    saver->waiting = job->next;
    saver->is_writing = true;
    pthread_mutex_unlock(&saver->lock);
    mfab_status_t status = state_write(job->path, job->state);
    free_job(job);
    pthread_mutex_lock(&saver->lock);
    saver->is_writing = false;
    first_error_keep(&saver->error, status);
  }
  pthread_mutex_unlock(&saver->lock);
  return NULL;
}

mfab_status_t saver_open(saver_t **saver) {
  saver_t *made = *saver = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (saver_t){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  return made->running ? MFAB_OK
                       : mfab_fail(MFAB_ERR_SYSTEM, "cannot start a thread for --state: %s", strerror(cause));
}

void saver_close(saver_t *saver) {
  if (!saver)
    return;
  pthread_mutex_lock(&saver->lock);
  saver->closing = true;
  pthread_cond_signal(&saver->changed);
  pthread_mutex_unlock(&saver->lock);
  if (saver->running)
    (void)pthread_join(saver->thread, NULL); /* the thread is ours, and joinable */
  free(saver);
}

mfab_status_t saver_add(saver_t *saver, char *path, state_header_t *state) {
  job_t *job = malloc(sizeof *job);
  if (!job) {
    free(path);
    free(state);
    return out_of_host_memory();
  }
  pthread_mutex_lock(&saver->lock);
  job_t **place = &saver->waiting;
  while (*place && strcmp((*place)->path, path) != 0)
    place = &(*place)->next;
  *job = (job_t){*place ? (*place)->next : NULL, path, state};
  if (*place)
    free_job(*place);
  *place = job;
  pthread_cond_signal(&saver->changed);
  pthread_mutex_unlock(&saver->lock);
  return MFAB_OK;
}

bool saver_is_idle(saver_t *saver) {
  pthread_mutex_lock(&saver->lock);
  bool is_idle = !saver->waiting && !saver->is_writing;
  pthread_mutex_unlock(&saver->lock);
  return is_idle;
}

mfab_status_t saver_take_error(saver_t *saver) {
  pthread_mutex_lock(&saver->lock);
  mfab_status_t status = first_error_raise(&saver->error);
  saver->error.status = MFAB_OK;
  pthread_mutex_unlock(&saver->lock);
  return status;
}
