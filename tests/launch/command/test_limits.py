"""What a run is given and cannot use: a budget far above its tiles, and truth that matches nothing."""

import os
import subprocess

from support import Case, command, main


class Budget(Case):
    def peak_mb(self, *words, ranks):
        words = command("run", "--backend", "cpu", *words, ranks=ranks)
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as job:
            _, status, usage = os.wait4(job.pid, 0)
        self.assertEqual(status, 0)
        return usage.ru_maxrss / 1024

    def test_the_largest_costs_little_more_memory_than_a_small_one(self):
        clip = self.clip("a.y4m", 128, 128, 10)
        for ranks in 1, 2:
            small, large = (self.peak_mb(clip, "--focus", focus, ranks=ranks) for focus in (4, 131072))
            self.assertLess(large, small + 150)


class UnmatchedTruth(Case):
    def warnings(self, rows, *words, **options):
        (truth := self.folder / "boxes.csv").write_text("frame,x,y,w,h,source\n" + "\n".join(rows))
        self.play(self.clip("a.y4m", 64, 64, 10), "--truth", truth, *words, **options)
        prefix = f"mailfab: warning: {truth}: "
        return [
            line.removeprefix(prefix) for line in self.done.stderr.splitlines() if line.startswith(prefix)
        ]

    def test_each_kind_gets_one_warning_that_names_the_file(self):
        rows = ["9,5,5,9,9,0", "1,5,5,9,9,1", "2,5,5,9,9,7", "10,5,5,9,9,0", "3,640,5,9,9,0"]
        for ranks in 1, 2:
            self.assertEqual(
                self.warnings(rows, ranks=ranks),
                [
                    "2 of 5 rows match no source, such as source 1; the sources count from 0 to 0",
                    "1 of 5 rows match no frame, such as frame 10; source 0 has 10 frames, counted from 0",
                    "1 of 5 boxes lie outside the picture; source 0 is 64x64",
                ],
            )

    def test_rows_past_the_frames_asked_for_are_expected_unless_all_are(self):
        self.assertEqual(self.warnings(["1,-5,5,9,9,0", "8,5,5,9,9,0"], "--frames", 5), [])
        self.assertEqual(
            self.warnings(["8,5,5,9,9,0"], "--frames", 5), ["no row matches a frame that was played"]
        )


main()
