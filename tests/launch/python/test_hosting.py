"""Hosted models in processes of their own: by the command and by Site, alone and on several ranks."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import mailfab
import pytest
from conftest import need
from kit import ROOT
from models import CASES, write_onnx
from squares import FRAMES, write_clip

COMMAND = (Path(mailfab.__file__).parent / "bin/mailfab").resolve()
SMALL = "--picture", "128x128"
# The built command has to find its package by itself.
ENV = os.environ | {"MAILFAB_MODEL_PYTHON": sys.executable, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("squares.py"), tmp_path)
    return write_clip(tmp_path / "clip.y4m")


def attempt(*words, ranks=1, env=ENV):
    launcher = [ROOT / "tests/support/ranks", ranks] if ranks > 1 else []
    return subprocess.run(
        [*map(str, [*launcher, *words])], capture_output=True, text=True, timeout=120, env=env
    )


def play(model, *words, **options):
    return attempt(COMMAND, "run", "clip.y4m", "--detector", model, *words, **options)


def program(text, ranks=1):
    start = "import mailfab, squares\ndetector = lambda model: mailfab.Detector(model, picture=(128, 128))\n"
    return attempt(sys.executable, "-c", start + text, ranks=ranks, env=os.environ)


def error_of(done, status):
    messages = [line for line in done.stderr.splitlines() if line.startswith("mailfab: ")]
    assert done.returncode == status and len(messages) == 1 and "Traceback" not in done.stderr, done.stderr
    return messages[0]


def test_every_way_to_run_a_model_gives_the_same_objects():
    Path("labels.txt").write_text("square\n")
    words = "clip.y4m", *SMALL, "--passes", 3, "--labels", "labels.txt", "--detections", "-"
    alone = play("squares:talking", *words)
    assert alone.returncode == 0 and "a word from the model" in alone.stderr
    lines = [json.loads(line) for line in alone.stdout.splitlines()]
    assert len(lines) > FRAMES and {line["label"] for line in lines} == {"square"}
    assert play("squares.py:find", *words, ranks=3).stdout == alone.stdout
    by_module = sys.executable, "-m", "mailfab", "run", "--detector=squares:find", "clip.y4m", *words
    assert attempt(*by_module, env=os.environ | {"PATH": ""}).stdout == alone.stdout

    text = """with mailfab.Site(["clip.y4m"] * 2, detector(squares.find), passes=3) as site:
    found = [[each.source, each.frame, each.id] for each in site]
