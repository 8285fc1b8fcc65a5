"""A job whose ranks can be sent signals at chosen rounds."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from support import BACKEND, MAILFAB, RANKS, ROOT, Case

PATIENCE_S = 60
TRANSPORTS = {"cpu": ("shm", "mpi"), "cuda": ("p2p", "nccl")}[BACKEND]


def has_ulfm():
    if os.environ.get("MAILFAB_TEST_GROUP") == "peers":  # which outlive a rank as they are
        return True
    words = [ROOT / "launch" / "has-ulfm", os.environ.get("MAILFAB_MPIRUN", "mpirun")]
    return subprocess.run(words, timeout=PATIENCE_S).returncode == 0


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class SignalledCase(Case):
    launcher = (RANKS,)

    def pid(self, rank):
        return int((self.folder / f"pid.{rank}").read_text())

    def last_round(self):
        with contextlib.suppress(FileNotFoundError), self.decisions.open("rb") as lines:
            lines.seek(max(0, self.decisions.stat().st_size - 400))
            whole = lines.read().split(b"\n")[1:-1]
            return json.loads(whole[-1])["round"] if whole else -1
        return -1

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self.assertLess(time.monotonic(), deadline, self.log.read_text())
            time.sleep(0.002)

    def reach_round(self, number):
        self.wait_until(lambda: self.last_round() >= number or self.job.poll() is not None)
        self.assertGreaterEqual(self.last_round(), number, self.log.read_text())

    @contextlib.contextmanager
    def running(self, ranks, *words, ulfm=False):
        """On leaving, the job has ended, and has left no process and no shared-memory file of ours."""
        self.log = self.folder / "log"
        self.decisions.unlink(missing_ok=True)
        note_pid = (
            "sh",
            "-c",
            'echo $$ >"$0/pid.${MAILFAB_RANK:-$OMPI_COMM_WORLD_RANK}" && exec "$@"',
            self.folder,
        )
        run = (MAILFAB, "run", "--backend", BACKEND, "--decisions", self.decisions, "--summary", self.summary)
        flags = ("--with-ft", "ulfm") if ulfm else ()
        command = [
            os.fspath(word) if isinstance(word, os.PathLike) else str(word)
            for word in (*self.launcher, ranks, *flags, *note_pid, *run, *words)
        ]
        with self.log.open("w") as log:
            self.job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        pids = []
        try:
            self.reach_round(1)
            pids = [self.pid(rank) for rank in range(ranks)]
            for pid in pids[:ranks]:
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    with contextlib.suppress(OSError):  # a reader's thread ends with its source
                        pids += map(int, children.read_text().split())
            yield
            self.wait_until(lambda: self.job.poll() is not None and not any(map(is_running, pids)))
        finally:
            for pid in filter(is_running, pids):
                os.kill(pid, signal.SIGKILL)
            self.job.terminate()
            self.job.wait()
        self.assertEqual([name for name in os.listdir("/dev/shm") if "mailfab" in name], [])

    def assert_whole_lines(self):
        text = self.decisions.read_text()
        self.assertTrue(text.endswith("\n"))
        self.assertIn("reason", json.loads(text.splitlines()[-1]))
