"""A rank of test_leaving.py: a service with a detector of its own, which leaves on SIGUSR2."""

import signal

import mailfab
import numpy

detector = mailfab.Detector(lambda batch: [[] for _ in batch], picture=(64, 64), framework=numpy)
with mailfab.Site(
    {}, detector, service=True, backend="cpu", evict=4, on_message=lambda _, text: print(text, flush=True)
) as site:
    signal.signal(signal.SIGUSR2, lambda *_: site.leave())
    print(f"rank {site.rank} is open", flush=True)
    site.run()
