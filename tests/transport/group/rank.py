"""usage: rank.py WAY [WORD...]   One rank of test_starting.py. It prints a line for each good fabric."""

import os
import sys

import mailfab
import numpy as np


def exchange(fabric, rank, ranks, far=()):
    assert (fabric.rank, fabric.ranks) == (rank, ranks) and fabric.tolerates_loss
    assert {peer for peer in range(ranks) if fabric.link_info(rank, peer).kind in ("zmq", "nccl")} == set(far)
    sent, got = fabric.device.zeros(1000, "uint8"), np.zeros(1000, np.uint8)
    fabric.device.copy(sent, np.full(1000, rank, np.uint8))
    fabric.send((rank + 1) % ranks, sent)
    with fabric.focus.pop() as lease:
        fabric.device.copy(got, lease)
        fabric.device.finish()
    assert (got == (rank - 1) % ranks).all()
    fabric.flush()
    os.write(1, b"through\n")


def by_name(name, rank):
    with mailfab.Fabric(name=name, rank=int(rank), ranks=2) as fabric:
        exchange(fabric, int(rank), 2)


def by_peers():
    peers, rank, secret = (os.environ.pop(f"MAILFAB_{name}") for name in ("PEERS", "RANK", "SECRET"))
    with mailfab.Fabric(peers=peers.split(","), rank=int(rank), secret=secret) as fabric:
        exchange(fabric, int(rank), 2)


def forking():
    with mailfab.Fabric() as fabric:
        for status in 0, 1:
            if (child := os.fork()) == 0:
                sys.exit(status)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
        exchange(fabric, mailfab.launcher_rank(), 2)


def without_torch():
    with mailfab.Fabric() as first, mailfab.Fabric() as second:
        exchange(first, int(os.environ["RANK"]), 2)
        exchange(second, mailfab.launcher_rank(), 2)
    assert "torch" not in sys.modules


def around_torch(hosts):
    import torch
    from torch import distributed

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    far = set(range(ranks)) - {rank} if hosts == "2" else ()
    with mailfab.Fabric() as before:
        distributed.init_process_group("gloo")
        with mailfab.Fabric() as after:
            total = torch.ones(1)
            distributed.all_reduce(total)
            assert total.item() == ranks
            exchange(before, rank, ranks, far)
            exchange(after, rank, ranks, far)
    distributed.destroy_process_group()


def spawned(path, rank):
    """As torch.multiprocessing.spawn leaves a process: with no variable, and a process group."""
    from torch import distributed

    rank = int(rank)
    distributed.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=3)
    pair = distributed.new_group([1, 2])
    with mailfab.Fabric() as fabric:
        exchange(fabric, rank, 3)
    try:
        with mailfab.Fabric(pair) as fabric:
            exchange(fabric, rank - 1, 2)
    except mailfab.ArgumentError as error:
        assert rank == 0 and "no member" in str(error)
    distributed.barrier()
    distributed.destroy_process_group()


globals()[sys.argv[1]](*sys.argv[2:])
