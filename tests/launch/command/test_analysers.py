"""Plug-in analysers, and that --verify can fail."""

from support import BACKEND, BUILD, Case, mailfab, main


class Analysers(Case):
    def test_the_example_reads_its_tiles_and_its_insight_moves_trust(self):
        bright = self.clip("bright.y4m", 96, 64, 40)
        dull = self.clip("dull.y4m", 96, 64, 40)
        dull.path.write_bytes(dull.path.read_bytes().replace(b"\xf0", b"\xb0"))
        words = (bright, dull, "--tile", 16, "--focus", 6, "--verify")
        _, summary = self.play(*words, "--analyser", "analyser_bright.so", cwd=BUILD / "lib")
        self.assertGreater(summary["sources"][0]["trust"], summary["sources"][1]["trust"])
        _, summary = self.play(*words)
        self.assertEqual(summary["sources"][0]["trust"], summary["sources"][1]["trust"])

    def test_verify_notices_a_tile_that_changed_on_its_way(self):
        clip = self.clip("a.y4m", 64, 64, 20, squares=4)
        words = ("--tile", 32, "--work", 1, "--verify", "--backend", BACKEND, "--decisions", self.decisions)
        done = mailfab(
            "run", clip, *words, "--summary", self.summary, "--analyser", BUILD / "lib/analyser_vandal.so"
        )
        self.assertEqual(done.returncode, 1)
        self.assertIn(
            f"{self.outputs()[1]['focus']['wrong']} tiles reached their worker with other bytes", done.stderr
        )

    def test_a_library_that_is_no_analyser_is_refused(self):
        self.assert_refused(mailfab("run", "--analyser", BUILD / "lib/libmailfab.so"), 2, "no mfab_analyser")
        self.assert_refused(mailfab("run", "--analyser", __file__), 2, "cannot load the analyser")


main()
