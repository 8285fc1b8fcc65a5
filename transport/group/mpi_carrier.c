/* A group's bytes by MPI. A load's kind is its tag. */
#include "transport/group/group_state.h"
#include "transport/group/mpi_runtime.h"

enum { ARRIVALS_PER_CALL = 256, LOOK_EVERY_NS = 2000000 };

/* As mfab_mpi_check, but a death is noted and gives MFAB_EMPTY. `peer` is negative where it is not known. */
static mfab_status_t check(mfab_group_t *group, int peer, int result, const char *call) {
  if (!group->tolerates_loss || !mfab_mpi_means_death(result))
    return mfab_mpi_check(result, call);
  if (peer >= 0)
    group->members[peer].unreachable = true;
  group->next_look_ns = 0;
  return MFAB_EMPTY;
}

#define MPI_WITH(group, peer, call, ...)                                                                     \
  (mfab_mpi_has_ended() ? mfab_mpi_fail_ended() : check(group, peer, call(__VA_ARGS__), #call))

static mfab_status_t send_load(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                               size_t bytes, mfab_transfer_t *transfer) {
  *transfer = (mfab_transfer_t){0};
  mfab_status_t status = MPI_WITH(group, peer, MPI_Isend, from, (int)bytes, MPI_BYTE, peer, (int)load,
                                  group->comm, &transfer->request);
  transfer->pending = status == MFAB_OK;
  return status;
}

static mfab_status_t receive_parcel(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  mfab_status_t status = MPI_WITH(group, peer, MPI_Irecv, transfer->place, (int)transfer->bytes, MPI_BYTE,
                                  peer, MFAB_LOAD_PARCEL, group->comm, &transfer->request);
  transfer->pending = status == MFAB_OK;
  return status;
}

static mfab_status_t test(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  MPI_Status facts;
  int done = 0;
  int bytes = 0;
  mfab_status_t status = MPI_WITH(group, peer, MPI_Test, &transfer->request, &done, &facts);
  transfer->pending = transfer->request != MPI_REQUEST_NULL;
  if (status != MFAB_OK || !done || !transfer->place)
    return status;
  status = MFAB_MPI(MPI_Get_count, &facts, MPI_BYTE, &bytes);
  transfer->bytes = (size_t)bytes;
  return status;
}

/* A transfer that has begun cannot be cancelled, and goes on whenever the caller next uses MPI. */
static mfab_status_t abandon(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  mfab_status_t status = transfer->place ? MPI_WITH(group, peer, MPI_Cancel, &transfer->request) : MFAB_OK;
  transfer->place = NULL;
  status = mfab_first_error(status, test(group, peer, transfer));
  return transfer->pending ? mfab_first_error(status, MFAB_MPI(MPI_Request_free, &transfer->request))
                           : status;
}

/* Under ULFM, messages between the survivors go on working, so the communicator is kept. */
static mfab_status_t find_deaths(mfab_group_t *group) {
  int dead[MFAB_MAX_RANKS];
  int count = 0;
  if (!group->tolerates_loss || mfab_clock_ns() < group->next_look_ns)
    return MFAB_EMPTY;
  group->next_look_ns = mfab_clock_ns() + LOOK_EVERY_NS;
  mfab_status_t status = mfab_mpi_list_dead(group->comm, group->size, dead, &count);
  for (int i = 0; i < count; i++)
    group->members[dead[i]].unreachable = true;
  return status;
}

static mfab_status_t start_arrivals(mfab_group_t *group) {
  for (int started = 0; started < ARRIVALS_PER_CALL; started++) {
    MPI_Message match;
    MPI_Status facts;
    int found = 0;
    int bytes = 0;
    mfab_status_t status = MPI_WITH(group, -1, MPI_Improbe, MPI_ANY_SOURCE, MFAB_LOAD_MESSAGE, group->comm,
                                    &found, &match, &facts);
    if (status != MFAB_OK || !found)
      return status;
    status = MFAB_MPI(MPI_Get_count, &facts, MPI_BYTE, &bytes);
    if (status < 0)
      return status;
    mfab_message_t *message = mfab_message_arrive(group, facts.MPI_SOURCE, (size_t)bytes);
    if (!message)
      return mfab_fail_memory("a message");
    status = MPI_WITH(group, message->peer, MPI_Imrecv, message->header, bytes, MPI_BYTE, &match,
                      &message->transfer.request);
    message->transfer.pending = status == MFAB_OK;
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

/* After a failure the job is ended at exit, where these calls could hang. */
static mfab_status_t close_carrier(mfab_group_t *group) {
  if (group->failure < 0)
    return MFAB_OK;
  mfab_status_t status = MFAB_MPI(MPI_Comm_free, &group->comm);
  if (status >= 0)
    mfab_mpi_release();
  return status;
}

static const mfab_carrier_t carrier = {.most_parcel_bytes = 1 << 30, /* MPI counts in ints */
                                       .cuts_messages = true,
                                       .send = send_load,
                                       .receive = receive_parcel,
                                       .test = test,
                                       .abandon = abandon,
                                       .find_deaths = find_deaths,
                                       .poll = start_arrivals,
                                       .close = close_carrier};

static mfab_status_t duplicate(mfab_group_t *group, MPI_Comm comm) {
  MPI_Request request;
  int done = 0;
  mfab_status_t status = MFAB_MPI(MPI_Comm_idup, comm, &group->comm, &request);
  mfab_deadline_t deadline = mfab_deadline_after(group->timeout_s);
  while (status >= 0 && !done) {
    status = MFAB_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
    if (status >= 0 && !done && !mfab_deadline_pause(&deadline))
      return mfab_fail_wait(&deadline, "for every rank to open the fabric");
  }
  return status < 0 ? status : MFAB_MPI(MPI_Comm_set_errhandler, group->comm, MPI_ERRORS_RETURN);
}

static mfab_status_t measure(mfab_group_t *group, MPI_Comm comm, bool launched) {
  int inter = 0;
  if (comm == MPI_COMM_NULL)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
  mfab_status_t status = MFAB_MPI(MPI_Comm_test_inter, comm, &inter);
  if (status >= 0)
    status = MFAB_MPI(MPI_Comm_rank, comm, &group->rank);
  if (status >= 0)
    status = MFAB_MPI(MPI_Comm_size, comm, &group->size);
  if (status < 0)
    return status;
  if (inter)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a fabric cannot use an intercommunicator; merge it first");
  if (group->size > MFAB_MAX_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %d ranks; the most is %d", group->size, MFAB_MAX_RANKS);
  if (launched && group->size < mfab_launcher_ranks())
    return mfab_fail(
        MFAB_ERR_UNAVAILABLE,
        "the launcher started %d ranks, and MPI has joined %d; use this MPI's own mpirun, or srun --mpi=pmix",
        mfab_launcher_ranks(), group->size);
  return MFAB_OK;
}

mfab_status_t mfab_mpi_join(mfab_group_t *group, const void *comm) {
  mfab_status_t status = mfab_mpi_acquire(group->timeout_s);
  if (status < 0)
    return status;
  MPI_Comm ranks = comm ? *(const MPI_Comm *)comm : MPI_COMM_WORLD;
  status = measure(group, ranks, !comm);
  if (status >= 0)
    status = mfab_group_make_members(group);
  if (status < 0 || group->size == 1) {
    mfab_mpi_release();
    return status;
  }
  bool allows_threads = false;
  status = mfab_mpi_tolerates_death(&group->tolerates_loss);
  if (status >= 0)
    status = mfab_mpi_allows_threads(&allows_threads);
  if (status >= 0)
    status = duplicate(group, ranks);
  if (status < 0)
    return status;
  group->carrier = &carrier;
  group->uses_mpi = true;
  group->bars_threads = !allows_threads;
  return MFAB_OK;
}
