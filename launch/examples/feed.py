"""Three processes make batches, and a fourth trains on them: torchrun --nproc-per-node 4 feed.py"""

import argparse
import json
from typing import Any

import mailfab
import torch

TRAINER, CLASSES, SIDE = 0, 4, 32
AHEAD = 4  # batches that each producer may have in flight
ITEMS_IN_A_BATCH = 3  # its two tensors, and the message itself


def make_batch(step: int, device: str) -> dict[str, Any]:
    """Stands in for loading and augmenting: noise, with a bright band whose place is the label."""
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(CLASSES, (64,), generator=generator)
    bands = torch.arange(SIDE) * CLASSES // SIDE == labels[:, None]
    images = torch.randn(64, 3, SIDE, SIDE, generator=generator) + bands[:, None, :, None]
    return {"images": images.to(device), "labels": labels.to(device), "step": step, "source": "bands"}


class Trainer:
    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Linear(3 * SIDE * SIDE, CLASSES).to(device)
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def step(self, batch: dict[str, Any]) -> float:
        loss = torch.nn.functional.cross_entropy(self.model(batch["images"].flatten(1)), batch["labels"])
        self.optimiser.zero_grad()
        torch.autograd.backward(loss)
        self.optimiser.step()
        return float(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps

    with mailfab.Fabric(focus_capacity=AHEAD * ITEMS_IN_A_BATCH) as fabric:
        producers = fabric.ranks - 1
        if producers == 0:
            parser.error("it needs a trainer and a producer: start it by torchrun --nproc-per-node 4")
        device = fabric.device.info.backend
        if device == "cuda":
            torch.cuda.set_device(fabric.device.info.ordinal)

        if fabric.rank == TRAINER:
            trainer = Trainer(device)
            # Taking turns makes the run repeatable. Without `origin`, the first batch to come is taken.
            losses = [trainer.step(fabric.recv(origin=1 + step % producers)) for step in range(steps)]
            print(json.dumps({"producers": producers, "losses": losses}))
        else:
            for step in range(fabric.rank - 1, steps, producers):
                fabric.send(TRAINER, make_batch(step, device))


if __name__ == "__main__":
    main()
