"""The benchmarks keep their contract and check their data. No speed is asserted."""

import json

from support import BACKEND, Case, mailfab, main

LOCAL = {
    "cpu": {"pbm.push_bulk", "pbm.pop_bulk", "ftm.handoff"},
    "cuda": {"pbm.push_bulk", "pbm.pop_bulk", "ftm.handoff", "pbm.push_thread", "pbm.traffic_warp"}
    | {"pbm.traffic_block", "pbm.latency", "pbm.host_push"},
}


class Bench(Case):
    def check(self, suite, names, ranks=1):
        done = mailfab("bench", suite, "--quick", "--backend", BACKEND, "--json", self.summary, ranks=ranks)
        self.assertEqual(done.returncode, 0, done.stderr)
        rows = json.loads(self.summary.read_text())
        self.assertEqual(len({row["name"] for row in rows}), len(rows))
        self.assertLessEqual(names, {row["name"] for row in rows})
        for row in rows:
            self.assertIn(row["name"], done.stdout)
            self.assertIn(row["unit"], ("us", "M/s", "GB/s"))
            self.assertEqual(row["wrong"], 0)
            ratio = row["value"] / row["baseline_value"]
            self.assertAlmostEqual(row["ratio"] * (ratio if row["unit"] == "us" else 1 / ratio), 1, places=2)

    def test_local(self):
        self.check("local", LOCAL[BACKEND])

    def test_pipeline(self):
        self.check("pipeline", {"signals", "cycle", "cycle.peripheral_share", "cycle.focus_share"})

    def test_consensus(self):
        self.check("consensus", {"round.small", "round.large"})
        self.check("consensus", {"round.ranks"}, ranks=2)


main()
