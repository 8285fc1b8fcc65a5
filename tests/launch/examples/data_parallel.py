"""A rank of a DistributedDataParallel job. It trains without a fabric, and then again beside one."""

import json
import os

import mailfab
import torch
from torch import distributed

STEPS = 12
DEVICE = os.environ["MAILFAB_BACKEND"]


def make_batch(rank, step):
    inputs = torch.randn(32, 64, generator=torch.Generator().manual_seed(1000 * rank + step)).to(DEVICE)
    return {"inputs": inputs, "targets": inputs[:, :4].tanh(), "step": step}


def train(batches):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 4))
    model = torch.nn.parallel.DistributedDataParallel(layers.to(DEVICE))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for batch in batches:
        loss = torch.nn.functional.mse_loss(model(batch["inputs"]), batch["targets"])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def batches_from_a_neighbour(fabric):
    """Each rank makes the next rank's batches one step ahead, so that one is in flight during each step."""
    after = (fabric.rank + 1) % fabric.ranks
    records = mailfab.Subscription(fabric.inbox)
    fabric.send(after, make_batch(after, 0))
    for step in range(STEPS):
        fabric.send(after, make_batch(after, step + 1))
        fabric.outbox.push(bytes([step]))
        batch = fabric.recv()
        assert batch["step"] == step
        yield batch
        assert [records.pop()[0] for _ in range(fabric.ranks - 1)] == [step] * (fabric.ranks - 1)


def main():
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    gpu = rank % torch.cuda.device_count() if DEVICE == "cuda" else None
    if gpu is not None:
        torch.cuda.set_device(gpu)
    # NCCL refuses ranks that share a GPU.
    distributed.init_process_group(
        "nccl" if gpu is not None and torch.cuda.device_count() >= ranks else "gloo"
    )
    alone = train(make_batch(rank, step) for step in range(STEPS))
    with mailfab.Fabric(distributed.group.WORLD, gpu=gpu) as fabric:
        beside = train(batches_from_a_neighbour(fabric))
        sent = fabric.stats().tensors_sent
    distributed.destroy_process_group()
    print(json.dumps({"rank": rank, "alone": alone, "beside": beside, "sent": sent}) + "\n", end="")


if __name__ == "__main__":
    main()
