"""mailfab.Site, on clips of bright squares."""

import contextlib
import inspect
import itertools
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import mailfab
import numpy
import pytest
from squares import FRAMES, SIDE, find, place_of, write_clip

SQUARES = {"picture": (128, 128), "labels": ["square"], "framework": numpy}
DETECTOR = mailfab.Detector(find, **SQUARES)


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.y4m")


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_iterating_gives_the_objects_that_the_file_has(clip, tmp_path):
    file = tmp_path / "found.jsonl"
    with mailfab.Site({"gate": clip, "yärd": clip}, DETECTOR, passes=2, detections=file) as site:
        assert (site.rank, site.ranks, site.summary) == (0, 1, None)
        assert [(each.name, each.width, each.frames) for each in site.sources] == [
            ("gate", 320, 0),
            ("yärd", 320, 0),
        ]
        found = list(site)
    assert [(each.health, each.frames) for each in site.sources] == [("ended", FRAMES)] * 2
    assert 0 < site.summary["detector"]["passes"] <= 2 * FRAMES and site.closed

    written = lines_of(file)
    assert [(each.source, each.name, each.frame, each.id, each.class_id, each.label) for each in found] == [
        tuple(line[key] for key in ("source", "name", "frame", "id", "class", "label")) for line in written
    ]
    for each, line in zip(found, written, strict=True):
        numbers = each.time, each.confidence, each.x, each.y, each.width, each.height
        assert numbers == pytest.approx([line[key] for key in ("time", "confidence", *"xywh")], abs=0.06)
    for source in 0, 1:
        late = [each for each in found if each.source == source and each.frame >= 10]
        assert [each.frame for each in late] == list(range(10, FRAMES)) and len(
            {each.id for each in late}
        ) == 1
        for each in late:
            assert (each.x, each.y, each.width) == pytest.approx((*place_of(each.frame), SIDE), abs=5)


def test_a_callback_gets_the_rounds_on_the_callers_thread_and_the_model_has_one_of_its_own(clip):
    threads, own, rounds = [], threading.local(), []

    def counting(batch):
        own.calls = getattr(own, "calls", 0) + 1
        threads.append((threading.get_ident(), own.calls))
        return find(batch)

    with mailfab.Site(clip, mailfab.Detector(counting, **SQUARES)) as site:
        summary = site.run(
            lambda found: rounds.append((threading.get_ident(), {each.frame for each in found}))
        )
    assert summary is site.summary and len(rounds) > FRAMES // 2
    assert all(thread == threading.get_ident() and len(frames) == 1 for thread, frames in rounds)
    assert threads == [(threads[0][0], n + 1) for n in range(len(threads))]
    assert threads[0][0] != threading.get_ident()


def test_it_takes_the_commands_options_and_writes_its_outputs(clip, tmp_path):
    outputs = {name: tmp_path / f"{name}.out" for name in ("decisions", "summary", "report", "metrics")}
    mask = tmp_path / "mask.y4m"
    mask.write_bytes(b"YUV4MPEG2 W16 H16 F25:1 Cmono\nFRAME\n" + bytes(240) + b"\xff" * 16)
    sources = [clip, mailfab.Source(clip, "masked", mask)]
    options = {"tile": 32, "focus": 3, "cap": 2, "frames": 20, "weights": (1, 0, 1, 0), "verify": True}
    with mailfab.Site(sources, overlay=tmp_path / "overlay.y4m", **options, **outputs) as site:
        assert list(site) == []
    tiles = lines_of(outputs["decisions"])
    assert {(tile["source"], tile["w"]) for tile in tiles} == {(0, 32)}
    assert max(sum(tile["frame"] == frame for tile in tiles) for frame in range(20)) == 2
    assert site.summary == json.loads(outputs["summary"].read_text()) and site.sources[1].frames == 20
    assert "masked" in outputs["report"].read_text() and "mailfab_" in outputs["metrics"].read_text()
    assert (tmp_path / "overlay.y4m").read_bytes().count(b"FRAME\n") == 20


@pytest.mark.parametrize(
    ("filters", "reported"),
    [({"classes": ["Square"]}, True), ({"classes": [1]}, False), ({"confidence": 0.95}, False)],
)
def test_filters(clip, filters, reported):
    with mailfab.Site(
        clip, mailfab.Detector(find, **SQUARES | {"labels": ["square", "ring"]}), **filters
    ) as site:
        assert bool(list(site)) == reported


