/* Lets threads of the library's own work between the program's calls, and keeps their work away from a fork,
 * from the process's exit, and from MPI_Finalize. */
#ifndef MFAB_TRANSPORT_BACKGROUND_H
#define MFAB_TRANSPORT_BACKGROUND_H

#include <mailfab/status.h>

#include <pthread.h>

/* Call on the program's thread, before starting one. With `uses_mpi`, MPI is running. */
mfab_status_t mfab_background_prepare(bool uses_mpi);

/* As pthread_create, for a thread that takes no signal: those are for the program's own threads. */
int mfab_background_start(pthread_t *thread, void *(*run)(void *context), void *context);

/* A piece of work lies between these two. False, and no `leave`, if none may be done now. */
bool mfab_background_enter(bool uses_mpi);
void mfab_background_leave(void);
/* Whether the calling thread is between them. */
bool mfab_in_background(void);

#endif
