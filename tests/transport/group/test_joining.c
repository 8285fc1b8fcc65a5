/* Ranks that meet by a name, a list of peers or an allgather; and how they part. */
#include "fabric/fabric_state.h"
#include "tests/transport/group/members.h"
#include "transport/group/zmq/carrier_state.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, MOST_DESCRIPTORS = 1024 };
#define SHORT_S 0.3

/* An allgather in memory that the children share. */
typedef struct board {
  pthread_barrier_t barrier;
  unsigned char bytes[RANKS * 4096];
} board_t;

static mfab_status_t gather_on_board(void *context, const void *mine, size_t bytes, void *all) {
  board_t *board = context;
  memcpy(board->bytes + (size_t)member_rank * bytes, mine, bytes);
  pthread_barrier_wait(&board->barrier);
  memcpy(all, board->bytes, RANKS * bytes);
  pthread_barrier_wait(&board->barrier);
  return MFAB_OK;
}

static mfab_group_options_t members_by_allgather(int ranks) {
  pthread_barrierattr_t shared;
  board_t *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ck_assert(board != MAP_FAILED && pthread_barrierattr_init(&shared) == 0 &&
            pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) == 0 &&
            pthread_barrier_init(&board->barrier, &shared, (unsigned)ranks) == 0);
  return (mfab_group_options_t){
      .size = sizeof(mfab_group_options_t), .ranks = ranks, .allgather = gather_on_board, .context = board};
}

static mfab_group_options_t (*const ways[])(int ranks) = {members_by_name, members_by_peers,
                                                          members_by_allgather};

static int count_descriptors(void) {
  int count = 0;
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
    count += dup2(descriptor, descriptor) == descriptor;
  return count;
}

static void take_part_often(mfab_group_options_t group, int rank) {
  member_take_part(group, rank);
  int descriptors = count_descriptors();
  for (int turn = 0; turn < 5; turn++)
    member_take_part(group, rank);
  REQUIRE(count_descriptors() == descriptors);
}

START_TEST(ranks_meet_again_and_again_at_the_same_place) {
  mfab_group_options_t group = ways[_i](RANKS);
  pid_t children[RANKS];
  for (int rank = 0; rank < RANKS; rank++)
    children[rank] = member_start(take_part_often, group, rank);
  for (int rank = 0; rank < RANKS; rank++)
    ck_assert_int_eq(member_end(children[rank]), 0);
}
END_TEST

static void give_up(mfab_group_options_t group, int rank) {
  REQUIRE(member_open(group, rank, SHORT_S, &(mfab_fabric_t *){NULL}) == MFAB_ERR_TIMEOUT);
  REQUIRE(strstr(mfab_last_error(), "rank 2"));
}

START_TEST(a_rank_may_start_again_while_the_others_wait) {
  mfab_group_options_t group = ways[_i](RANKS);
  pid_t first = member_start(member_take_part, group, 0);
  ck_assert_int_eq(member_end(member_start(give_up, group, 1)), 0);
  pid_t second = member_start(member_take_part, group, 1);
  ck_assert_int_eq(member_end(member_start(member_take_part, group, 2)), 0);
  ck_assert_int_eq(member_end(first), 0);
  ck_assert_int_eq(member_end(second), 0);
}
END_TEST

START_TEST(the_missing_are_named_at_the_deadline) {
  assert_error(member_open(members_by_name(3), 1, SHORT_S, &(mfab_fabric_t *){NULL}), MFAB_ERR_TIMEOUT,
               "waiting for rank 0 (no answer), rank 2 (no answer) to join");
  assert_error(member_open(members_by_peers(2), 0, SHORT_S, &(mfab_fabric_t *){NULL}), MFAB_ERR_TIMEOUT,
               ":17001 (no answer) to join");
}
END_TEST

static void take_part_twice(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK);
  REQUIRE(members_exchange(fabric) && members_exchange(fabric) && mfab_fabric_close(fabric) == MFAB_OK);
}

static const char *expected_refusal;

/* A refusal shows only at the deadline, and a slow machine may need a later one. */
static void be_refused(mfab_group_options_t group, int rank) {
  for (int doublings = 0;; doublings++) {
    REQUIRE(member_open(group, rank, SHORT_S * (1 << doublings), &(mfab_fabric_t *){NULL}) < 0);
    if (strstr(mfab_last_error(), expected_refusal))
      return;
    REQUIRE(doublings < 6);
  }
}

