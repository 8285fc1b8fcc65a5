/* Runs the conformance suite over each wiring that the backend and the number of ranks allow. With
 * MAILFAB_SIMULATED_GPUS set, the CPU backend runs the wirings of GPUs. */
#include "tests/transport/conformance.h"
#include "tests/transport/simulated_gpus.h"

#include <stdlib.h>

typedef struct wiring {
  const char *names[2];
  mfab_backend_t backend; /* MFAB_BACKEND_AUTO for both */
  int ranks;
  mfab_link_kind_t transport;
  bool copies;
} wiring_t;

/* Four ranks pose as two hosts. */
static const wiring_t wirings[] = {
    {{"self", "self.tight"}, MFAB_BACKEND_AUTO, 1, MFAB_LINK_AUTO, false},
    {{"shm", "shm.tight"}, MFAB_BACKEND_CPU, 2, MFAB_LINK_SHM, false},
    {{"shm.copy", "shm.copy.tight"}, MFAB_BACKEND_CPU, 2, MFAB_LINK_SHM, true},
    {{"p2p", "p2p.tight"}, MFAB_BACKEND_CUDA, 2, MFAB_LINK_P2P, false},
    {{"p2p.copy", "p2p.copy.tight"}, MFAB_BACKEND_CUDA, 2, MFAB_LINK_P2P, true},
    {{"nccl", "nccl.tight"}, MFAB_BACKEND_CUDA, 2, MFAB_LINK_NCCL, false},
    {{"mpi", "mpi.tight"}, MFAB_BACKEND_AUTO, 2, MFAB_LINK_MPI, false},
    {{"mixed", "mixed.tight"}, MFAB_BACKEND_AUTO, 4, MFAB_LINK_AUTO, false},
};
enum { WIRINGS = sizeof wirings / sizeof *wirings };

mfab_fabric_options_t conformance_options;
mfab_subscription_t *conformance_inbox;

static mfab_backend_t wired_backend(void) {
  return simulated_machine == MACHINE_NONE ? test_backend : MFAB_BACKEND_CUDA;
}

/* Each case starts with this test, because a fixture takes no argument. */
START_TEST(the_fabric_opens_with_the_expected_links) {
  bool tight = _i % 2;
  bool on_gpu = wired_backend() == MFAB_BACKEND_CUDA;
  const wiring_t *wiring = &wirings[_i / 2];
  conformance_options = (mfab_fabric_options_t){.transport = wiring->transport,
                                                .copy_tensors = wiring->copies,
                                                .record_bytes = tight ? 256 : 128,
                                                .mailbox_records = tight ? 2 : 100,
                                                .lane_bytes = tight ? 512 : 8192,
                                                .staging_bytes = tight ? 256 : 512 << 10,
                                                .focus_capacity = tight ? 2 : 16};
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", mfab_launcher_rank() < 2 ? "left" : "right", 1), 0);
  job_open(conformance_options);
  for (int peer = 0; peer < job.ranks; peer++) {
    mfab_link_kind_t near = on_gpu ? MFAB_LINK_P2P : MFAB_LINK_SHM;
    mfab_link_kind_t far = on_gpu ? MFAB_LINK_NCCL : MFAB_LINK_MPI;
    mfab_link_kind_t chosen = peer / 2 == job.rank / 2 ? near : far;
    chosen = job_link_kind(wiring->transport ? wiring->transport : chosen);
    ck_assert_int_eq(job_link(job.rank, peer).kind, peer == job.rank ? MFAB_LINK_SELF : chosen);
  }
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &conformance_inbox,
                               job.stream));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("conformance");
  simulated_machine = getenv("MAILFAB_SIMULATED_GPUS") ? MACHINE_PEERS : MACHINE_NONE;
  if (simulated_machine != MACHINE_NONE)
    simulated_require_nccl();
  for (int i = 0; i < WIRINGS; i++) {
    if (wirings[i].ranks != job_ranks() || (wirings[i].backend && wirings[i].backend != wired_backend()))
      continue;
    TCase *cases[2];
    for (int tight = 0; tight < 2; tight++) {
      cases[tight] = tcase_create(wirings[i].names[tight]);
      tcase_set_tags(cases[tight], wirings[i].names[tight]);
      tcase_add_loop_test(cases[tight], the_fabric_opens_with_the_expected_links, 2 * i + tight,
                          2 * i + tight + 1);
      suite_add_tcase(suite, cases[tight]);
    }
    add_record_tests(cases[0], cases[1]);
    add_tensor_tests(cases[0], cases[1]);
  }
  return suite;
}
