"""usage: test_manual.py [NVCC]   The manual's links lead somewhere. With NVCC, its kernels compile."""

import re
import sys
import tempfile
import unittest
from pathlib import Path

import headers
from programs import ROOT, run

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/tutorials/*.md"))]
BLOCK = re.compile(r"(?ms)^```([^\n]*)\n(.*?)^```$")


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """Each link within the repository, as a file and an anchor."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class Pages(unittest.TestCase):
    def test_each_link_leads_to_a_file_and_a_heading(self):
        broken = [
            f"{page.name}: {file.name}#{anchor}"
            for page in PAGES
            for file, anchor in links(page)
            if not file.exists() or (anchor and anchor not in anchors(file))
        ]
        self.assertEqual(broken, [])

    def test_the_readme_leads_to_each_page(self):
        self.assertEqual(set(PAGES) - {file for file, _ in links(README)}, {README})

    def test_the_readmes_python_is_the_example_that_other_tests_run(self):
        (shown,) = blocks(README, "python")
        self.assertEqual(shown, (ROOT / "launch/examples/detector.py").read_text().partition('"""\n\n')[2])


class Kernels(unittest.TestCase):
    def test_each_compiles_alone(self):
        self.assertEqual(len(blocks(README, "cpp")), 1)
        for page in PAGES:
            for text in blocks(page, "cpp"):
                with self.subTest(page.name), tempfile.TemporaryDirectory() as folder:
                    Path(folder, "shown.cu").write_text(text)
                    options = "-std=c++17", "-arch=sm_75", "-Werror=all-warnings", "-ptx"
                    run(sys.argv[1], *options, *headers.FLAGS, "shown.cu", cwd=folder)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], "Kernels" if sys.argv[1:] else "Pages"])
