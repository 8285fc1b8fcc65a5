"""A C program that includes only site.h does what the command does."""

import json
import os
import subprocess

from support import BUILD, RANKS, Case, main


class Example(Case):
    def run_example(self, *words, ranks=1):
        words = [*([RANKS, str(ranks)] if ranks > 1 else []), BUILD / "tests/bin/example_site", *words]
        env = os.environ | {"MAILFAB_BACKEND": "cpu"}
        return subprocess.run(words, capture_output=True, text=True, timeout=250, env=env)

    def test_it_has_the_commands_results_on_any_number_of_ranks(self):
        clips = [self.clip(f"{i}.y4m", 160, 96, 20 + i, seed=i) for i in range(2)]
        _, expected = self.play(*clips, "--tile", 32, "--focus", 4)
        self.assertGreater(expected["focus"]["analysed"], 40)
        for ranks in 1, 2:
            done = self.run_example(path := self.folder / f"{ranks}.json", *clips, ranks=ranks)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            self.assertEqual(done.stdout.count("Played 41 frames of 2 sources"), 1)
            summary = json.loads(path.read_text())
            for key in "focus", "sources", "analyser":
                self.assertEqual(summary[key], expected[key])

    def test_an_error_reaches_the_program(self):
        done = self.run_example(self.summary, self.folder / "gone.y4m")
        self.assertEqual((done.returncode, done.stdout, self.summary.exists()), (1, "", False))
        self.assertRegex(done.stderr, r"^site: .*gone\.y4m.*No such file")


main()
