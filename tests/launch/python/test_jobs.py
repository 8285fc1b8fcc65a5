"""Jobs of two ranks: how they end when one goes wrong, and mpi4py."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest
from kit import BACKEND, ROOT, run_python

TIMED_OUT = (124, 137)
# A hang would last the fabric's deadline, which is far beyond the launcher's limit.
START = "import gc, sys, time, mailfab\nfabric = mailfab.Fabric(COMM, timeout=600)\n"
FAULTS = {
    "raises in its with block": "with fabric:\n    1 / 0 if fabric.rank else time.sleep(600)",
    "raises within rounds": "with fabric, mailfab.Rounds(fabric, {fabric.rank: 1}, 1):\n"
    "    1 / 0 if fabric.rank else time.sleep(600)",
    "raises with no with block": "1 / 0 if fabric.rank else time.sleep(600)",
    "exits with a status": "with fabric:\n    sys.exit(3) if fabric.rank else time.sleep(600)",
    "skips close": "None if fabric.rank else time.sleep(600)",
    "drops the fabric": "time.sleep(0 if fabric.rank else 600)\ndel fabric\ngc.collect()",
}


def with_mpi4py(source):
    if not importlib.util.find_spec("mpi4py"):
        pytest.skip("mpi4py is not installed")
    return "from mpi4py import MPI\n" + source.replace("COMM,", "MPI.COMM_WORLD,")


def assert_fails_promptly(source):
    done = run_python(source, ranks=2, limit=40)
    assert done.returncode not in (0, *TIMED_OUT) and "Fatal Python error" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("fault", FAULTS)
def test_the_job_ends_promptly_when_one_rank(fault):
    done = assert_fails_promptly(START.replace("COMM, ", "") + FAULTS[fault])
    assert "ZeroDivisionError" in done.stderr or "raises" not in fault


@pytest.mark.parametrize("fault", ["raises in its with block", "skips close"])
def test_the_job_ends_promptly_under_mpi4py_when_one_rank(fault):
    assert_fails_promptly(with_mpi4py(START + FAULTS[fault]))


def test_the_other_rank_is_told_the_cause():
    done = assert_fails_promptly("""
        import time, mailfab
        try:
            with mailfab.Fabric(timeout=600) as fabric:
                fabric.focus.pop() if fabric.rank == 0 else {}["weights"]
        except KeyError:
            time.sleep(600)
    """)
    assert "PeerError" in done.stderr and "KeyError: 'weights'" in done.stderr


def test_ctrl_c_ends_a_collective_call():
    done = assert_fails_promptly("""
        import os, signal, threading, time, mailfab
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with mailfab.Fabric(timeout=600) as fabric:
            if fabric.rank == 1:
                time.sleep(600)
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            fabric.allgather(b"a")
    """)
    assert "KeyboardInterrupt" in done.stderr


def test_a_successful_exit_within_the_with_block_closes_in_order():
    done = run_python("import sys, mailfab\nwith mailfab.Fabric():\n    sys.exit()", ranks=2)
    assert done.returncode == 0, done.stderr


def test_it_runs_on_the_callers_communicators_at_a_low_thread_level():
    source = """
import threading, mailfab
world = MPI.COMM_WORLD
with mailfab.Fabric(world.Split(world.rank)) as alone:
    assert (alone.rank, alone.ranks) == (0, 1)
with mailfab.Fabric(world.Split(0, -world.rank)) as fabric:
    assert (fabric.rank, fabric.ranks) == (1 - world.rank, 2)
    fabric.send(1 - fabric.rank, fabric.device.zeros(3), tag=world.rank)
    heard = []
    def work():
        heard.append(fabric.focus.pop().tag)
        try:
            fabric.progress()
        except mailfab.StateError as error:
            heard.append(str(error))
    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        fabric.progress()
    assert heard[0] == 1 - world.rank and "thread level" in heard[1], heard
assert world.allreduce(1) == 2
"""
    done = run_python("import mpi4py\nmpi4py.rc.thread_level = 'funneled'\n" + with_mpi4py(source), ranks=2)
    assert done.returncode == 0, done.stderr


@pytest.mark.cpu
def test_the_comparison_with_torchs_queue_checks_out(torch):
    command = [
        sys.executable,
        "-B",
        ROOT / "tests/peers/torch_queue.py",
        "--backend",
        BACKEND,
        "--scale",
        "100",
    ]
    rows = json.loads(subprocess.check_output(command, timeout=150))
    assert [(row["wrong"], row["ratio"] > 0) for row in rows] == [(0, True)] * 6


def test_the_comparison_on_fresh_tensors_checks_out(torch):
    command = [sys.executable, "-B", ROOT / "tests/peers/torch_fresh.py", "--backend", BACKEND, "--quick"]
    rows = json.loads(subprocess.check_output(command, timeout=150))
    names = ["python.fresh", "python.fresh.large", "python.messages"]
    assert [(row["name"], row["wrong"]) for row in rows] == [(name, 0) for name in names]


DYING_SENDER = """
import os, pathlib, signal, sys, time, mailfab
sent = pathlib.Path(sys.argv[1])
with mailfab.Fabric(timeout=60) as fabric:
    tensors = [fabric.device.zeros(4)] * 3
    fabric.agree()
    if fabric.rank == 1:  # the bytes exceed the ring to rank 0, and nothing moves the rest
        fabric.send(0, {"tensors": tensors, "bytes": bytes(4 << 20)})
        sent.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if fabric.rank == 2:
        fabric.send(0, {"tensors": tensors, "from": 2})
    if fabric.rank == 0:
        while not sent.exists():
            time.sleep(0.01)
        try:
            print(fabric.recv(origin=1))
        except mailfab.PeerError as error:
            print(error)
        message = fabric.recv()
        print(message["from"], len(message["tensors"]), fabric.focus.try_pop())
    fabric.agree()
"""


def test_nothing_is_seen_of_a_message_whose_sender_dies_in_it(tmp_path):
    done = subprocess.run(
        [
            ROOT / "tests/support/peers",
            "3",
            "--with-ft",
            "ulfm",
            sys.executable,
            "-B",
            "-c",
            DYING_SENDER,
            tmp_path / "sent",
        ],
        env=os.environ | {"MAILFAB_PROGRESS": "manual"},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (done.returncode, done.stdout) == (0, "rank 1 is lost\n2 3 None\n"), done.stderr
