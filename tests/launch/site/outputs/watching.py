"""Reads what a run shows, and plays sources that can be held back."""

import base64
import contextlib
import os
import re
import subprocess
import threading
import time
import zlib
from html.parser import HTMLParser

from support import BACKEND, BUILD, Case, command

PATIENCE_S = 60
FLASH = BUILD / "lib" / "analyser_flash.so"
AWKWARD_NAME = b"<img src=x onerror=alert(1)>\"a'&amp;\\{%s}\n\xc3\xa9\xff.y4m"
AWKWARD_SHOWN = "<img src=x onerror=alert(1)>\"a'&amp;\\{%s}?\xe9\ufffd.y4m"
LABEL = r'([a-z_]+)="((?:[^"\\\n]|\\["\\n])*)"'
UNITS = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "%": 0.01, "B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


class Metrics(dict):
    """Values by name and labels. It insists on the format, and on a whole file."""

    def __init__(self, path):
        text, family = path.read_bytes().decode(), None
        assert text.endswith("\n") and text.splitlines()[-1].startswith("mailfab_source_health"), text
        for line in text.split("\n")[:-1]:
            if line.startswith("#"):
                family = re.fullmatch(r"# (?:HELP (\w+) .+|TYPE (\w+) (?:counter|gauge))", line)[2]
                continue
            name, labels, value = re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)", line).groups("")
            assert name == family and re.fullmatch(f"(?:{LABEL}(?:,{LABEL})*)?", labels), line
            key = (name, frozenset((label, unescape(text)) for label, text in re.findall(LABEL, labels)))
            assert key not in self, line
            self[key] = float(value)

    def values_of(self, family, **labels):
        wanted = {(label, str(value)) for label, value in labels.items()}
        return [
            value for (name, given), value in self.items() if name == f"mailfab_{family}" and wanted <= given
        ]

    def one(self, family, **labels):
        (value,) = self.values_of(family, **labels)
        return value


