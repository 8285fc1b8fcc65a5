/* Rank 1 says of buffers, exports and its backlog what no sound rank would. Rank 0 must stop with an error
 * that names it. And a socket for descriptors takes them from its peer only. */
#include "fabric/fabric_state.h"
#include "tests/transport/job.h"
#include "tests/transport/simulated_gpus.h"
#include "transport/tensors/wire.h"

#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { STAGING_BYTES = 4096, PAGE = 4096 };

typedef struct words {
  mfab_message_kind_t kind;
  size_t bytes;
  union {
    mfab_wire_buffer_request_t request;
    mfab_wire_buffer_grant_t grant;
    struct {
      mfab_wire_export_t head;
      mfab_chunk_share_t chunk;
    } export;
    mfab_wire_import_t import;
  } body;
} words_t;

/* clang-format off */
#define REQUEST(...) {MFAB_MESSAGE_BUFFER_REQUEST, sizeof(mfab_wire_buffer_request_t), {.request = {__VA_ARGS__}}}
#define GRANT(...) {MFAB_MESSAGE_BUFFER_GRANT, sizeof(mfab_wire_buffer_grant_t), {.grant = {__VA_ARGS__}}}
#define EXPORT(...) {MFAB_MESSAGE_EXPORT, sizeof(mfab_wire_export_t), {.export = {.head = {__VA_ARGS__}}}}
#define IMPORT(...) {MFAB_MESSAGE_IMPORT, sizeof(mfab_wire_import_t), {.import = {__VA_ARGS__}}}
/* A chunk of an export of two pages, whose descriptor never comes. */
#define CHUNK(at, length) {MFAB_MESSAGE_EXPORT, sizeof(mfab_wire_export_t) + sizeof(mfab_chunk_share_t), \
  {.export = {{MFAB_EXPORT_CHUNKS, 0, 1, 2 * PAGE, .offset = (at)}, {.bytes = (length)}}}}
/* clang-format on */
#define ASK REQUEST(MFAB_BUFFER_ASK, 1, {0, PAGE})

static const struct {
  const char *complaint;
  mfab_link_kind_t link;
  words_t words[2]; /* the last one that has a kind is the forgery */
} forgeries[] = {
    {"out of turn", MFAB_LINK_P2P, {REQUEST(MFAB_BUFFER_ASK, 2, {0, PAGE})}},
    {"out of turn", MFAB_LINK_P2P, {ASK, ASK}},
    {"does not hold", MFAB_LINK_P2P, {REQUEST(MFAB_BUFFER_GIVE_BACK, 1, {0, 0})}},
    {"out of range", MFAB_LINK_P2P, {REQUEST(.word = MFAB_BUFFER_GIVE_BACK + 1)}},
    {"a piece is", MFAB_LINK_P2P, {ASK, REQUEST(MFAB_BUFFER_PIECE, 1, {0, 256})}},
    {"a piece is", MFAB_LINK_MPI, {ASK, REQUEST(MFAB_BUFFER_PIECE, 1, {PAGE - 1, 2})}},
    {"a piece is", MFAB_LINK_MPI, {ASK, REQUEST(MFAB_BUFFER_PIECE, 1, {0, STAGING_BYTES})}},
    {"not asked for", MFAB_LINK_P2P, {GRANT(.word = MFAB_BUFFER_GRANTED)}},
    {"out of range", MFAB_LINK_MPI, {GRANT(.word = MFAB_BUFFER_RECEIPT, .pieces = 1)}},
    {"has a body", MFAB_LINK_P2P, {{.kind = MFAB_MESSAGE_BACKLOG_QUERY, .bytes = 8}}},
    {"not asked for",
     MFAB_LINK_P2P,
     {{.kind = MFAB_MESSAGE_BACKLOG_REPORT, .bytes = sizeof(mfab_wire_backlog_t)}}},
    {"out of range", MFAB_LINK_P2P, {EXPORT(.slot = MFAB_MOST_EXPORTS, .generation = 1, .bytes = PAGE)}},
    {"out of range", MFAB_LINK_P2P, {EXPORT(.word = MFAB_EXPORT_CHUNKS, .generation = 1, .bytes = PAGE)}},
    {"out of range", MFAB_LINK_MPI, {CHUNK(0, PAGE)}},
    {"not its allocation", MFAB_LINK_P2P, {EXPORT(.generation = 1, .bytes = PAGE)}},
    {"do not fit together", MFAB_LINK_P2P, {CHUNK(PAGE, PAGE)}},
    {"do not fit together", MFAB_LINK_P2P, {CHUNK(0, PAGE), CHUNK(0, PAGE)}},
    {"do not fit together", MFAB_LINK_P2P, {CHUNK(0, PAGE), CHUNK(PAGE, UINT64_MAX)}},
    {"not offered", MFAB_LINK_P2P, {IMPORT(.done = 1)}},
    {"not asked for", MFAB_LINK_P2P, {IMPORT(.slot = MFAB_SOCKET_SLOT)}},
    {"out of range", MFAB_LINK_P2P, {IMPORT(.slot = MFAB_SOCKET_SLOT + 1)}},
};

