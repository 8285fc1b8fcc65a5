#include "transport/group/zmq/library.h"

#include <dlfcn.h>
#include <pthread.h>

/* Older ones let a stranger's connection block those of the ranks. */
enum { OLDEST_VERSION = ZMQ_MAKE_VERSION(4, 3, 3) };

mfab_zmq_library_t mfab_zmq;
static const char *lack;

static void load(void) {
  void *library = dlopen("libzmq.so.5", RTLD_NOW);
  lack = "cannot be loaded";
  if (!library)
    return;
  bool complete = true;
#define FIND(call)                                                                                           \
  mfab_zmq.call = dlsym(library, #call);                                                                     \
  complete &= mfab_zmq.call != NULL;
  MFAB_ZMQ_CALLS(FIND)
  lack = "was built without libsodium";
  if (!complete || mfab_zmq.sodium_init() < 0)
    return;
  int version[3];
  mfab_zmq.zmq_version(&version[0], &version[1], &version[2]);
  lack = ZMQ_MAKE_VERSION(version[0], version[1], version[2]) < OLDEST_VERSION ? "is older than 4.3.3" : NULL;
}

mfab_status_t mfab_zmq_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (pthread_once(&once, load) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "pthread_once failed");
  if (lack)
    return mfab_fail(MFAB_ERR_UNAVAILABLE,
                     "ranks join without MPI by ZeroMQ, and libzmq.so.5 %s; install the package libzmq5",
                     lack);
  return MFAB_OK;
}

mfab_status_t mfab_zmq_fail(const char *call) {
  return mfab_fail(MFAB_ERR_SYSTEM, "%s failed: %s", call, mfab_zmq.zmq_strerror(errno));
}
