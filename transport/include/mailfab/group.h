/* How ranks find each other without MPI. Their messages then go by ZeroMQ, and only holders of the job's
 * secret are let in. Such a fabric outlives ranks that die. The child of a fork closes its sockets, so that
 * workers do not hide their parent's death. */
#ifndef MAILFAB_GROUP_H
#define MAILFAB_GROUP_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

/* Gives `all` the `bytes` of each rank, in rank order, or fails by mfab_fail. It keeps its own deadline. */
typedef mfab_status_t (*mfab_allgather_t)(void *context, const void *mine, size_t bytes, void *all);

/* Give one of `name`, `peers` and `allgather`. */
typedef struct mfab_group_options {
  size_t size;
  int rank;
  int ranks; /* may be 0 with `peers` */

  /* Any text. It joins processes of one user that share /tmp and a network namespace, with no port and no
   * secret. */
  const char *name;
  /* "host:port,host:port,...", where each rank listens. An IPv6 address stands in brackets. */
  const char *peers;
  /* Called twice within the open. A secret is made and sent through it. */
  mfab_allgather_t allgather;
  void *context;

  const char *secret;  /* default: MAILFAB_SECRET. `peers` needs one; with `allgather` it is a second lock */
  const char *address; /* with `allgather` on several hosts: where to listen; default: MAILFAB_ADDRESS */
} mfab_group_options_t;

/* What may have started a process. */
typedef enum mfab_launcher {
  MFAB_LAUNCHER_NONE,
  MFAB_LAUNCHER_MPI,            /* mpirun or srun */
  MFAB_LAUNCHER_PEERS,          /* MAILFAB_PEERS is set */
  MFAB_LAUNCHER_TORCHRUN,       /* on one host */
  MFAB_LAUNCHER_TORCHRUN_HOSTS, /* on several, which only Python can join without options */
} mfab_launcher_t;

/* What started this process, and so whom a fabric joins by default. Needs no fabric. */
MFAB_API mfab_launcher_t mfab_launcher(void);
/* How many ranks that started, or 1. */
MFAB_API int mfab_launcher_ranks(void);

MFAB_END_DECLS
#endif