static void expect_refusal(mfab_fabric_t *running, mfab_group_options_t group, int rank, const char *text) {
  int status = -1;
  expected_refusal = text;
  for (pid_t child = member_start(be_refused, group, rank); waitpid(child, &status, WNOHANG) == 0;
       usleep(1000))
    assert_ok(mfab_progress(running));
  ck_assert_int_eq(status, 0);
}

static mfab_group_options_t with_list(mfab_group_options_t group, int first_port, int second_port) {
  static char list[96];
  (void)snprintf(list, sizeof list, "%s:%d,%s:%d", member_host(), first_port, member_host(), second_port);
  group.peers = list;
  return group;
}

START_TEST(a_doubled_rank_is_named_and_the_job_goes_on) {
  mfab_group_options_t group = ways[_i](2);
  mfab_fabric_t *fabric = NULL;
  pid_t peer = member_start(take_part_twice, group, 1);
  assert_ok(member_open(group, 0, PATIENCE_S, &fabric));
  ck_assert(members_exchange(fabric));
  expect_refusal(fabric, group, 1, "rank 1 is doubled");
  if (group.peers) {
    expect_refusal(fabric, with_list(group, FIRST_PORT, FIRST_PORT + 5), 1, "it has a rank 1 already");
    expect_refusal(fabric, with_list(group, FIRST_PORT + 5, FIRST_PORT), 0, "the lists of peers differ");
    group.secret = "open barley";
    expect_refusal(fabric, with_list(group, FIRST_PORT, FIRST_PORT + 5), 1, "it may have another secret");
  } else {
    group.ranks = 3;
    expect_refusal(fabric, group, 2, "it has 2 ranks, and this rank 3");
  }
  ck_assert(members_exchange(fabric));
  assert_ok(mfab_fabric_close(fabric));
  ck_assert_int_eq(member_end(peer), 0);
}
END_TEST

static mfab_status_t refuse_to_gather(void *context, const void *mine, size_t bytes, void *all) {
  (void)context;
  (void)mine;
  (void)bytes;
  (void)all;
  return mfab_fail(MFAB_ERR_TIMEOUT, "nobody came");
}

static const struct {
  mfab_group_options_t group;
  const char *error;
} mistakes[] = {{{.ranks = 2}, "one of a name, a list of peers and an allgather"},
                {{.ranks = 2, .name = "a", .peers = "a:1,b:1"}, "one of a name"},
                {{.ranks = 2, .name = ""}, "name is empty"},
                {{.name = "a"}, "the group has 0 ranks"},
                {{.ranks = 2049, .name = "a"}, "it takes 1 to 2048"},
                {{.rank = 2, .ranks = 2, .name = "a"}, "the group has ranks 0 to 1"},
                {{.rank = -1, .peers = "a:1,b:1"}, "this is rank -1"},
                {{.ranks = 3, .peers = "a:1,b:1"}, "its list of peers 2"},
                {{.peers = "a:1,b:1"}, "needs a secret"},
                {{.peers = "192.0.2.1:1,127.0.0.1:1", .secret = "s"}, "no address of this host"},
                {{.ranks = 2, .allgather = refuse_to_gather}, "nobody came"}};

START_TEST(a_mistake_in_the_options_is_named) {
  mfab_group_options_t group = mistakes[_i].group;
  group.size = sizeof group;
  ck_assert_int_lt(member_open(group, group.rank, PATIENCE_S, &(mfab_fabric_t *){NULL}), 0);
  ck_assert_msg(strstr(mfab_last_error(), mistakes[_i].error), "%s", mfab_last_error());
}
END_TEST

static int held_until_the_end[2];

/* The child of its fork lives on, as a DataLoader's worker does. */
static void fork_and_die(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  if (fork() == 0)
    _exit(close(held_until_the_end[1]) != 0 || read(held_until_the_end[0], &(char){0}, 1) != 0);
  REQUIRE(raise(SIGKILL) == 0);
}

static void outlive_rank_2(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  REQUIRE(member_await_loss(fabric, 2) == MFAB_OK && mfab_fabric_agree(fabric, MFAB_OK) == MFAB_OK);
  REQUIRE(members_exchange(fabric) && mfab_fabric_close(fabric) == MFAB_OK);
}

