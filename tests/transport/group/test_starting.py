"""usage: test_starting.py cpu|cuda   The ways to start ranks without MPI, from Python and the command."""

import json
import os
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from programs import BUILD, ROOT, SUPPORT, attempt, need_gpu, need_modules, run

need_modules("mailfab", "numpy", "torch")
import mailfab  # noqa: E402
from mailfab._store import gather_by_store  # noqa: E402

BACKEND = os.environ["MAILFAB_BACKEND"] = sys.argv.pop(1)
MAILFAB = BUILD / "bin/mailfab"
RANK = (sys.executable, "-B", Path(__file__).with_name("rank.py"))
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def run_all(commands, env=None):
    with ThreadPoolExecutor(len(commands)) as pool:
        return "".join(pool.map(lambda words: run(*words, env=env), commands))


def as_torchrun(rank, here=2):
    """What torchrun sets, here with the variables of an srun that started it."""
    variables = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": here, "TORCHELASTIC_RUN_ID": os.getpid()}
    variables |= {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
    return "env", *(f"{name}={value}" for name, value in variables.items())


class Starting(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_name_joins_processes_whose_folders_differ(self):
        apart = [("env", f"TMPDIR={self.folder}", f"HOME={self.folder}"), ("env",)]
        name = f"caméra/{self.folder}" * 20
        self.assertEqual(
            run_all([(*apart[rank], *RANK, "by_name", name, rank) for rank in (0, 1)]), "through\n" * 2
        )

    def test_a_list_of_peers(self):
        self.assertEqual(run(SUPPORT / "peers", 2, *RANK, "by_peers"), "through\n" * 2)

    def test_the_child_of_a_fork_exits_and_leaves_the_fabric_alone(self):
        self.assertEqual(run(SUPPORT / "peers", 2, *RANK, "forking"), "through\n" * 2)

    def test_torchrun_on_one_host_needs_no_torch(self):
        self.assertEqual(
            run_all([(*as_torchrun(rank), *RANK, "without_torch") for rank in (0, 1)]), "through\n" * 4
        )

    def test_torchrun_before_and_after_torch_distributed(self):
        place = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1")
        said = run(*TORCHRUN, *place, "--nproc-per-node", 2, "--no-python", *RANK, "around_torch", 1)
        self.assertEqual(said, "through\n" * 4)

    def test_torchrun_on_two_hosts(self):
        one_for_each_host = """
            [ $((MAILFAB_RANK % 2)) = 0 ] || exit 0
            export PET_NODE_RANK=$((MAILFAB_RANK / 2)) GLOO_SOCKET_IFNAME=wire
            exec env -u MAILFAB_PEERS -u MAILFAB_RANK -u MAILFAB_SECRET "$@"
        """
        words = (
            *TORCHRUN,
            "--nnodes",
            2,
            "--master-addr",
            "10.0.0.2",
            "--no-python",
            *RANK,
            "around_torch",
            2,
        )
        hosts = ROOT / "tests/transport/two-hosts"
        done = attempt(hosts, "sh", "-c", one_for_each_host, "-", *words, env={"MAILFAB_TEST_GROUP": "peers"})
        if done.returncode == 77:
            self.skipTest(done.stdout)
        self.assertEqual((done.returncode, done.stdout), (0, "through\n" * 4), done.stderr)

    def test_spawned_processes_join_by_their_process_groups(self):
        under_srun = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
        said = run_all([(*RANK, "spawned", self.folder / "store", rank) for rank in range(3)], under_srun)
        self.assertEqual(said, "through\n" * 5)

    def test_the_command_chooses_the_same_tiles_however_it_is_started(self):
        def chosen(name, launchers):
            path = self.folder / name
            run_all(
                [
                    (*words, MAILFAB, "run", "--frames", 30, "--verify", "--decisions", path)
                    for words in launchers
                ]
            )
            return [{**line, "time": 0, "rank": 0} for line in map(json.loads, path.read_text().splitlines())]

        by_mpi = chosen("mpi", [(SUPPORT / "ranks", 2)])
        self.assertEqual({line["round"] for line in by_mpi}, set(range(1, 30)))
        self.assertEqual(chosen("peers", [(SUPPORT / "peers", 2)]), by_mpi)
        self.assertEqual(chosen("torchrun", [as_torchrun(0), as_torchrun(1)]), by_mpi)

    def test_the_command_says_what_is_amiss_on_any_rank(self):
        two = "MAILFAB_PEERS=127.0.0.1:1,127.0.0.1:2"
        for words, text in (
            (("env", two), "set MAILFAB_RANK"),
            (("env", two, "MAILFAB_RANK=one"), "MAILFAB_RANK is 'one'"),
            (("env", two, "MAILFAB_RANK=2"), "the group has ranks 0 to 1"),
            (("env", two, "MAILFAB_RANK=1"), "MAILFAB_SECRET"),
            (("env", "MAILFAB_RANK=1"), "set MAILFAB_PEERS"),
            (as_torchrun(0, here=1), "several hosts"),
        ):
            with self.subTest(words):
                done = attempt(*words, MAILFAB, "info")
                self.assertTrue(done.returncode > 0 and text in done.stderr, done)

    def test_the_secret_shows_nowhere(self):
        said = run(SUPPORT / "peers", 2, MAILFAB, "info")
        self.assertRegex(said, r"MAILFAB_SECRET +\*\*\*")
        self.assertNotIn("secret of job", said)

    def test_a_benchmark_beside_mpi_says_that_it_needs_mpi(self):
        done = attempt(SUPPORT / "peers", 2, MAILFAB, "bench", "link", "--quick")
        self.assertTrue(done.returncode == 2 and "mpirun" in done.stderr, done)

    def test_mistakes_in_python(self):
        for options, text in (
            ({"name": "a"}, "needs rank and ranks"),
            ({"rank": 0, "ranks": 2}, "go with a name"),
            ({"name": "a", "peers": "a:1", "rank": 0}, "only one of"),
            ({"name": "a\0", "rank": 0, "ranks": 2}, "null character"),
            ({"name": "a", "rank": 2**40, "ranks": 2}, "cannot be a rank"),
            ({"secret": "s"}, "goes with peers"),
            ({"group": "world"}, "or a torch.distributed process group"),
        ):
            with self.subTest(options), self.assertRaisesRegex(mailfab.ArgumentError, text):
                mailfab.Fabric(**options)


class Store(dict):
    set = dict.__setitem__

    def check(self, keys):
        return all(key in self for key in keys)


class Gathers(unittest.TestCase):
    def gather(self, store, ranks, timeout_s, turns):
        def take_part(rank):
            try:
                return [gather_by_store(store, rank, 3, timeout_s, bytes([rank, turn])) for turn in turns]
            except mailfab.DeadlineError as error:
                return str(error)

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(take_part, ranks))

    def test_what_earlier_ranks_left_in_the_store_does_not_count(self):
        store = Store()
        for present, missing in (0, "rank 1, rank 2"), (1, "rank 0"), (2, "rank 0"):
            self.assertIn(f"waiting for {missing} to", self.gather(store, [present], 0.01, [99])[0])
            expected = [bytes([0, turn, 1, turn, 2, turn]) for turn in range(50)]
            self.assertEqual(self.gather(store, (2, 1, 0), 60, range(50)), [expected] * 3)

    def test_rank_0_is_named_when_it_is_missing(self):
        self.assertIn("waiting for rank 0 to open", self.gather(Store(), [1], 0.01, [0])[0])


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    unittest.main()
