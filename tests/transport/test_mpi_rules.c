/* Uses of MPI that its standard forbids are errors, where MPI itself would hang, abort or go wrong. */
#include "tests/transport/job.h"

#include <mailfab/mpi.h>

#include <pthread.h>
#include <stdlib.h>

static void start_mpi(void) {
  int level = 0;
  ck_assert_int_eq(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level), MPI_SUCCESS);
}

START_TEST(an_intercommunicator_is_refused) {
  int rank = 0;
  MPI_Comm both;
  ck_assert_int_eq(MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_SUCCESS);
  ck_assert_int_eq(MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &both), MPI_SUCCESS);
  assert_error(mfab_fabric_open_mpi(both, NULL, &job.fabric), MFAB_ERR_ARGUMENT, "intercommunicator");
  ck_assert_int_eq(MPI_Comm_free(&both), MPI_SUCCESS);
}
END_TEST

/* As under srun without PMIx, where each task would play the whole job alone. */
START_TEST(ranks_that_mpi_did_not_join_are_refused) {
  ck_assert_int_eq(setenv("OMPI_COMM_WORLD_SIZE", "3", 1), 0);
  assert_error(mfab_fabric_open(NULL, &job.fabric), MFAB_ERR_UNAVAILABLE, "started 3 ranks");
  ck_assert_int_eq(setenv("OMPI_COMM_WORLD_SIZE", "2", 1), 0);
}
END_TEST

static void *open_elsewhere(void *refused) {
  *(bool *)refused = mfab_fabric_open_mpi(MPI_COMM_WORLD, NULL, &job.fabric) == MFAB_ERR_STATE &&
                     strstr(mfab_last_error(), "MPI_THREAD_SERIALIZED");
  return NULL;
}

START_TEST(a_thread_that_may_not_call_mpi_is_refused) {
  pthread_t thread;
  bool refused = false;
  ck_assert(pthread_create(&thread, NULL, open_elsewhere, &refused) == 0 && pthread_join(thread, NULL) == 0);
  ck_assert(refused);
}
END_TEST

START_TEST(a_fabric_that_outlives_mpi_fails_and_closes) {
  job_open((mfab_fabric_options_t){0});
  job_barrier();
  job_progress_for(0.05);
  ck_assert_int_eq(MPI_Finalize(), MPI_SUCCESS);
  assert_error(mfab_progress(job.fabric), MFAB_ERR_STATE, "finalised");
  assert_error(job_try_close(), MFAB_ERR_STATE, "finalised");
  assert_error(mfab_fabric_open(NULL, &job.fabric), MFAB_ERR_STATE, "finalised");
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("MPI's rules");
  TCase *tests = tcase_create("rules");
  tcase_add_unchecked_fixture(tests, start_mpi, NULL);
  tcase_add_test(tests, an_intercommunicator_is_refused);
  tcase_add_test(tests, ranks_that_mpi_did_not_join_are_refused);
  tcase_add_test(tests, a_thread_that_may_not_call_mpi_is_refused);
  tcase_add_test(tests, a_fabric_that_outlives_mpi_fails_and_closes); /* the last */
  suite_add_tcase(suite, tests);
  return suite;
}