START_TEST(a_death_shows_though_a_child_of_the_dead_lives) {
  mfab_group_options_t group = ways[_i](RANKS);
  ck_assert_int_eq(pipe(held_until_the_end), 0);
  pid_t children[] = {member_start(outlive_rank_2, group, 0), member_start(outlive_rank_2, group, 1),
                      member_start(fork_and_die, group, 2)};
  for (int rank = 0; rank < RANKS; rank++)
    ck_assert_int_eq(member_end(children[rank]), rank == 2 ? -SIGKILL : 0);
  ck_assert(close(held_until_the_end[0]) == 0 && close(held_until_the_end[1]) == 0);
}
END_TEST

static void abort_and_exit(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  REQUIRE(read(held_until_the_end[0], &(char){0}, 1) == 1);
  mfab_fabric_abort(fabric, mfab_fail(MFAB_ERR_STATE, "the model is broken"));
}

START_TEST(an_abort_is_not_taken_for_a_death) {
  mfab_group_options_t group = ways[_i](2);
  mfab_fabric_t *fabric = NULL;
  ck_assert_int_eq(pipe(held_until_the_end), 0);
  pid_t peer = member_start(abort_and_exit, group, 1);
  assert_ok(member_open(group, 0, PATIENCE_S, &fabric));
  ck_assert(members_exchange(fabric) && write(held_until_the_end[1], "", 1) == 1);
  ck_assert_int_eq(member_end(peer), 0);
  assert_error(member_await_loss(fabric, 1), MFAB_ERR_PEER, "rank 1 failed: the model is broken");
  assert_status(mfab_fabric_close(fabric), MFAB_ERR_PEER);
  ck_assert(close(held_until_the_end[0]) == 0 && close(held_until_the_end[1]) == 0);
}
END_TEST

static void open_and_stop(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  REQUIRE(read(held_until_the_end[0], &(char){0}, 1) == 1 && raise(SIGSTOP) == 0);
  REQUIRE(member_await_loss(fabric, 0) == MFAB_ERR_PEER &&
          strstr(mfab_last_error(), "rank 0 failed: no more"));
}

START_TEST(an_abort_passes_more_than_the_connection_holds) {
  enum { BYTES = 32 << 20 };
  mfab_group_options_t group = members_by_peers(2);
  mfab_fabric_t *fabric = NULL;
  ck_assert_int_eq(pipe(held_until_the_end), 0);
  pid_t peer = member_start(open_and_stop, group, 1);
  assert_ok(member_open(group, 0, PATIENCE_S, &fabric));
  ck_assert(members_exchange(fabric) && write(held_until_the_end[1], "", 1) == 1);
  ck_assert_int_eq(waitpid(peer, NULL, WUNTRACED), peer);
  void *filler = calloc(1, BYTES);
  mfab_fabric_lock(fabric);
  assert_ok(mfab_fabric_unlock(fabric, mfab_group_send(fabric->group, 1, MFAB_MESSAGE_PONG, filler, BYTES)));
  free(filler);
  mfab_fabric_abort(fabric, mfab_fail(MFAB_ERR_STATE, "no more"));
  assert_status(mfab_fabric_close(fabric), MFAB_ERR_STATE);
  ck_assert_int_eq(kill(peer, SIGCONT), 0);
  ck_assert_int_eq(member_end(peer), 0);
  ck_assert(close(held_until_the_end[0]) == 0 && close(held_until_the_end[1]) == 0);
}
END_TEST

static void cut_call_to(int rank) {
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
    struct sockaddr_in far = {0};
    if (getpeername(descriptor, (struct sockaddr *)&far, &(socklen_t){sizeof far}) == 0 &&
        far.sin_family == AF_INET && ntohs(far.sin_port) == FIRST_PORT + rank)
      REQUIRE(shutdown(descriptor, SHUT_RDWR) == 0);
  }
}

static void lose_one_connection(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  if (rank == 2) {
    REQUIRE(write(held_until_the_end[1], "", 1) == 1);
    REQUIRE(member_await_loss(fabric, 0) == MFAB_ERR_PEER &&
            strstr(mfab_last_error(), "takes this rank for dead"));
    return;
  }
  if (rank == 0) {
    REQUIRE(read(held_until_the_end[0], &(char){0}, 1) == 1);
    cut_call_to(2);
  }
  REQUIRE(member_await_loss(fabric, 2) == MFAB_OK && mfab_fabric_agree(fabric, MFAB_OK) == MFAB_OK);
  REQUIRE(members_exchange(fabric) && mfab_fabric_close(fabric) == MFAB_OK);
}

