"""The report in Chromium. MAILFAB_SCREENSHOTS names a folder for pictures of it."""

import os
import random
from pathlib import Path

from browser import PROGRAM, Browser
from support import main, skip
from watching import FLASH, WatchCase

if not PROGRAM:
    skip("chromium is not installed")

FIGURES = """[...document.querySelectorAll('[data-figure]')].filter(e => e.getClientRects().length)
  .map(e => [e.dataset.figure, e.innerText])"""
PIXELS = """Promise.all([...document.querySelectorAll('image.%s')].map(async element => {
  const image = new Image();
  image.src = element.getAttribute('href');
  await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height).getContext('2d');
  canvas.drawImage(image, 0, 0);
  return [...canvas.getImageData(0, 0, image.width, image.height).data];
}))"""
SHADES = """['color', 'backgroundColor']
  .map(name => Number(getComputedStyle(document.body)[name].match(/\\d+/)))"""


class InBrowser(WatchCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(Browser())

    def test_it_needs_nothing_shows_the_summarys_figures_and_fits_any_screen(self):
        clip = self.clip("a.y4m", 320, 180, 150)
        words = (
            "--live",
            "--tile",
            32,
            "--ttl",
            2,
            "--work",
            20_000,
            "--analyser",
            FLASH,
            "--report",
            self.report,
        )
        _, summary = self.play(clip, self.awkward_clip(), "--truth", self.truth(clip), *words, ranks=3)
        browser = self.browser
        for width, scheme in (1200, "light"), (1200, "dark"), (380, "light"):
            browser.open(self.report, width, scheme)
            self.assert_figures_match(browser.ask(FIGURES), summary)
            self.assertLessEqual(browser.ask("document.documentElement.scrollWidth"), width)
            ink, paper = browser.ask(SHADES)
            self.assertGreater(paper - ink if scheme == "light" else ink - paper, 200)
            for chart in "load", "trust", "shed":
                self.assertGreater(
                    browser.ask(f"document.querySelector('#{chart} path[color]').getBBox().width"), 400
                )
            self.assertEqual((browser.requests(), browser.complaints()), ([self.report.as_uri()], []))
            if folder := os.environ.get("MAILFAB_SCREENSHOTS"):
                (Path(folder) / f"report-{width}-{scheme}.png").write_bytes(browser.screenshot())
        self.assertGreater(max(browser.ask(PIXELS % "heat")[0][3::4]), 100)
        shown = "getComputedStyle(document.querySelector('.heat')).display != 'none'"
        self.assertEqual(
            browser.ask(f"[{shown}, (document.querySelector('#show-heat').click(), {shown})]"), [True, False]
        )

    def test_the_pictures_decode_to_the_frames(self):
        chance = random.Random(1)
        pictures = [
            (37, 21, lambda x, y: 4 * x + 3 * y, 1.5),
            (1, 1, lambda x, y: 200, 1.5),
            (64, 40, lambda x, y: 255 * ((x + y) % 2), 8),
            (200, 120, lambda x, y: chance.randrange(256), 10),
        ]
        frames = [bytes(shade(x, y) for y in range(h) for x in range(w)) for w, h, shade, _ in pictures]
        paths = [self.folder / f"{i}.y4m" for i in range(len(pictures) + 1)]
        for path, (width, height, *_), frame in zip(paths, pictures, frames, strict=False):
            path.write_bytes(f"YUV4MPEG2 W{width} H{height} Cmono\nFRAME\n".encode() + frame)
        paths[-1].write_bytes(b"YUV4MPEG2 W8 H8 C444\nFRAME\n" + bytes([81] * 64 + [90] * 64 + [240] * 64))
        self.play(*paths, "--report", self.report)
        self.browser.open(self.report)
        *greys, red = self.browser.ask(PIXELS % "picture")
        for pixels, frame, (*_, most) in zip(greys, frames, pictures, strict=True):
            self.assertLess(
                sum(abs(a - b) for a, b in zip(pixels[1::4], frame, strict=True)) / len(frame), most
            )
        self.assertTrue(red[0] > 245 and max(red[1:3]) < 10, red[:4])

    def test_the_checks_see_a_page_that_fetches(self):
        self.report.write_text('<!DOCTYPE html><img src="missing.png">')
        self.browser.open(self.report)
        self.browser.ask("1")
        self.assertTrue(len(self.browser.requests()) > 1 and self.browser.complaints())


main()
