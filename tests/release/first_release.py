"""The sources of release 0.1.0, and what its command offered.

Run with MAILFAB_BUILD_DIR at a build of that release, this prints first-release.txt.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from programs import BUILD, ROOT, attempt, on_ranks, run, skip

COMMIT = "fcb15db3e90ccbd966283927b0a310a863c1ea7f"
MAILFAB = BUILD / "bin/mailfab"
SIDE, FRAMES = 128, 12

# Between them, these runs take each option.
OUTPUTS = "--decisions d.jsonl --summary s.json --report r.html --metrics m.prom"
RUNS = [
    (1, "--tile 32 --focus 3 --frames 10 --pin 2 --cap 3 --floor 1 --revisit 50 --weights 1,1,1,1 --verify"),
    (2, "--crop 32x32 --mask 0=mask.pgm --truth truth.csv --analyser truth --work 5 --transport shm"),
    (1, "--live --ttl 4 --mask mask.pgm --analyser edges --overlay o.y4m --timeout 100 --backend cpu"),
]


def unpack(folder):
    if attempt("git", "-C", ROOT, "cat-file", "-e", COMMIT).returncode:
        skip("this copy of the sources has no history")
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def write_inputs(folder):
    """A bright square crosses a dark picture."""
    clip = bytearray(f"YUV4MPEG2 W{SIDE} H{SIDE} F25:1 Cmono\n".encode())
    for frame in range(FRAMES):
        lit = bytes(8 * frame) + b"\xff" * 24 + bytes(SIDE - 24 - 8 * frame)
        clip += b"FRAME\n" + bytes(SIDE * 40) + lit * 24 + bytes(SIDE * (SIDE - 64))
    (folder / "clip.y4m").write_bytes(clip)
    (folder / "mask.pgm").write_bytes(b"P5 2 2 255\n\xff\xff\xff\x00")
    boxes = "".join(f"{frame},{8 * frame},40,24,24\n" for frame in range(FRAMES))
    (folder / "truth.csv").write_text(f"frame,x,y,w,h\n{boxes}")


def keys_of(value, path):
    """Each key that has a value, with its kind."""
    if isinstance(value, dict):
        return {key for name, part in value.items() for key in keys_of(part, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for part in value for key in keys_of(part, f"{path}[]")}
    kinds = {bool: "flag", int: "number", float: "number", str: "text"}
    return set() if value is None else {f"{path} {kinds[type(value)]}"}


def series_of(text):
    series = {f"metrics {name} {kind}" for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\w+)", text)}
    for name, labels in re.findall(r"(?m)^(\w+)\{(.*)\}", text):
        series |= {f"metrics {name}{{{label}}}" for label in re.findall(r'(\w+)="', labels)}
    return series


def offered(folder):
    """The command's options, settings and benchmark rows, and the keys of its outputs."""
    cpu = {"cwd": folder, "env": {"MAILFAB_BACKEND": "cpu"}}
    write_inputs(folder)
    found = {f"option {name}" for name in re.findall(r"(?m)^  (--\w+)", run(MAILFAB, "--help"))}
    found |= {f"setting {name}" for name in re.findall(r"MAILFAB_\w+", run(MAILFAB, "info", **cpu))}
    for ranks, options in RUNS:
        run(*on_ranks(ranks), MAILFAB, "run", *options.split(), *OUTPUTS.split(), "clip.y4m", **cpu)
        found |= keys_of(json.loads((folder / "s.json").read_text()), "summary")
        found |= series_of((folder / "m.prom").read_text())
        for line in (folder / "d.jsonl").read_text().splitlines():
            found |= keys_of(json.loads(line), "decisions")
    for suite in "local", "consensus", "pipeline":
        run(MAILFAB, "bench", suite, "--quick", "--json", "b.json", **cpu)
        rows = json.loads((folder / "b.json").read_text())
        found |= keys_of(rows, "bench") | {f"row {row['name']}" for row in rows}
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*sorted(offered(Path(scratch))), sep="\n")
