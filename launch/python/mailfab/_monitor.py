"""A fabric's telemetry over HTTP."""

from . import _native
from ._common import Resource
from ._fabric import Fabric
from ._site import load_engine


class Monitor(Resource):
    """Serves a live page, /metrics, /api/summary and /healthz at `url`, until it or its fabric is closed.

    It shows this rank's mailboxes and the job's rounds, and is not collective. `listen` is a port or
    "HOST:PORT"; the default is 8420 plus the rank, on loopback, and 0 is any port. Any other address needs
    `token`, or MAILFAB_TOKEN. `hosts` are more names for the Host header, with commas between.
    """

    url: str

    def __init__(
        self,
        fabric: Fabric,
        listen: int | str | None = None,
        *,
        token: str | None = None,
        hosts: str | None = None,
    ) -> None:
        address = None if listen is None else str(listen)
        calls = load_engine().monitor_calls()
        self._handle, self.url = _native.monitor_open(fabric._handle, calls, address, token, hosts)
        fabric._borrowed[self] = self  # it serves on, also if the program keeps no name for it
        self._kept_in = fabric._borrowed

    def close(self) -> None:
        """Stops serving, if it still serves."""
        super().close()
        self._kept_in.pop(self, None)