assert bool(found) == bool(site.summary) == (site.rank == 0) and site.ranks == 3
assert [each.frames for each in site.sources] == [squares.FRAMES] * 2
print(found or "", end="")"""
    done = program(text, ranks=3)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[line["source"], line["frame"], line["id"]] for line in lines]


def test_an_onnx_file_runs_on_several_ranks():
    need("onnx"), need("onnxruntime")
    model = write_onnx("tiny.onnx", CASES["yolox"][2], (1, 3, 96, 160), "uint8")
    done = play(model, "--passes", 2, "--classes", "person", "--summary", "-", "--frames", 3, ranks=2)
    assert done.returncode == 0, done.stderr
    assert "layout yolox" in done.stdout and json.loads(done.stdout)["detector"]["passes"] > 0


@pytest.mark.parametrize(
    ("model", "ranks", "message"),
    [
        ("raising", 1, "it raised ZeroDivisionError: division by zero (/"),
        ("raising_on_rank_1", 2, "it raised ZeroDivisionError"),
        ("raving", 1, "a confidence that is not from 0 to 1"),
        ("sleeping", 1, "--timeout"),
        ("holding_the_gil", 1, "--timeout"),
    ],
)
def test_a_model_that_fails_ends_the_command_and_loses_no_output(model, ranks, message):
    outputs = "--detections", "found.jsonl", "--summary", "summary.json"
    patience = ("--timeout", 4) if "--timeout" in message else ()
    done = play(f"squares:{model}", *SMALL, *outputs, "--passes", ranks, *patience, ranks=ranks)
    assert message in error_of(done, 1) and f"squares:{model}" in done.stderr
    assert json.loads(Path("summary.json").read_text())["frames"] > 0
    assert ranks > 1 or len(Path("found.jsonl").read_text().splitlines()) > 3


def test_a_model_that_hangs_at_once_ends_the_command():
    done = play("squares:holding_the_gil_at_once", "--timeout", 0.5)
    assert "has not opened after 5 s" in error_of(done, 1)


def test_a_model_that_hangs_ends_a_program():
    done = program('with mailfab.Site("clip.y4m", detector(squares.sleeping), timeout=4) as site: site.run()')
    assert done.returncode == 1 and "--timeout" in done.stderr.splitlines()[-1], done.stderr


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.onnx"], "absent.onnx cannot be used: it cannot be read: No such file"),
        (["squares:find", "--layout", "yolo"], "the layouts are yolox"),
        (["squares:find", "--labels", "absent.txt"], "absent.txt cannot be read"),
        (["squares:find", "--labels", "squares.py", "--detections", "./squares.py"], "holds the labels"),
        (["squares:find", "--summary", "squares.py"], "has the name of a module"),
        (["mine.so", "--picture", "64x64"], "--picture and --labels describe a model"),
        (["squares:find", "--confidence", "90"], "above 0 and at most 1, not '90'"),
    ],
)
def test_bad_input_gets_one_message(words, message, ranks):
    assert message in error_of(play(*words, ranks=ranks), 2)


def test_what_is_missing_is_named(tmp_path):
    assert "absent cannot be run" in error_of(play("a.onnx", env=ENV | {"MAILFAB_MODEL_PYTHON": "absent"}), 2)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    bare = ENV | {"MAILFAB_MODEL_PYTHON": str(tmp_path / "bare/bin/python")}
    assert "bare/bin/python -m pip install numpy onnxruntime" in error_of(play("a.onnx", env=bare), 1)
    libraries = {"LD_LIBRARY_PATH": f"{COMMAND.parents[1]}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    done = attempt(shutil.copy(COMMAND, "bare/bin"), "run", "--detector", "a.onnx", env=bare | libraries)
    assert "needs the mailfab package" in error_of(done, 1)


def test_a_file_in_the_current_folder_hides_no_module():
    Path("mailfab.py").write_text("raise SystemExit('the wrong one')")
    assert play("squares:find", *SMALL, "--frames", 2).returncode == 0


def test_ctrl_c_stops_the_command_in_order():
    words = COMMAND, "run", "--detector", "squares:talking", *SMALL, "--frames", "1000000", "--summary", "-"
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=ENV) as job:
        try:
            for _ in range(10):
                assert job.stderr.readline()
            job.send_signal(signal.SIGINT)
            summary, _ = job.communicate(timeout=60)
        finally:
            job.kill()
    assert job.returncode == 0 and 0 < json.loads(summary)["frames"] < 1000000


@pytest.mark.parametrize(
    "text",
    [
        'mailfab.Site("clip.y4m", tile=-1 if mailfab.launcher_rank() else 32)',
        'with mailfab.Site("clip.y4m") as site: 1 / 0 if site.rank else site.run()',
        'site = mailfab.Site("clip.y4m")\n1 / 0 if site.rank else site.run()',
    ],
)
def test_a_rank_of_a_program_that_fails_ends_the_others_promptly(text):
    start = time.monotonic()
    done = program(text, ranks=2)
    assert done.returncode == 1 and time.monotonic() - start < 45  # the deadline is 60 s


def test_a_program_that_never_closes_its_site_still_completes_the_outputs():
    text = 'site = mailfab.Site([], detector(squares.find), frames=10**6, summary="s.json")'
    done = program(f"{text}\nnext(each := iter(site))")
    assert (done.returncode, done.stderr) == (0, "") and json.loads(Path("s.json").read_text())["frames"] > 0


def test_the_package_loads_without_the_engine():
    text = """import sys
assert "libav" not in open("/proc/self/maps").read().replace("libavahi", "")
sys.modules["mailfab._engine"] = None
mailfab.Site()"""
    assert "UnavailableError: the camera engine cannot be loaded" in program(text).stderr