START_TEST(a_rank_that_lives_but_is_taken_for_dead_stops_and_the_others_go_on) {
  mfab_group_options_t group = members_by_peers(RANKS);
  pid_t children[RANKS];
  ck_assert_int_eq(pipe(held_until_the_end), 0);
  for (int rank = 0; rank < RANKS; rank++)
    children[rank] = member_start(lose_one_connection, group, rank);
  for (int rank = 0; rank < RANKS; rank++)
    ck_assert_int_eq(member_end(children[rank]), 0);
  ck_assert(close(held_until_the_end[0]) == 0 && close(held_until_the_end[1]) == 0);
}
END_TEST

static void open_and_idle(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK && members_exchange(fabric));
  REQUIRE(member_await_loss(fabric, 1) == MFAB_OK);
}

/* A listener that takes no connection leaves a probe without an answer, as a slow network does. */
static int listen_in_silence(const mfab_endpoint_t *endpoint) {
  int listener = socket(endpoint->socket.ss_family, SOCK_STREAM, 0);
  ck_assert(listener >= 0 && setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            bind(listener, (const struct sockaddr *)&endpoint->socket, endpoint->bytes) == 0 &&
            listen(listener, SOMAXCONN) == 0);
  return listener;
}

static void take_step(mfab_fabric_t *fabric, mfab_deadline_t *deadline) {
  ck_assert(mfab_deadline_pause(deadline));
  assert_ok(mfab_progress(fabric));
}

/* Rank 0 wins a tie, so rank 1 goes on only with proof of its death. The carrier's times are set back in
 * place of a sleep, which needs a fabric without a progress thread. */
START_TEST(a_rank_that_was_away_still_has_time_to_prove_a_death) {
  const uint64_t away_ns = PATIENCE_S * 1000000000ULL;
  mfab_group_options_t group = members_by_peers(2);
  mfab_fabric_t *fabric = NULL;
  pid_t peer = member_start(open_and_idle, group, 0);
  ck_assert_int_eq(setenv("MAILFAB_PROGRESS", "manual", 1), 0);
  assert_ok(member_open(group, 1, PATIENCE_S, &fabric));
  ck_assert(unsetenv("MAILFAB_PROGRESS") == 0 && members_exchange(fabric));
  mfab_zmq_carrier_t *zmq = fabric->group->zmq;
  mfab_deadline_t deadline = mfab_deadline_after(PATIENCE_S);
  while (zmq->peers[0].probe.lifeline != MFAB_LIFELINE_OPEN)
    take_step(fabric, &deadline);

  ck_assert(kill(peer, SIGKILL) == 0 && member_end(peer) == -SIGKILL);
  int listener = listen_in_silence(&zmq->endpoints[0]);
  while (zmq->ended_ns == 0)
    take_step(fabric, &deadline);
  zmq->ended_ns -= away_ns;
  zmq->tended_ns -= away_ns;
  take_step(fabric, &deadline);
  ck_assert(!mfab_fabric_is_lost(fabric, 0));

  ck_assert_int_eq(close(listener), 0);
  assert_ok(member_await_loss(fabric, 0));
  assert_ok(mfab_fabric_close(fabric));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("joining");
  TCase *tests = tcase_create("joining");
  tcase_add_loop_test(tests, ranks_meet_again_and_again_at_the_same_place, 0, 3);
  tcase_add_loop_test(tests, a_rank_may_start_again_while_the_others_wait, 0, 2);
  tcase_add_test(tests, the_missing_are_named_at_the_deadline);
  tcase_add_loop_test(tests, a_doubled_rank_is_named_and_the_job_goes_on, 0, 2);
  tcase_add_loop_test(tests, a_mistake_in_the_options_is_named, 0, sizeof mistakes / sizeof *mistakes);
  tcase_add_loop_test(tests, a_death_shows_though_a_child_of_the_dead_lives, 0, 3);
  tcase_add_loop_test(tests, an_abort_is_not_taken_for_a_death, 0, 2);
  tcase_add_test(tests, an_abort_passes_more_than_the_connection_holds);
  tcase_add_test(tests, a_rank_that_lives_but_is_taken_for_dead_stops_and_the_others_go_on);
  tcase_add_test(tests, a_rank_that_was_away_still_has_time_to_prove_a_death);
  suite_add_tcase(suite, tests);
  return suite;
}
