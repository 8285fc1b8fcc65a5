#ifndef MAILFAB_HTTP_THREAD_H
#define MAILFAB_HTTP_THREAD_H

#include <mailfab/status.h>

#include <pthread.h>
#include <signal.h>
#include <string.h>

/* Starts a thread that takes none of the program's signals. */
static inline mfab_status_t thread_start(pthread_t *thread, void *(*work)(void *), void *context) {
  sigset_t all;
  sigset_t before;
  (void)sigfillset(&all); /* these fail only for bad arguments */
  (void)pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(thread, NULL, work, context);
  (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error ? mfab_fail(MFAB_ERR_SYSTEM, "cannot start a thread for HTTP: %s", strerror(error)) : MFAB_OK;
}

#endif
