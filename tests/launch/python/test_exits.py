"""The interpreter ends cleanly, whatever is still out."""

import pytest
from kit import ON_GPU, run_python

START = """
import ctypes, math, os, threading, time, mailfab, numpy, kit
fabric = mailfab.Fabric()
pool = mailfab.Pool(fabric.device, 256, 4)
own = fabric.device.zeros(4)
fabric.focus.push_bulk([own if kit.ON_GPU else numpy.ones(4), pool.acquire(4), own], on_end=lambda *end: None)
leases = list(fabric.focus.pop_bulk(2))
"""

ENDS = {
    "with leases, views and waiting tensors": "views = [lease.__dlpack__() for lease in leases]",
    "with all of it in a cycle": "fabric.cycle = (fabric, leases, pool, pool.acquire(4).__dlpack__())",
    "with deleters that run after the interpreter has ended": """
for tensor in [*leases, own]:
    managed = kit.take(tensor)
    ctypes.CDLL(None).__cxa_atexit(ctypes.c_void_p(managed.deleter), ctypes.byref(managed), None)
fabric.close()
""",
    "with threads that still wait": """
fabric.send(0, own)
for wait in (fabric.flush, mailfab.Subscription(fabric.inbox).pop):
    threading.Thread(target=wait, daemon=True).start()
time.sleep(0.1)
""",
}


@pytest.mark.parametrize("how", ENDS)
def test_exit_is_clean(how):
    done = run_python(START + ENDS[how] + "\nprint('end')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "end\n", "")


def test_a_frameworks_views_outlive_the_interpreter(torch):
    source = (
        f"import torch\n{START}\nfabric.focus.push(torch.ones(4, device='{'cuda' if ON_GPU else 'cpu'}'))\n"
    )
    done = run_python(
        source + "torch.views = [lease.to(torch) for lease in [*leases, *fabric.focus.pop_bulk(2)]]"
    )
    assert (done.returncode, done.stderr) == (0, "")
