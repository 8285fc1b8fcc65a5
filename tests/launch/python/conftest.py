import importlib
import sys

import mailfab
import pytest
from kit import BACKEND, ON_GPU


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs the cuda backend")
    config.addinivalue_line("markers", "cpu: needs the cpu backend")
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnraisableExceptionWarning")
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnhandledThreadExceptionWarning")


def pytest_collection_modifyitems(items):
    """What makes no sense on this backend runs in the other one's suite."""
    items[:] = [item for item in items if not item.get_closest_marker("cpu" if ON_GPU else "gpu")]


def pytest_terminal_summary(terminalreporter):
    for reason in sorted({report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}):
        terminalreporter.write_line(f"skipped: {reason.removeprefix('Skipped: ')}")


def need(name):
    try:
        module = importlib.import_module(name)
    except ImportError:
        pytest.skip(f"{name.partition('.')[0]} is not installed")
    if ON_GPU and name == "torch" and not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    if ON_GPU and name == "jax.numpy" and sys.modules["jax"].default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return module


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def cupy():
    return need("cupy")


@pytest.fixture
def jnp():
    return need("jax.numpy")


FRAMEWORKS = ["torch", "cupy" if ON_GPU else "numpy", "jax.numpy"]


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return need(request.param)


@pytest.fixture(params=FRAMEWORKS)
def other_framework(request):
    return need(request.param)


@pytest.fixture
def device():
    with mailfab.Device(BACKEND, timeout=20) as opened:
        yield opened


@pytest.fixture
def focus(device):
    return mailfab.FocusMailbox(device, 8)


@pytest.fixture
def fabric():
    with mailfab.Fabric(backend=BACKEND, timeout=60, focus_capacity=64) as opened:
        yield opened
