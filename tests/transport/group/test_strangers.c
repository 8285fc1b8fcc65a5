/* What comes to a rank's listener from outside its job. The test's process is rank 0, and the stranger too.
 */
#include "local/clock.h"
#include "tests/transport/group/members.h"
#include "transport/group/zmq/carrier_state.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 1024, IDLERS = 200, HUGE_BYTES = 64 << 20 };

static mfab_group_options_t group;
static mfab_fabric_t *fabric;
static pid_t peer;

static void start_job(void) {
  group = members_by_peers(2);
  peer = member_start(member_take_part, group, 1);
  assert_ok(member_open(group, 0, PATIENCE_S, &fabric));
}

static void end_job(void) {
  ck_assert(members_exchange(fabric) && !mfab_fabric_is_lost(fabric, 1));
  assert_ok(mfab_fabric_close(fabric));
  ck_assert_int_eq(member_end(peer), 0);
}

static mfab_endpoint_t listener_of_rank_0(void) {
  mfab_address_t address = {.port = FIRST_PORT};
  mfab_endpoint_t endpoint;
  (void)snprintf(address.host, sizeof address.host, "%s", member_host());
  assert_ok(mfab_address_resolve(&address, &endpoint));
  return endpoint;
}

START_TEST(a_rank_listens_only_at_its_address) {
  mfab_endpoint_t given = listener_of_rank_0();
  int listeners = 0;
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
    struct sockaddr_storage own = {0};
    int listens = 0;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 ||
        !listens)
      continue;
    ck_assert_int_eq(getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own}), 0);
    ck_assert_int_eq(memcmp(&own, &given.socket, given.bytes), 0);
    listeners++;
  }
  ck_assert_int_eq(listeners, 1);
}
END_TEST

static int connect_plainly(void) {
  mfab_endpoint_t endpoint = listener_of_rank_0();
  int made = socket(AF_INET, SOCK_STREAM, 0);
  ck_assert_int_eq(connect(made, (struct sockaddr *)&endpoint.socket, endpoint.bytes), 0);
  return made;
}

START_TEST(connections_that_say_nothing_hold_nobody_up) {
  int idlers[IDLERS];
  for (int i = 0; i < IDLERS; i++)
    idlers[i] = connect_plainly();
  end_job();
  start_job();
  for (int i = 0; i < IDLERS; i++)
    ck_assert_int_eq(close(idlers[i]), 0);
}
END_TEST

/* Garbage follows the start of ZeroMQ's handshake, which is cut at every length. */
START_TEST(garbage_is_turned_away) {
  static const char start[74] = "\xff\0\0\0\0\0\0\0\0\x7f\3\0CURVE";
  uint64_t seed = 1;
  for (size_t kept = 0; kept <= sizeof start; kept++) {
    unsigned char bytes[4096];
    for (size_t i = 0; i < sizeof bytes; i++)
      bytes[i] = i < kept ? (unsigned char)start[i] : (unsigned char)test_random(&seed);
    int stranger = connect_plainly();
    ck_assert_int_eq(send(stranger, bytes, sizeof bytes, MSG_NOSIGNAL), sizeof bytes);
    (void)shutdown(stranger, SHUT_WR); /* fails if the rank has hung up already */
    while (read(stranger, bytes, sizeof bytes) > 0) {
    }
    ck_assert_int_eq(close(stranger), 0);
    assert_ok(mfab_progress(fabric));
  }
}
END_TEST

typedef enum visit {
  WITH_THE_KEYS,
  WITH_ANOTHER_SECRET,
  WITH_ONLY_THE_PUBLIC_KEY,
  TOO_LONG,
  MISSHAPEN
} visit_t;

static mfab_keys_t keys_for(visit_t visit) {
  mfab_keys_t keys;
  mfab_keys_t others;
  assert_ok(mfab_keys_derive(&(mfab_seed_t){0}, group.secret, &keys));
  assert_ok(mfab_keys_derive(&(mfab_seed_t){0}, "open barley", &others));
  if (visit == WITH_ONLY_THE_PUBLIC_KEY)
    keys.caller = others.caller;
  return visit == WITH_ANOTHER_SECRET ? others : keys;
}

/* The rank may have cut the visitor off before a send, which is then MFAB_EMPTY. */
static void greet(void *caller, const mfab_route_t *route, visit_t visit) {
  mfab_greeting_t greeting = {.incarnation = 7, .from = 1, .to = 0, .ranks = 2};
  void *huge = calloc(1, HUGE_BYTES);
  if (visit == TOO_LONG)
    ck_assert_int_ge(mfab_frame_send(caller, route, MFAB_FRAME_GREETING, huge, HUGE_BYTES), 0);
  for (uint8_t type = 0; visit == MISSHAPEN && type <= MFAB_FRAME_LAST_WORDS + 1; type++)
    ck_assert_int_ge(mfab_frame_send(caller, route, type, huge, sizeof greeting - 1), 0);
  if (visit == MISSHAPEN)
    greeting.from = INT32_MAX;
  if (visit != TOO_LONG)
    ck_assert_int_ge(mfab_frame_send(caller, route, MFAB_FRAME_GREETING, &greeting, sizeof greeting), 0);
  free(huge);
}

/* A holder of the secret hears why it is refused. Any other hears nothing, and is cut off. */
START_TEST(a_visitor_is_refused_or_cut_off) {
  mfab_endpoint_t goal = listener_of_rank_0();
  mfab_address_t address = {0};
  mfab_endpoint_t own;
  mfab_keys_t keys = keys_for(_i);
  mfab_sockets_t sockets;
  mfab_route_t route = {"visit", 5};
  int listener = -1;
  (void)snprintf(address.host, sizeof address.host, "@a visitor of %d", getpid());
  assert_ok(mfab_address_resolve(&address, &own));
  assert_ok(mfab_sockets_open(&sockets, &keys, &own, &listener, -1));
  assert_ok(mfab_sockets_call(&sockets, &goal, &route));
  greet(sockets.caller, &route, _i);
  mfab_frame_in_t answer = {0};
  mfab_deadline_t deadline = mfab_deadline_after(PATIENCE_S);
  bool answered = false;
  for (bool ended = false; !ended && !answered;) {
    ck_assert(mfab_deadline_pause(&deadline) && mfab_progress(fabric) >= 0);
    mfab_call_event_t event;
    ended = mfab_sockets_next_event(&sockets, &goal, 1, &event) == MFAB_OK && !event.connected;
    answered = mfab_frame_receive(sockets.caller, &answer) == MFAB_OK;
  }
  ck_assert_int_eq(answer.type, _i == WITH_THE_KEYS || _i == MISSHAPEN ? MFAB_FRAME_REFUSAL : 0);
  if (answered)
    mfab_frame_release(&answer);
  assert_ok(mfab_sockets_close(&sockets, 0));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("strangers");
  TCase *tests = tcase_create("strangers");
  tcase_add_checked_fixture(tests, start_job, end_job);
  tcase_add_test(tests, a_rank_listens_only_at_its_address);
  tcase_add_test(tests, connections_that_say_nothing_hold_nobody_up);
  tcase_add_test(tests, garbage_is_turned_away);
  tcase_add_loop_test(tests, a_visitor_is_refused_or_cut_off, 0, MISSHAPEN + 1);
  suite_add_tcase(suite, tests);
  return suite;
}
