/* What a fabric adds to its process: no socket that listens, and no file that others could open. */
#include "tests/transport/job.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { MOST_DESCRIPTORS = 1024 };

static int count_listeners(void) {
  int count = 0;
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
    int listens = 0;
    socklen_t bytes = sizeof listens;
    count += getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &bytes) == 0 && listens;
  }
  return count;
}

/* Counts the shared mappings whose file has a name, and so would outlive a kill, and those without. */
static void count_shared_mappings(int *named, int *nameless) {
  char line[1024];
  FILE *maps = fopen("/proc/self/maps", "r");
  ck_assert_ptr_nonnull(maps);
  *named = *nameless = 0;
  while (fgets(line, sizeof line, maps))
    if (strstr(line, " rw-s "))
      ++*(strstr(line, "(deleted)") ? nameless : named);
  ck_assert_int_eq(fclose(maps), 0);
}

static void open_and_use(mfab_link_kind_t transport) {
  job_open((mfab_fabric_options_t){.transport = transport});
  void *block = job_pool_block(4096);
  job_pass_on(block, 4096);
}

START_TEST(a_fabric_listens_on_no_socket) {
  int before = count_listeners();
  open_and_use(_i ? MFAB_LINK_MPI : MFAB_LINK_SHM);
  ck_assert_int_eq(count_listeners(), before);
  job_close();
}
END_TEST

START_TEST(shared_memory_is_private_and_has_no_name) {
  bool was_open[MOST_DESCRIPTORS];
  struct stat facts;
  int named[3];
  int nameless[3];
  int files = 0;
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
    was_open[descriptor] = fstat(descriptor, &facts) == 0;
  count_shared_mappings(&named[0], &nameless[0]);
  open_and_use(MFAB_LINK_SHM);
  count_shared_mappings(&named[1], &nameless[1]);
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
    if (was_open[descriptor] || fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
      continue;
    ck_assert_uint_eq(facts.st_mode & (S_IRWXG | S_IRWXO), 0);
    ck_assert_uint_eq(facts.st_nlink, 0);
    files++;
  }
  job_close();
  count_shared_mappings(&named[2], &nameless[2]);
  ck_assert_int_eq(files, 4); /* its windows, its rings of messages, its inbox and its pool */
  ck_assert_int_eq(nameless[1] - nameless[0], 8); /* and the peer's */
  ck_assert_int_eq(named[1], named[0]);
  ck_assert_int_eq(nameless[2], nameless[0]);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("privacy");
  TCase *tests = tcase_create("privacy");
  job_start_mpi();
  tcase_add_loop_test(tests, a_fabric_listens_on_no_socket, 0, 2);
  tcase_add_test(tests, shared_memory_is_private_and_has_no_name);
  suite_add_tcase(suite, tests);
  return suite;
}