/* Rank 1 never hears rank 0's answer to the first of two words. */
static void forge(const words_t *words) {
  mfab_group_t *group = job.fabric->group;
  mfab_group_listen(group, MFAB_MESSAGE_BUFFER_GRANT, NULL, NULL);
  for (size_t i = 0; i < 2 && words[i].kind != 0; i++)
    assert_ok(mfab_group_send(group, 0, words[i].kind, &words[i].body, words[i].bytes));
}

START_TEST(a_forged_word_is_an_error_that_names_its_sender) {
  job_open((mfab_fabric_options_t){.transport = forgeries[_i].link, .staging_bytes = STAGING_BYTES});
  /* Rank 0 may hear the forgery within a barrier of the fabric's own. */
  ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
  if (job.rank == 1)
    forge(forgeries[_i].words);
  job_await_failure(30);
  assert_error(mfab_progress(job.fabric), MFAB_ERR_PEER, "rank 1 s");
  assert_error(job_try_close(), MFAB_ERR_PEER, forgeries[_i].complaint);
}
END_TEST

START_TEST(a_socket_takes_descriptors_from_its_peer_only) {
  enum { OURS, PEERS, STRANGERS, SOCKETS };
  int sockets[SOCKETS];
  mfab_socket_name_t names[SOCKETS];
  int ends[2];
  int came[2];
  char byte = 0;
  ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
  for (int i = 0; i < SOCKETS; i++)
    assert_ok(mfab_descriptor_socket_open(&sockets[i], &names[i]));
  assert_ok(mfab_descriptor_socket_connect(sockets[STRANGERS], &names[OURS]));
  assert_ok(mfab_descriptors_send(sockets[STRANGERS], &ends[0], 1));
  assert_ok(mfab_descriptor_socket_connect(sockets[OURS], &names[PEERS]));
  assert_ok(mfab_descriptor_socket_connect(sockets[PEERS], &names[OURS]));
  assert_status(mfab_descriptors_send(sockets[STRANGERS], &ends[0], 1), MFAB_ERR_SYSTEM);
  assert_status(mfab_descriptors_receive(sockets[OURS], came, 1), MFAB_ERR_SYSTEM);

  for (int i = 0; i < 2; i++)
    assert_ok(mfab_descriptors_send(sockets[PEERS], &ends[1], 1));
  assert_error(mfab_descriptors_receive(sockets[OURS], came, 2), MFAB_ERR_SYSTEM, "1 descriptors came of 2");
  assert_ok(mfab_descriptors_receive(sockets[OURS], came, 1));
  ck_assert_int_eq(write(came[0], "x", 1), 1);
  mfab_descriptors_close((int[]){came[0], ends[1]}, 2);
  ck_assert(read(ends[0], &byte, 1) == 1 && byte == 'x');
  ck_assert_msg(read(ends[0], &byte, 1) == 0, "a copy of the pipe's other end is still open");
  mfab_descriptors_close(ends, 1);
  mfab_descriptors_close(sockets, SOCKETS);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("tensor words");
  TCase *tests = tcase_create("tensor words");
  simulated_machine = MACHINE_PEERS;
  /* Forgeries go past the fabric's lock. */
  if (setenv("MAILFAB_PROGRESS", "manual", 1) != 0)
    exit(EXIT_FAILURE);
  job_start_mpi();
  tcase_add_loop_test(tests, a_forged_word_is_an_error_that_names_its_sender, 0,
                      sizeof forgeries / sizeof *forgeries);
  tcase_add_test(tests, a_socket_takes_descriptors_from_its_peer_only);
  suite_add_tcase(suite, tests);
  return suite;
}
