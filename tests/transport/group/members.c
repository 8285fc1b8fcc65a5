#include "tests/transport/group/members.h"
#include "local/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RANKS = 8 };

int member_rank;

void member_require(bool holds, const char *text, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "line %d: %s does not hold; the last error is: %s\n", line, text, mfab_last_error());
  _exit(EXIT_FAILURE);
}

const char *member_host(void) {
  static char host[32];
  int id = getpid();
  if (!*host)
    (void)snprintf(host, sizeof host, "127.%d.%d.%d", 1 + (id >> 16), id >> 8 & 255, id & 255);
  return host;
}

mfab_group_options_t members_by_name(int ranks) {
  static char name[64];
  static int jobs;
  (void)snprintf(name, sizeof name, "job %d/%d of a test", jobs++, getpid());
  return (mfab_group_options_t){.size = sizeof(mfab_group_options_t), .ranks = ranks, .name = name};
}

mfab_group_options_t members_by_peers(int ranks) {
  static char peers[MOST_RANKS * 32];
  *peers = '\0';
  for (int rank = 0; rank < ranks; rank++)
    (void)snprintf(peers + strlen(peers), sizeof peers - strlen(peers), "%s%s:%d", rank ? "," : "",
                   member_host(), FIRST_PORT + rank);
  return (mfab_group_options_t){
      .size = sizeof(mfab_group_options_t), .peers = peers, .secret = "open sesame"};
}

mfab_status_t member_open(mfab_group_options_t group, int rank, double timeout_s, mfab_fabric_t **fabric) {
  group.rank = member_rank = rank;
  mfab_fabric_options_t options = {.size = sizeof options,
                                   .timeout_s = timeout_s,
                                   .transport = group.peers ? MFAB_LINK_MPI : MFAB_LINK_AUTO,
                                   .mailbox_records = 64,
                                   .group = &group};
  return mfab_fabric_open(&options, fabric);
}

static int next_member(const mfab_fabric_t *fabric, int rank) {
  do
    rank = (rank + 1) % mfab_fabric_ranks(fabric);
  while (mfab_fabric_is_lost(fabric, rank));
  return rank;
}

bool members_exchange(mfab_fabric_t *fabric) {
  int32_t rank = mfab_fabric_rank(fabric);
  int32_t all[MOST_RANKS];
  uint32_t sent = 0;
  mfab_lease_t lease;
  mfab_item_t item = {.tensor = {&rank, {MFAB_DTYPE_INT, 32, 1}, 1, {1}, {1}}};
  if (mfab_fabric_try_send_tensors(fabric, next_member(fabric, rank), &item, 1, NULL, &sent, NULL) < 0 ||
      mfab_fabric_wait_focus(fabric) < 0 ||
      mfab_ftm_try_pop(mfab_fabric_focus(fabric), &lease, NULL) != MFAB_OK)
    return false;
  bool right = next_member(fabric, *(const int32_t *)lease.item.tensor.data) == rank;
  right &= mfab_ftm_release(mfab_fabric_focus(fabric), &lease, MFAB_NO_INSIGHT, NULL) == MFAB_OK &&
           mfab_fabric_flush(fabric, NULL) == MFAB_OK &&
           mfab_fabric_allgather(fabric, &rank, sizeof rank, all) == MFAB_OK;
  for (int peer = 0; right && peer < mfab_fabric_ranks(fabric); peer++)
    right = all[peer] == peer || mfab_fabric_is_lost(fabric, peer);
  return right;
}

mfab_status_t member_await_loss(mfab_fabric_t *fabric, int rank) {
  mfab_deadline_t deadline = mfab_deadline_after(PATIENCE_S);
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && !mfab_fabric_is_lost(fabric, rank))
    status = mfab_deadline_pause(&deadline) ? mfab_progress(fabric) : mfab_fail_wait(&deadline, "for a loss");
  return status < 0 ? status : MFAB_OK;
}

pid_t member_start(member_body_t *body, mfab_group_options_t group, int rank) {
  ck_assert_int_eq(fflush(NULL), 0);
  pid_t child = fork();
  if (child == 0) {
    alarm(2 * PATIENCE_S);
    body(group, rank);
    _exit(EXIT_SUCCESS);
  }
  ck_assert_int_gt(child, 0);
  return child;
}

void member_take_part(mfab_group_options_t group, int rank) {
  mfab_fabric_t *fabric = NULL;
  REQUIRE(member_open(group, rank, PATIENCE_S, &fabric) == MFAB_OK);
  REQUIRE(mfab_fabric_rank(fabric) == rank && members_exchange(fabric));
  REQUIRE(mfab_fabric_close(fabric) == MFAB_OK);
}

int member_end(pid_t child) {
  int status = 0;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
