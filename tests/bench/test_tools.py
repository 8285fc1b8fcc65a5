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
from publish import ROOT, publish, render
from results import BenchError, Results, load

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
README = """<!-- figures -->
old hardware

| What | mailfab, µs | Baseline, µs | Cores | Row |
|---|---|---|---|---|
| kept | 1 | 2 | 3 | `a` |
"""


def row(name="a", value=50, **changes):
    fields = {"name": name, "value": value, "unit": "M/s", "baseline": "a copy", "baseline_value": 100}
    return fields | {"wrong": 0} | changes


def results_of(*rows, gpu="NVIDIA H100 80GB"):
    results = Results(gpu, "A Processor, 2 cores", "abc123", "mailfab 1")
    for fields in rows:
        results.add(fields)
    return results


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))


class Rows(Case):
    def test_a_ratio_above_one_is_faster_in_any_unit(self):
        rows = results_of(row("rate"), row("time", unit="us")).rows
        self.assertEqual((rows["rate"].ratio, rows["time"].ratio), (0.5, 2))

    def test_wrong_data_has_no_figure_and_is_a_fault(self):
        results = results_of(row(wrong=3, p50_us=1), row("rival", against="a"))
        for found in results.rows.values():
            self.assertEqual((found.value, found.ratio, found.p50_us, found.wrong), (None, None, None, 3))
        self.assertEqual(len(results.faults()), 2)

    def test_a_rival_takes_our_value(self):
        found = results_of(row(), row("rival", None, against="a", baseline_value=10)).rows["rival"]
        self.assertEqual((found.value, found.ratio), (50, 5))

    def test_bad_rows_are_refused(self):
        bad = [row(), row("b", 0), row("b", float("nan")), row("b", unit="ms"), row("b", wrong=None), 7, {}]
        for fields in [*bad, row("b", against="c"), row("b", against="a", unit="us")]:
            with self.subTest(fields), self.assertRaises(BenchError):
                results_of(row(), fields)

    def test_results_survive_their_file(self):
        results = results_of(row(p50_us=1, p95_us=2, p99_us=3, cores=4, baseline_cores=5), row("b", wrong=1))
        results.skipped["x"] = 'no "µ"'
        results.save(self.folder / "bench.json")
        self.assertEqual(load(self.folder / "bench.json"), results)

    def test_another_file_is_refused(self):
        for text in ("", "[]", "{}", '{"gpu": 1}'):
            (self.folder / "other").write_text(text)
            self.assertRaisesRegex(BenchError, "other is not the result", load, self.folder / "other")


class Comparison(Case):
    def test_only_a_fall_beyond_a_tenth_is_flagged(self):
        stored = results_of(row(), row("time", unit="us"))
        self.assertEqual(baseline.compare(results_of(row(value=45), row("time", 5, unit="us")), stored), [])
        lines = baseline.compare(results_of(row(value=44), row("time", 100, unit="us")), stored)
        self.assertEqual(lines, ["FELL    a: 0.5 to 0.44, by 12%", "FELL    time: 2 to 1, by 50%"])

    def test_a_slower_machine_with_the_same_ratio_is_not_flagged(self):
        self.assertEqual(baseline.compare(results_of(row(value=5, baseline_value=10)), results_of(row())), [])

    def test_rows_that_come_and_go_are_named(self):
        self.assertEqual(
            baseline.compare(results_of(row("b")), results_of(row())), ["MISSING a", "NEW     b"]
        )

    def test_each_kind_of_hardware_has_its_baseline(self):
        self.assertEqual(baseline.path_for(results_of()).name, "nvidia-h100-80gb.json")
        self.assertEqual(baseline.path_for(results_of(gpu=None)).name, "a-processor-2-cores.json")


