"""mailfab check tries every link, finds what is wrong, and says what to change. No speed is asserted."""

import json
import subprocess

from support import BACKEND, BUILD, MAILFAB, RANKS, Case, mailfab, main

NEAR = {"cpu": "shm", "cuda": "p2p"}[BACKEND]
PACKED = {"records", "broadcasts", "copied tensors"} | (
    {"records by kernels", "broadcasts by kernels"} if BACKEND == "cuda" else set()
)
TRAFFIC = {
    "self": {"records", "lent tensors"},
    "mpi": PACKED,
    "nccl": PACKED,
    "shm": PACKED | {"lent tensors"},
    "p2p": PACKED | {"lent tensors", "kernel lanes"},
}


class Check(Case):
    def check(self, *words, ranks, status=0, env=None):
        done = mailfab("check", "--backend", BACKEND, "--json", self.summary, *words, ranks=ranks, env=env)
        self.assertEqual(done.returncode, status, done.stderr)
        return done, json.loads(self.summary.read_text())

    def expect_sound(self, report, ranks, kind):
        self.assertEqual(
            [(link["from"], link["to"], link["kind"]) for link in report["links"]],
            [(a, b, "self" if a == b else kind) for a in range(ranks) for b in range(ranks)],
        )
        for link in report["links"]:
            self.assertEqual(set(link["traffic"]) - {"round"}, TRAFFIC[link["kind"]] | {"tiles by kernels"})
            self.assertFalse(any(each["wrong"] for each in link["traffic"].values()))
            self.assertGreater(link["latency_us"], 0)
            self.assertEqual(link["lent_gb_per_s"] is not None, "lent tensors" in link["traffic"])
            self.assertEqual(link["copied_gb_per_s"] is not None, "copied tensors" in link["traffic"])
        self.assertEqual(
            ranks > 1,
            any("round" in link["traffic"] for link in report["links"] if link["from"] != link["to"]),
        )

    def test_every_link_carries_all_that_it_can(self):
        kinds = [(1, NEAR), (3, NEAR), (3, "mpi")] + ([(3, "nccl")] if BACKEND == "cuda" else [])
        for ranks, kind in kinds:
            with self.subTest(ranks=ranks, kind=kind):
                done, report = self.check("--transport", kind, ranks=ranks)
                self.expect_sound(report, ranks, kind)
                self.assertIn("Latency of a record", done.stdout)
                self.assertNotIn("WRONG", done.stdout)

    def test_a_large_job_is_summed_up(self):
        done = mailfab("check", "--backend", "cpu", ranks=18)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("shm links by shared memory: 306 one-way, expected rate unknown", done.stdout)
        self.assertRegex(done.stdout, "copied tensors +right on 306 links")
        self.assertLess(len(done.stdout.splitlines()), 40)

    def bad_wire(self, fault):
        return [
            "env",
            f"LD_PRELOAD={BUILD}/lib/bad_wire.so",
            f"BAD_WIRE={fault}",
            "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0",
        ]

    def run_ranks(self, ranks, prefix, *words):
        command = [RANKS, str(ranks), *prefix, MAILFAB, "check", "--backend", BACKEND, *words]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=200)

    def test_one_flipped_bit_fails_the_check_and_names_its_link(self):
        for fault, kinds in ("small", {"records", "broadcasts"}), ("large", {"copied tensors"}):
            with self.subTest(fault):
                done = self.run_ranks(3, self.bad_wire(fault), "--transport", "mpi", "--json", self.summary)
                self.assertEqual(done.returncode, 1, done.stderr)
                self.assertIn("the link from rank 1 to rank 0 delivered wrong data", done.stderr)
                self.assertIn("from rank 1 to rank 0 by mpi", done.stdout)
                wrong = {
                    (link["from"], link["to"], kind)
                    for link in json.loads(self.summary.read_text())["links"]
                    for kind, counts in link["traffic"].items()
                    if counts["wrong"] and "kernels" not in kind
                }
                self.assertEqual(wrong, {(1, 0, kind) for kind in kinds})

    def test_a_dead_link_is_named(self):
        done = self.run_ranks(2, self.bad_wire("cut"), "--transport", "mpi", "--timeout", "4")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "the mpi link between ranks [01] and [01] is dead")

    def test_it_says_what_to_change(self):
        apart = ["sh", "-c", 'MAILFAB_HOST_ID=$OMPI_COMM_WORLD_RANK exec "$@"', "-"]
        for prefix, advice in (
            (apart, "ranks 0 and 1: .* give them one MAILFAB_HOST_ID"),
            (["env", "MAILFAB_COPY_TENSORS=1"], "unset MAILFAB_COPY_TENSORS"),
            (["env", "MAILFAB_PROGRESS=manual"], "unset MAILFAB_PROGRESS"),
            ([*self.bad_wire("serial"), "MAILFAB_TRANSPORT=mpi"], "MPI_THREAD_MULTIPLE"),
        ):
            with self.subTest(advice):
                done = self.run_ranks(2, prefix)
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertRegex(done.stdout, advice)

    def test_bad_words_are_refused_on_every_rank(self):
        self.assertEqual(mailfab("check", "links").returncode, 2)
        done = mailfab("check", "--json", self.folder / "missing" / "check.json", ranks=2)
        self.assertEqual(done.returncode, 2)
        self.assertIn("missing", done.stderr)


main()