def unescape(label):
    return re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), label)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.figures, self.open_figure = [], [], None
        self.text = path.read_bytes().decode()
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.open_figure = dict(attributes).get("data-figure")

    def handle_data(self, data):
        if self.open_figure:
            self.figures.append((self.open_figure, data))
        self.open_figure = None

    def images(self, kind):
        found = [given for tag, given in self.tags if tag == "image" and given["class"] == kind]
        return [
            given | {"file": base64.b64decode(given["href"].partition(",")[2], validate=True)}
            for given in found
        ]

    def heat_maps(self, sources):
        """The side of a cell and the rows of levels. An FFmpeg without a PNG encoder gives paths."""
        for image in self.images("heat"):
            rows = png_rows(image["file"])
            yield int(image["width"]) // len(rows[0]), rows
        groups = re.findall(r'<g class="heat" transform="scale\((\d+)\)"(.*?)</g>', self.text)
        for (side, paths), source in zip(groups, sources, strict=False):
            yield int(side), path_rows(paths, *(-(-source[key] // int(side)) for key in ("width", "height")))


def png_rows(file):
    width, packed, at = int.from_bytes(file[16:20]), b"", 8
    while at < len(file):
        length = int.from_bytes(file[at : at + 4])
        packed += file[at + 8 : at + 8 + length] if file[at + 4 : at + 8] == b"IDAT" else b""
        at += 12 + length
    rows = zlib.decompress(packed)
    assert set(rows[:: width + 1]) == {0}, "a row is filtered"
    return [rows[start + 1 : start + 1 + width] for start in range(0, len(rows), width + 1)]


def path_rows(paths, columns, rows):
    levels = [[0] * columns for _ in range(rows)]
    for level, outline in re.findall(r'data-level="(\d+)" fill="#\w{8}" d="([^"]*)"', paths):
        for x, y, run in (map(int, found) for found in re.findall(r"M(\d+) (\d+)h(\d+)v1H\1z", outline)):
            levels[y][x : x + run] = [int(level)] * run
    return levels


class Film:
    """A Y4M file in 4:2:0."""

    def __init__(self, content):
        header, _, body = content.partition(b"\n")
        fields = {field[:1]: field[1:] for field in header.decode().split()}
        self.width, self.height, self.rate = int(fields["W"]), int(fields["H"]), fields["F"]
        step = 6 + self.width * self.height * 3 // 2
        assert len(body) % step == 0 and all(
            body.startswith(b"FRAME\n", at) for at in range(0, len(body), step)
        )
        self.frames = [body[at + 6 : at + step] for at in range(0, len(body), step)]

    def rgb(self, frame, x, y):
        area, planes = self.width * self.height, self.frames[frame]
        at = area + y // 2 * self.width // 2 + x // 2
        luma, u, v = 1.164 * (planes[y * self.width + x] - 16), planes[at] - 128, planes[at + area // 4] - 128
        return luma + 1.596 * v, luma - 0.392 * u - 0.813 * v, luma + 2.017 * u


class WatchCase(Case):
    def setUp(self):
        super().setUp()
        self.metrics, self.report = self.folder / "metrics.prom", self.folder / "report.html"
        self.overlay = self.folder / "overlay.y4m"
        self.everything = ("--metrics", self.metrics, "--report", self.report, "--overlay", self.overlay)

    def awkward_clip(self):
        return self.clip(os.fsdecode(AWKWARD_NAME), 96, 64, 6)

    def truth(self, clip):
        path = self.folder / "truth.csv"
        path.write_text("frame,x,y,w,h\n" + "".join(",".join(map(str, box)) + "\n" for box in clip.boxes))
        return path

    def held_source(self, clip, frames, go_on):
        """A pipe that gives some of the clip's frames, and the rest once the event is set."""
        path, content = clip.path.with_suffix(".pipe"), clip.path.read_bytes()
        cut = len(content) - (len(clip.frames) - frames) * (6 + len(clip.frames[0]))

        def write():
            with contextlib.suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
                pipe.write(content[:cut])
                go_on.wait(PATIENCE_S)
                pipe.write(content[cut:])

        path.unlink(missing_ok=True)
        os.mkfifo(path)
        threading.Thread(target=write, daemon=True).start()
        self.addCleanup(go_on.set)
        return path

    def start(self, *words, ranks=1, **streams):
        outputs = ("--decisions", self.decisions, "--summary", self.summary)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | streams
        job = subprocess.Popen(command("run", "--backend", BACKEND, *outputs, *words, ranks=ranks), **streams)
        self.enterContext(job)
        self.addCleanup(job.terminate)
        return job

    def await_metrics(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (self.metrics.exists() and condition(metrics := Metrics(self.metrics))):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        return metrics

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def assert_figures_match(self, figures, summary):
        """Each shows the summary's value, to the last digit that it has."""
        self.assertGreater(len(figures), 40)
        for path, shown in figures:
            value = summary
            for key in path.split("."):
                value = value[int(key) if key.isdigit() else key]
            if isinstance(value, str):
                self.assertEqual(shown.split(), re.sub("[\n\t]", "\ufffd", value).split(), path)
                continue
            if ":" in shown:
                minutes, seconds = map(int, shown.split(":"))
                shown = f"{60 * minutes + seconds} s"
            whole, decimals, unit = re.fullmatch(r"([\d,]+)(?:\.(\d+))? ?(\S*)", shown).groups("")
            second = 1e6 if "latency_us" in path else 1
            scale = (UNITS | {"s": second, "ms": second / 1e3, "us": second / 1e6})[unit]
            slack = scale / 10 ** len(decimals) + (0.01 if "latency_us" in path else 1e-4)
            number = float(f"{whole.replace(',', '')}.{decimals}") * scale
            exact = isinstance(value, int) and not unit
            self.assertAlmostEqual(number, value, delta=0 if exact else slack, msg=path)