class Jobs(Case):
    def run_script(self, script, **options):
        results = results_of()
        jobs.run(jobs.Job("job", ["sh", "-c", script, "sh"], **options), results, self.folder)
        return results

    def test_a_skip_keeps_its_reason(self):
        results = self.run_script("echo noise; echo 'skipped: no widget' >&2; exit 77")
        self.assertEqual((results.skipped, results.faults()), ({"job": "no widget"}, []))

    def test_a_crash_silence_and_noise_fail(self):
        self.assertEqual(self.run_script("echo oops >&2; exit 3").faults(), ["job: exit status 3: oops"])
        for script in ("true", "echo []", "echo words", "echo {}"):
            self.assertIn("job", self.run_script(script).failed)

    def test_a_suite_with_wrong_data_keeps_the_row(self):
        rows = json.dumps([row(wrong=1), row("b")])
        results = self.run_script(f"echo '{rows}' >$2; exit 1", takes_json_option=True, only=("a",))
        self.assertEqual([found.wrong for found in results.rows.values()], [1])
        self.assertIn("job", results.failed)

    def test_every_rival_has_a_job(self):
        rivals = {path.stem for path in (jobs.TESTS / "peers").glob("[a-z]*") if path.is_file()}
        rivals -= {"paced_cameras", "torch_yolox"}  # parts of detect.py
        self.assertLessEqual(rivals, {job.name for job in jobs.all_jobs(self.folder, "cuda", quick=False)})

    def test_the_command_measures_a_suite_and_names_a_skip(self):
        (self.folder / "bin").symlink_to(Path(os.environ["MAILFAB_BUILD_DIR"]).resolve() / "bin")
        words = ["--build", self.folder, "--backend", "cpu", "--quick", "local", "nvshmem"]
        command = [sys.executable, "-B", jobs.TESTS / "bench/measure.py", *words]
        said = subprocess.check_output(command, text=True, env=os.environ | {"MAILFAB_COMMIT": "abc"})
        self.assertIn("SKIPPED nvshmem: it needs a GPU", said)
        results = load(self.folder / "bench.json")
        self.assertEqual((results.gpu, results.commit, results.quick), (None, "abc", True))
        self.assertIn("pbm.push_bulk", results.rows)


class Publishing(Case):
    def setUp(self):
        super().setUp()
        self.page, self.readme = self.folder / "docs/performance.md", self.folder / "README.md"
        self.page.parent.mkdir()
        self.readme.write_text(README)
        self.page.write_text(PAGE)

    def test_it_fills_only_the_figures_and_keeps_text_as_text(self):
        results = results_of(row(value=12345.6, baseline="<a> | b"))
        for _ in range(2):
            _, plot, _, stored = publish(results, self.folder, self.folder)
        text = self.page.read_text()
        self.assertIn("| `a` | kept | 12,350 M/s | 100, \\<a> \\| b | 124 |\n", text)
        self.assertIn("| `gone` | kept | not measured |  |  |\n", text)
        self.assertRegex(text, "figures -->\n.*H100.*abc123")
        self.assertEqual(text.partition("| Job")[2], PAGE.partition("| Job")[2])
        self.assertIn("<a> | b", ElementTree.parse(plot).getroot().itertext())
        self.assertEqual(load(stored), results)

    def test_a_faulty_or_quick_run_changes_nothing(self):
        quick = results_of(row())
        quick.quick = True
        for results in (results_of(row(wrong=1)), quick):
            self.assertRaisesRegex(BenchError, "not published", publish, results, self.folder, self.folder)
        self.assert_unchanged()

    def assert_unchanged(self):
        files = {path: path.read_text() for path in self.folder.rglob("*") if path.is_file()}
        self.assertEqual(files, {self.page: PAGE, self.readme: README})

    def test_no_row_can_be_left_out(self):
        results = results_of(row(), row("lost", 1))
        self.assertRaisesRegex(BenchError, "no ratio for lost", publish, results, self.folder, self.folder)
        self.assert_unchanged()

    def test_the_readme_gets_a_rate_as_times_and_its_cores(self):
        publish(results_of(row(unit="frames/s", p50_us=30, cores=3.75)), self.folder, self.folder)
        self.assertIn("| kept | 30.0 | 15.0, a copy | 3.75 | `a` |\n", self.readme.read_text())

    def test_the_manual_shows_stored_figures(self):
        text = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
        [results] = [s for s in map(load, baseline.FOLDER.glob("*.json")) if page.hardware(s) in text]
        for path, content in render(results, ROOT).items():
            self.assertEqual(path.read_text(encoding="utf-8"), content, path)

    def test_a_run_without_a_gpu_is_only_stored(self):
        [stored] = publish(results_of(row(), gpu=None), self.folder, self.folder)
        self.assertEqual((load(stored).gpu, self.page.read_text()), (None, PAGE))


if __name__ == "__main__":
    unittest.main()
