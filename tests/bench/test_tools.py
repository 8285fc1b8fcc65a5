"""The tools around the benchmarks, on made-up figures."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import baseline
import jobs
import page
from publish import ROOT, publish
from sitting import BenchError, Sitting, load

PAGE = """<!-- figures -->
old hardware

| Row | What | mailfab | Baseline | Ratio |
|---|---|---|---|---|
| `a` | kept | 1 | 2 | 3 |
| `gone` | kept | 1 | 2 | 3 |

| Job | Runs |
|---|---|
| `a` | words |
"""


def row(name="a", value=50, **changes):
    fields = {"name": name, "value": value, "unit": "M/s", "baseline": "a copy", "baseline_value": 100}
    return fields | {"wrong": 0} | changes


def sitting_of(*rows, gpu="NVIDIA H100 80GB"):
    sitting = Sitting(gpu, "A Processor, 2 cores", "abc123", "mailfab 1")
    for fields in rows:
        sitting.add(fields)
    return sitting


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))


class Rows(Case):
    def test_a_ratio_above_one_is_faster_in_any_unit(self):
        rows = sitting_of(row("rate"), row("time", unit="us")).rows
        self.assertEqual((rows["rate"].ratio, rows["time"].ratio), (0.5, 2))

    def test_wrong_data_has_no_figure_and_is_a_fault(self):
        sitting = sitting_of(row(wrong=3, p50_us=1), row("rival", against="a"))
        for found in sitting.rows.values():
            self.assertEqual((found.value, found.ratio, found.p50_us, found.wrong), (None, None, None, 3))
        self.assertEqual(len(sitting.faults()), 2)

    def test_a_rival_takes_our_value(self):
        found = sitting_of(row(), row("rival", None, against="a", baseline_value=10)).rows["rival"]
        self.assertEqual((found.value, found.ratio), (50, 5))

    def test_bad_rows_are_refused(self):
        bad = [row(), row("b", 0), row("b", float("nan")), row("b", unit="ms"), row("b", wrong=None), 7, {}]
        for fields in [*bad, row("b", against="c"), row("b", against="a", unit="us")]:
            with self.subTest(fields), self.assertRaises(BenchError):
                sitting_of(row(), fields)

    def test_a_sitting_survives_its_file(self):
        sitting = sitting_of(row(p50_us=1, p95_us=2, p99_us=3), row("b", wrong=1))
        sitting.skipped["x"] = 'no "µ"'
        sitting.save(self.folder / "bench.json")
        self.assertEqual(load(self.folder / "bench.json"), sitting)

    def test_another_file_is_refused(self):
        for text in ("", "[]", "{}", '{"gpu": 1}'):
            (self.folder / "other").write_text(text)
            self.assertRaisesRegex(BenchError, "other is not the result", load, self.folder / "other")


class Comparison(Case):
    def test_only_a_fall_beyond_a_tenth_is_flagged(self):
        stored = sitting_of(row(), row("time", unit="us"))
        self.assertEqual(baseline.compare(sitting_of(row(value=45), row("time", 5, unit="us")), stored), [])
        lines = baseline.compare(sitting_of(row(value=44), row("time", 100, unit="us")), stored)
        self.assertEqual(lines, ["FELL    a: 0.5 to 0.44, by 12%", "FELL    time: 2 to 1, by 50%"])

    def test_a_slower_machine_with_the_same_ratio_is_not_flagged(self):
        self.assertEqual(baseline.compare(sitting_of(row(value=5, baseline_value=10)), sitting_of(row())), [])

    def test_rows_that_come_and_go_are_named(self):
        self.assertEqual(
            baseline.compare(sitting_of(row("b")), sitting_of(row())), ["MISSING a", "NEW     b"]
        )

    def test_each_kind_of_hardware_has_its_baseline(self):
        self.assertEqual(baseline.path_for(sitting_of()).name, "nvidia-h100-80gb.json")
        self.assertEqual(baseline.path_for(sitting_of(gpu=None)).name, "a-processor-2-cores.json")


class Jobs(Case):
    def run_script(self, script, **options):
        sitting = sitting_of()
        jobs.run(jobs.Job("job", ["sh", "-c", script, "sh"], **options), sitting, self.folder)
        return sitting

    def test_a_skip_keeps_its_reason(self):
        sitting = self.run_script("echo noise; echo 'skipped: no widget' >&2; exit 77")
        self.assertEqual((sitting.skipped, sitting.faults()), ({"job": "no widget"}, []))

    def test_a_crash_silence_and_noise_fail(self):
        self.assertEqual(self.run_script("echo oops >&2; exit 3").faults(), ["job: exit status 3: oops"])
        for script in ("true", "echo []", "echo words", "echo {}"):
            self.assertIn("job", self.run_script(script).failed)

    def test_a_suite_with_wrong_data_keeps_the_row(self):
        rows = json.dumps([row(wrong=1), row("b")])
        sitting = self.run_script(f"echo '{rows}' >$2; exit 1", takes_json_option=True, only="a")
        self.assertEqual([found.wrong for found in sitting.rows.values()], [1])
        self.assertIn("job", sitting.failed)

    def test_every_rival_has_a_job(self):
        rivals = {path.stem for path in (jobs.TESTS / "peers").glob("[a-z]*") if path.is_file()}
        self.assertLessEqual(rivals, {job.name for job in jobs.all_jobs(self.folder, "cuda", quick=False)})

    def test_the_command_measures_a_suite_and_names_a_skip(self):
        (self.folder / "bin").symlink_to(Path(os.environ["MAILFAB_BUILD_DIR"]).resolve() / "bin")
        words = ["--build", self.folder, "--backend", "cpu", "--quick", "local", "nvshmem"]
        command = [sys.executable, "-B", jobs.TESTS / "bench/measure.py", *words]
        said = subprocess.check_output(command, text=True, env=os.environ | {"MAILFAB_COMMIT": "abc"})
        self.assertIn("SKIPPED nvshmem: it needs a GPU", said)
        sitting = load(self.folder / "bench.json")
        self.assertEqual((sitting.gpu, sitting.commit, sitting.quick), (None, "abc", True))
        self.assertIn("pbm.push_bulk", sitting.rows)


class Publishing(Case):
    def setUp(self):
        super().setUp()
        self.page = self.folder / "performance.md"
        self.page.write_text(PAGE)

    def test_it_fills_only_the_figures_and_keeps_text_as_text(self):
        sitting = sitting_of(row(value=12345.6, baseline="<a> | b"))
        for _ in range(2):
            _, plot, stored = publish(sitting, self.folder, self.folder)
        text = self.page.read_text()
        self.assertIn("| `a` | kept | 12,350 M/s | 100, \\<a> \\| b | 124 |\n", text)
        self.assertIn("| `gone` | kept | not measured |  |  |\n", text)
        self.assertRegex(text, "figures -->\n.*H100.*abc123")
        self.assertEqual(text.partition("| Job")[2], PAGE.partition("| Job")[2])
        self.assertIn("<a> | b", ElementTree.parse(plot).getroot().itertext())
        self.assertEqual(load(stored), sitting)

    def test_a_faulty_or_quick_sitting_changes_nothing(self):
        quick = sitting_of(row())
        quick.quick = True
        for sitting in (sitting_of(row(wrong=1)), quick):
            self.assertRaisesRegex(BenchError, "not published", publish, sitting, self.folder, self.folder)
        self.assertEqual((list(self.folder.iterdir()), self.page.read_text()), ([self.page], PAGE))

    def test_the_manual_shows_stored_figures(self):
        text = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
        [sitting] = [s for s in map(load, baseline.FOLDER.glob("*.json")) if page.hardware(s) in text]
        self.assertEqual(page.fill(text, sitting)[0], text)

    def test_a_sitting_without_a_gpu_is_only_stored(self):
        [stored] = publish(sitting_of(row(), gpu=None), self.folder, self.folder)
        self.assertEqual((load(stored).gpu, self.page.read_text()), (None, PAGE))


if __name__ == "__main__":
    unittest.main()
