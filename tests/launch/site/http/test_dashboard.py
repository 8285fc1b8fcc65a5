"""The dashboard in Chromium. MAILFAB_SCREENSHOTS names a folder for pictures of it."""

import os
from pathlib import Path

from browser import PROGRAM, Browser
from detecting import BRIGHT
from listening import HEIGHT, NAME, WIDTH, ServeCase
from support import main, skip

if not PROGRAM:
    skip("chromium is not installed")

NAMES = "[...document.querySelectorAll('#wall figure:not([hidden]) bdi')].map(name => name.textContent)"
COLOURS = """[...document.querySelectorAll('%s canvas')].map(canvas => {
  const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  const counts = {ground: 0, patch: 0, marks: 0};
  for (let i = 0; i < data.length; i += 4) {
    const spread = Math.max(data[i], data[i + 1], data[i + 2]) - Math.min(data[i], data[i + 1], data[i + 2]);
    counts.ground += spread < 8 && Math.abs(data[i] - 60) < 16;
    counts.patch += data[i + 1] > 200;
    counts.marks += spread > 60;
  }
  return counts;
})"""
MIDDLES = """[...document.querySelectorAll('#wall canvas')]
  .map(canvas => [...canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data])"""
PATH_WIDTH = (
    "Math.max(...[...document.querySelectorAll('#%s path[color]')].map(path => path.getBBox().width))"
)


class Dashboard(ServeCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(Browser())

    def tearDown(self):
        self.browser.open("about:blank")  # or the page would go on asking for a port that is free

    def show(self, *page):
        """A job that is kept from its cores may answer too late."""
        self.wait_for(
            lambda: self.browser.open(*page) or self.browser.ask("!!document.querySelector('#wall')")
        )

    def until(self, script, condition=bool):
        self.wait_for(lambda: condition(self.browser.ask(script)))

    def leave(self, name):
        """The page has asked for nothing but its own server's, and has had no error."""
        if folder := os.environ.get("MAILFAB_SCREENSHOTS"):
            (Path(folder) / f"dashboard-{name}.png").write_bytes(self.browser.screenshot())
        self.assertEqual([url for url in self.browser.requests() if f"127.0.0.1:{self.port}/" not in url], [])
        late = (
            "Failed to load resource",
            "willReadFrequently",
        )  # on a busy machine, and from this test's own reads
        self.assertEqual(
            [each for each in self.browser.complaints() if not any(text in str(each) for text in late)], []
        )

    def test_it_shows_pictures_boxes_and_charts_and_follows_the_job(self):
        browser = self.browser
        (camera, _), cameras = self.cameras("gate", NAME)
        self.listen(cameras, ranks=2, detector=str(BRIGHT), token="sesame")
        self.show(self.url.replace("//", "//anybody:sesame@"), 1300, "dark")
        self.assertEqual(browser.ask(NAMES), ["gate", NAME])
        self.until(
            COLOURS % "#wall",
            lambda found: all(each["ground"] > each["patch"] > 0 < each["marks"] for each in found),
        )
        for chart in "load", "trust", "focus-pushed", "focus-latency":
            self.until(PATH_WIDTH % chart)
        self.assertEqual(browser.ask("document.querySelectorAll('.rank, #matrix td').length"), 2 + 4)
        self.assertEqual(browser.ask("document.querySelectorAll('#mailboxes .chart').length"), 8)
        self.until("document.querySelector('#events').textContent", lambda text: NAME in text)
        self.assertEqual(browser.ask("document.querySelectorAll('img').length"), 0)

        browser.ask("document.querySelectorAll('#site input[type=checkbox]').forEach(box => box.click())")
        self.assertEqual([each["marks"] for each in browser.ask(COLOURS % "#wall")], [0, 0])
        browser.ask("document.querySelectorAll('#wall canvas')[1].click()")
        self.until(COLOURS % "#zoom[open]", lambda found: found[0]["patch"])
        self.assertIn("home rank 1", browser.ask("document.querySelector('#zoom').innerText"))
        browser.ask("document.querySelector('#zoom button').click()")
        camera.flows.clear()
        self.until("document.querySelector('#wall .stalled bdi')?.textContent == 'gate'")
        self.leave("two")
        camera.flows.set()
        self.job.terminate()
        self.until("!document.querySelector('#offline').hidden")

    def test_pictures_have_their_frames_colours(self):
        pipes, cameras = self.cameras("420", "444")
        for pipe, name, samples in zip(pipes, cameras, (WIDTH * HEIGHT // 4, WIDTH * HEIGHT), strict=True):
            pipe.shows, pipe.format, pipe.chroma = (
                False,
                name,
                bytes([110]) * samples + bytes([200]) * samples,
            )
        self.listen(cameras)
        self.show(self.url)
        self.until(MIDDLES, lambda pixels: all(pixel[3] for pixel in pixels))
        for pixel in self.browser.ask(MIDDLES):
            for shown, expected in zip(pixel, (166, 0, 15, 255), strict=True):
                self.assertAlmostEqual(shown, expected, delta=5)

    def test_a_wall_of_128_fills_and_fits_any_screen(self):
        browser = self.browser
        self.listen(self.cameras(*(f"camera {i}" for i in range(128)), rate=2)[1])
        self.show(self.url, 1600)
        browser.ask("document.querySelector('#wall').scrollIntoView()")
        self.until(
            COLOURS % "#wall", lambda found: len(found) == 128 and all(each["ground"] for each in found)
        )
        self.leave("128")
        self.show(self.url, 380)
        self.assertLessEqual(browser.ask("document.documentElement.scrollWidth"), 380)
        browser.ask("document.querySelector('#find').focus()")
        browser.call("Input.insertText", text="A 12")
        self.assertEqual(browser.ask(NAMES), [f"camera {i}" for i in (12, *range(120, 128))])
        self.leave("narrow")


main()
