"""Routes FP8 tokens to the ranks that own their experts, and gathers the results in bf16."""

import argparse
import json
from typing import NamedTuple

import mailfab
import torch
from torch import Tensor

WIDTH, GROUP, EXPERTS, TOP = 7168, 128, 256, 8
HIDDEN = 8  # the experts are small, so that all of them fit any machine


class Tokens(NamedTuple):
    values: Tensor  # e4m3 [n, WIDTH]
    scales: Tensor  # float32 [n, WIDTH / GROUP]
    experts: Tensor  # int64 [n, TOP]
    gates: Tensor  # float32 [n, TOP]


def make_tokens(count: int, device: str) -> Tokens:
    groups = torch.randn(count, WIDTH // GROUP, GROUP, device=device)
    scales = groups.abs().amax(-1) / torch.finfo(torch.float8_e4m3fn).max
    scores, experts = torch.randn(count, EXPERTS, device=device).topk(TOP)
    return Tokens(
        (groups / scales[..., None]).flatten(1).to(torch.float8_e4m3fn), scales, experts, scores.softmax(1)
    )


def apply_experts(tokens: Tokens, weights: Tensor, experts: range) -> Tensor:
    """The part of each token's result that these experts give."""
    inputs = tokens.values.float() * tokens.scales.repeat_interleave(GROUP, 1)
    result = torch.zeros_like(inputs)
    for expert in experts:
        rows, slots = torch.where(tokens.experts == expert)
        down, up = weights[expert]
        result[rows] += tokens.gates[rows, slots, None] * ((inputs[rows] @ down.T).tanh() @ up)
    return result


class Layer:
    """Rank r owns the experts r, r + ranks, and so on. A token goes to a rank at most once."""

    def __init__(self, fabric: mailfab.Fabric, most_tokens: int) -> None:
        self.fabric = fabric
        self.pool = mailfab.Pool(
            fabric.device, most_tokens * WIDTH * 2, (len(Tokens._fields) + 1) * fabric.ranks
        )
        weights = torch.randn(EXPERTS, 2, HIDDEN, WIDTH, generator=torch.Generator().manual_seed(0))
        self.weights = weights.to(fabric.device.info.backend) * WIDTH**-0.5

    def lend(self, rank: int, tensor: Tensor, dtype: torch.dtype, tag: int = 0) -> None:
        with self.pool.acquire(tensor.shape, dtype) as block:  # a peer on this host reads it in place
            self.fabric.send(rank, block.to(torch).copy_(tensor), tag=tag)

    def receive(self, each: int) -> mailfab.Batch:
        count = each * self.fabric.ranks
        batch = self.fabric.focus.pop_bulk(count, least=count)
        self.fabric.agree()  # so that nothing of the next step overtakes this one
        return batch

    def forward(self, tokens: Tokens, out: Tensor) -> None:
        """Collective. Fills `out`, which is bf16 [n, WIDTH]."""
        ranks = self.fabric.ranks
        rows = [(tokens.experts % ranks == rank).any(1).nonzero()[:, 0] for rank in range(ranks)]
        for rank in range(ranks):
            for tag, part in enumerate(tokens):
                self.lend(rank, part[rows[rank]], part.dtype, tag)

        with self.receive(len(tokens)) as leases:
            parts = {(lease.origin, lease.tag): lease.to(torch) for lease in leases}
            for rank in range(ranks):
                theirs = Tokens(*(parts[rank, tag] for tag in range(len(tokens))))
                result = apply_experts(theirs, self.weights, range(self.fabric.rank, EXPERTS, ranks))
                self.lend(rank, result, torch.bfloat16)

        with self.receive(1) as leases:
            total = torch.zeros_like(out, dtype=torch.float32)
            for lease in sorted(leases, key=lambda lease: lease.origin):  # the same sum in every run
                total[rows[lease.origin]] += lease.to(torch)
            out.copy_(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128, help="on each rank")
    count = parser.parse_args().tokens

    with mailfab.Fabric() as fabric:
        device = fabric.device.info.backend
        if device == "cuda":
            torch.cuda.set_device(fabric.device.info.ordinal)
        torch.manual_seed(fabric.rank)
        layer, tokens = Layer(fabric, count), make_tokens(count, device)
        out = torch.empty(count, WIDTH, dtype=torch.bfloat16, device=device)
        layer.forward(tokens, out)

        alone = apply_experts(tokens, layer.weights, range(EXPERTS))
        worst = ((out - alone).norm(dim=1) / alone.norm(dim=1)).max().item()
        facts = {"rank": fabric.rank, "worst_error": worst, "bytes_zero_copy": fabric.stats().bytes_zero_copy}
        print(json.dumps(facts) + "\n", end="")


if __name__ == "__main__":
    main()
