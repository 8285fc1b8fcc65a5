#!/usr/bin/env python3
"""Times torch.distributed's all_to_all_single on the rows of `mailfab bench route`, and prints them as JSON.

Run it by mpirun on one host. A step is one call for the rows and one for the answers. The rows are packed and
counted beforehand, and nothing is summed. Exit status 77 means no PyTorch or no GPU.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

SKIPPED = 77
EXPERTS, TOP_K = 256, 8
BYTES_OUT, BYTES_BACK = 7168 + 4 * 56 + 8 * TOP_K + 4, 2 * 7168
REPEATS = {1: 50, 128: 20, 4096: 3}  # by tokens

try:
    import torch
    import torch.distributed as dist
except ImportError:
    print("skipped: PyTorch is not installed", file=sys.stderr)
    sys.exit(SKIPPED)

RANK, RANKS = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])


def count_rows(sender: int, tokens: int) -> list[int]:
    ids = torch.rand(tokens, EXPERTS, generator=torch.Generator().manual_seed(sender)).topk(TOP_K).indices
    return [int((ids * RANKS // EXPERTS == rank).any(1).sum()) for rank in range(RANKS)]


def make_rows(sender: int, receiver: int, count: int, width: int) -> torch.Tensor:
    random = torch.Generator("cuda").manual_seed(sender * RANKS + receiver)
    return torch.randint(256, (count, width), dtype=torch.uint8, device="cuda", generator=random)


def measure(tokens: int) -> dict[str, object]:
    sent = count_rows(RANK, tokens)
    received = [count_rows(sender, tokens)[RANK] for sender in range(RANKS)]
    calls, expected = [], []
    for width, out, back in ((BYTES_OUT, sent, received), (BYTES_BACK, received, sent)):
        rows = torch.cat([make_rows(RANK, peer, count, width) for peer, count in enumerate(out)])
        expected.append(torch.cat([make_rows(peer, RANK, count, width) for peer, count in enumerate(back)]))
        calls.append((torch.zeros_like(expected[-1]), rows, back, out))
    times = []
    for _ in range(1 + REPEATS[tokens]):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        for call in calls:
            dist.all_to_all_single(*call)
        torch.cuda.synchronize()
        times.append((time.perf_counter_ns() - start) / 1e3)
    wrong = sum((call[0] != right).any(1).sum() for call, right in zip(calls, expected, strict=True))
    dist.all_reduce(wrong)
    return {
        "name": f"route.{tokens}.torch",
        "against": f"route.{tokens}",
        "unit": "us",
        "baseline": "all_to_all_single" + " over loopback" * (torch.cuda.device_count() < RANKS),
        "baseline_value": round(statistics.median(times[1:]), 1),
        "wrong": int(wrong),
    }


def main() -> None:
    if not torch.cuda.is_available():
        print("skipped: PyTorch sees no GPU", file=sys.stderr)
        sys.exit(SKIPPED)
    if torch.cuda.device_count() < RANKS:  # NCCL refuses ranks that share a GPU, unless they pose as hosts
        os.environ["NCCL_HOSTID"] = f"rank-{RANK}"
    device = torch.device("cuda", RANK % torch.cuda.device_count())
    torch.cuda.set_device(device)
    store = Path(tempfile.gettempdir(), f"mailfab-all-to-all-{os.getppid()}")
    dist.init_process_group("nccl", store.as_uri(), rank=RANK, world_size=RANKS, device_id=device)
    rows = [measure(tokens) for tokens in REPEATS]
    dist.destroy_process_group()
    if RANK == 0:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
