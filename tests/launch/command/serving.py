"""Runs `mailfab serve` as a site's engineer would: edits its file, signals it, and reads what it writes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

from signalled import is_running
from support import BACKEND, MAILFAB, RANKS, mailfab, skip

PATIENCE_S = 90
STEADY_RATE = 2  # a stream's frames are dropped after four of them, which at this rate no loaded machine does


def require_yaml():
    if "no LibYAML" in mailfab("info", "--backend", "cpu").stdout:
        skip("LibYAML is not installed")


def whole_lines(path):
    with contextlib.suppress(FileNotFoundError):
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
    return []


class Service:
    """Its outputs lie in `folder`. Leaving it stops it in order, unless it was killed."""

    def __init__(self, folder, cameras, ranks=1, env=None, flags=(), **keys):
        self.folder, self.ranks, self.is_killed = folder, ranks, False
        self.config, self.log = folder / "site.yaml", folder / "log"
        self.keys = {"backend": BACKEND, "decisions": "tiles.jsonl", "metrics": "site.prom"} | keys
        self.keys = {key: value for key, value in self.keys.items() if value is not None}
        self.save(cameras)
        (folder / "site.prom").unlink(missing_ok=True)
        note_pid = (
            "sh",
            "-c",
            'echo $$ >"$0/pid.${MAILFAB_RANK:-${OMPI_COMM_WORLD_RANK:-0}}" && exec "$@"',
            folder,
        )
        words = (
            *((RANKS, str(ranks), *flags) if ranks > 1 else ()),
            *note_pid,
            MAILFAB,
            "serve",
            self.config,
        )
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (env or {})
            )
        self.pids = []

    def __enter__(self):
        try:
            self.wait_until(lambda: self.metric("rounds_total") is not None)
        except BaseException:
            self.job.terminate()
            raise
        self.pids = [int((self.folder / f"pid.{rank}").read_text()) for rank in range(self.ranks)]
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None and not self.is_killed:
                os.kill(self.pids[-1], signal.SIGTERM)
                assert self.job.wait(PATIENCE_S) == 0, self.said()
        finally:
            self.kill()

    def kill(self):
        self.is_killed = True
        for pid in filter(is_running, self.pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.job.wait(PATIENCE_S)

    def text_of(self, cameras, **keys):
        lines = [f"{key}: {json.dumps(value, default=str)}" for key, value in (self.keys | keys).items()]
        entries = [
            f"  {json.dumps(name)}: {json.dumps(entry, default=str)}" for name, entry in cameras.items()
        ]
        return "\n".join([*lines, "cameras:", *entries, ""])

    def save(self, cameras, **keys):
        """As an editor does, by a rename."""
        draft = self.folder / "site.yaml.new"
        draft.write_text(cameras if isinstance(cameras, str) else self.text_of(cameras, **keys))
        draft.rename(self.config)

    def said(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert time.monotonic() < deadline and self.job.poll() is None, self.said()
            time.sleep(0.02)
        return found

    def hear(self, text, times=1):
        self.wait_until(lambda: self.said().count(text) >= times)

    def metric(self, name, camera=None, label=""):
        with contextlib.suppress(FileNotFoundError):
            for line in (self.folder / "site.prom").read_text().splitlines():
                if (
                    re.match(rf"mailfab_{name}\b", line)
                    and label in line
                    and (not camera or f'name="{camera}"' in line)
                ):
                    return float(line.rpartition(" ")[2])
        return None

    def lines(self, name, file="tiles.jsonl"):
        return [line for line in whole_lines(self.folder / file) if line["name"] == name]

    def see(self, name, condition=lambda line: True, file="tiles.jsonl"):
        """Waits for a new line of that camera."""
        before = len(self.lines(name, file))
        return self.wait_until(lambda: list(filter(condition, self.lines(name, file)[before:])))[0]
