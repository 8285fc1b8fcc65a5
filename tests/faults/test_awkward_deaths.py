"""Deaths at chosen messages: in set-up, between two tallies, and in the last gathers."""

import subprocess

from signalled import has_ulfm
from support import BUILD, MAILFAB, RANKS, Case, main, skip

if not has_ulfm():
    skip("this MPI has no ULFM; Open MPI 5 does")


def kill_in(program, rank, at, *variables):
    killer = (f"LD_PRELOAD={BUILD}/lib/killer.so", f"KILL_RANK={rank}", f"KILL_AT={at}", *variables)
    words = [
        RANKS,
        3,
        "--with-ft",
        "ulfm",
        "env",
        "MAILFAB_BACKEND=cpu",
        "MAILFAB_TRANSPORT=mpi",
        "MAILFAB_TIMEOUT=20",
        *killer,
        *program,
    ]
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=100)


class AwkwardDeaths(Case):
    def test_a_job_fails_naming_the_death_or_ends_whole(self):
        run = [MAILFAB, "run", "--frames", 3, "--decisions", self.decisions, "--summary", self.summary]
        statuses = set()
        for at in range(20, 120, 7):
            with self.subTest(at=at):
                self.decisions.unlink(missing_ok=True)
                self.summary.unlink(missing_ok=True)
                done = kill_in(run, at % 2 * 2, at)
                statuses.add(done.returncode)
                if done.returncode == 0:
                    self.outputs()
                else:
                    self.assertIn("died", done.stderr)
        self.assertEqual(statuses, {0, 1})

    def test_a_device_needs_no_take_over(self):
        done = kill_in([MAILFAB, "run", "--frames", 30, "--decisions", "/dev/null"], 0, 20, "KILL_AT_TALLY=1")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("rank 0 died", done.stderr)

    def test_a_rank_that_is_leaving_still_passes_the_last_tally_on(self):
        done = kill_in([BUILD / "tests/bin/test_one_round"], 0, 2, "KILL_AT_TALLY=1")
        self.assertEqual(sorted(done.stdout.splitlines()), ["rank 1 is through", "rank 2 is through"])


main()