def test_a_config_gives_the_model_to_python_and_to_the_command(clip, tmp_path):
    (tmp_path / "beside.py").write_text(
        f"import sys\nsys.path.append({os.path.dirname(__file__)!r})\nfrom test_site import DETECTOR\n"
    )
    (tmp_path / "names.txt").write_text("box\n")
    config = tmp_path / "site.yaml"
    config.write_text(
        "detector: beside:DETECTOR\nlabels: names.txt\npasses: 2\nframes: 9\ndetections: found.jsonl\n"
        f"cameras:\n  gate: {{url: {os.path.basename(clip)}, classes: [box]}}\n"
    )
    subprocess.run([sys.executable, "-m", "mailfab", "run", "--config", config], check=True, cwd="/")
    written = [(line["name"], line["label"], line["frame"]) for line in lines_of(tmp_path / "found.jsonl")]
    with mailfab.Site(config=config, frames=5) as site:
        found = [(each.name, each.label, each.frame) for each in site]
    assert written[-1] == ("gate", "box", 8) and found == [each for each in written if each[2] < 5]
    assert site.summary["sources"][0]["frames"] == 5

    with pytest.raises(mailfab.ArgumentError, match="give no others"):
        mailfab.Site(clip, config=config)
    config.write_text("cameras: {}\npases: 2\n")
    with pytest.raises(
        mailfab.ArgumentError, match=r"site\.yaml:2: unknown key pases; the nearest is passes"
    ):
        mailfab.Site(config=config)


def test_a_program_changes_the_cameras_of_a_service(clip):
    names = []
    with mailfab.Site({"gate": clip}, DETECTOR, passes=2, service=True) as site:
        with pytest.raises(mailfab.ArgumentError, match="yard: --classes has 'cat'"):
            site.set_sources(mailfab.Source(clip, "yard", classes=["cat"]))
        for found in site:
            if not names:
                site.set_sources(mailfab.Source(clip, "yard", rate=5))
            names.append(found.name)
            if found.name == "yard" and found.frame >= 10:
                assert found.frame % 5 == 0
                break
    assert names[0] == "gate" and site.sources[1].name == "yard"
    with pytest.raises(mailfab.ClosedError):
        site.set_sources([])


def test_an_outage_counts_though_the_rounds_were_held_up_throughout():
    is_cut, is_back = threading.Event(), threading.Event()
    said = []

    def serve(listener):
        for is_first in True, False:
            with listener.accept()[0] as peer, contextlib.suppress(OSError):
                peer.recv(4096)
                peer.sendall(b"HTTP/1.0 200 OK\r\n\r\nYUV4MPEG2 W16 H16 F5:1 Cmono\n")
                for number in itertools.count():
                    peer.sendall(b"FRAME\n" + bytes([number % 256]) * 256)
                    if is_first and is_cut.wait(0.2):
                        break
                    if not is_first and not time.sleep(0.05) and number == 15:
                        is_back.set()

    def hold_up(kind, text):
        if is_back.is_set() and kind == "warning":
            said.append(text)
            site.stop()
        if kind == "progress" and site.sources[0].frames > 1 and not is_cut.is_set():
            is_cut.set()
            is_back.wait(30)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/door"
        with mailfab.Site(url, live=True, frames=200, on_message=hold_up) as site:
            site.run()
    assert site.sources[0].outages >= 1 and url in said[0]


def test_it_has_every_option_of_the_command():
    usage = subprocess.check_output([sys.executable, "-m", "mailfab", "--help"], text=True)
    options = set(re.findall(r"^  --(\w+)", usage, re.MULTILINE)) - {
        "help",
        "version",
        "quick",
        "json",
        "check",
    }
    assert len(options) > 25
    assert options <= {
        name for kind in (mailfab.Site, mailfab.Detector) for name in inspect.signature(kind).parameters
    }


@pytest.mark.parametrize("way", ["break", "stop", "raise", "ctrl-c", "callback"])
def test_a_run_that_is_cut_short_completes_its_outputs(tmp_path, way):
    clip, file = write_clip(tmp_path / "long.y4m", 400), tmp_path / "found.jsonl"

    def fail(_):
        raise KeyError

    def play():
        if way == "callback":
            site.run(fail)
        for _ in site:
            if way == "break":
                break
            {"stop": site.stop, "ctrl-c": lambda: signal.raise_signal(signal.SIGINT)}[way]()

    with mailfab.Site(clip, DETECTOR, detections=file) as site:
        if way in ("break", "stop"):
            play()
        else:
            with pytest.raises(KeyboardInterrupt if way == "ctrl-c" else KeyError):
                play()
    assert 0 < len(lines_of(file)) <= site.sources[0].frames < 400
    assert site.summary["frames"] == site.sources[0].frames


def test_a_slow_reader_loses_nothing(tmp_path):
    clip, frames = write_clip(tmp_path / "long.y4m", 150), []
    with mailfab.Site(clip, DETECTOR, detections=tmp_path / "found.jsonl") as site:
        for found in site:
            time.sleep(0 if frames else 1)
            frames.append(found.frame)
    assert frames == [line["frame"] for line in lines_of(tmp_path / "found.jsonl")] and len(frames) > 100


def test_a_model_that_raises_is_the_cause_and_what_it_found_is_kept(clip, tmp_path):
    calls, found = [], []

    def tiring(batch):
        calls.append(len(batch))
        return find(batch) if len(calls) < 20 else 1 / 0

    file = tmp_path / "found.jsonl"
    with mailfab.Site(clip, mailfab.Detector(tiring, **SQUARES), detections=file) as site:
        with pytest.raises(mailfab.StateError, match="tiring failed: it raised ZeroDivisionError") as raised:
            found.extend(site)
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert len(found) == len(lines_of(file)) > 5 and site.summary


def test_a_batch_that_is_kept_can_be_read_after_the_close(clip):
    kept = []
    with mailfab.Site(
        clip, mailfab.Detector(lambda batch: kept.append(batch) or find(batch), **SQUARES)
    ) as site:
        site.run()
    assert kept[-1].max() == pytest.approx(240 / 255, abs=0.07)


def test_messages_are_logged_or_given_to_a_callback(clip, caplog):
    with caplog.at_level(logging.INFO, "mailfab"), mailfab.Site(clip) as site:
        site.run()
    assert f"Played {FRAMES} frames" in caplog.text

    def refuse(kind, text):
        if kind == "summary":
            site.close()

    with mailfab.Site(clip, on_message=refuse) as site, pytest.raises(mailfab.StateError, match="call stop"):
        site.run()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"sources": "absent.y4m"}, mailfab.ArgumentError, "absent.y4m"),
        ({"sources": [7]}, TypeError, "int"),
        ({"sources": "a\0b"}, ValueError, "null"),
        ({"detector": "absent.onnx"}, mailfab.ArgumentError, "absent.onnx.*No such file"),
        ({"detector": "absent.so"}, mailfab.ArgumentError, "no file absent.so"),
        ({"detector": 7}, TypeError, "int"),
        ({"detector": DETECTOR, "classes": ["ring"]}, mailfab.ArgumentError, "'ring'.*square"),
        ({"detector": DETECTOR, "passes": 0}, mailfab.ArgumentError, "passes must be above 0"),
        ({"detector": DETECTOR, "passes": 5000}, mailfab.ArgumentError, "passes"),
        ({"detector": DETECTOR, "confidence": 2}, mailfab.ArgumentError, "confidence"),
        ({"tile": 30}, mailfab.ArgumentError, "multiple of 4"),
        ({"cap": -1}, mailfab.ArgumentError, "cap must lie between"),
        ({"crop": (64,)}, mailfab.ArgumentError, "a width and a height"),
        ({"weights": (1, 2)}, TypeError, "four numbers"),
        ({"decoder": "tpu"}, mailfab.ArgumentError, "auto, gpu, cpu"),
    ],
)
def test_bad_options_are_named(options, kind, message):
    with pytest.raises(kind, match=message):
        mailfab.Site(**options)


def test_a_site_plays_once_and_not_after_its_close(clip):
    with mailfab.Site(clip) as site:
        site.run()
        with pytest.raises(mailfab.StateError, match="once"):
            site.run()
    site.stop(), site.close()
    with pytest.raises(mailfab.ClosedError):
        list(site)
