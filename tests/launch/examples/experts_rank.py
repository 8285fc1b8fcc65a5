"""usage: experts_rank.py TOKENS WIDTH INNER   One rank of the example's layer, beside a plain reference.

The reference routes nothing: each rank applies its experts to all ranks' tokens, and gloo adds the parts.
"""

import json
import sys

import mailfab
import torch
import torch.distributed as dist
from running import EXAMPLES

sys.path.insert(0, str(EXAMPLES))
import experts

TOKENS, WIDTH, INNER = map(int, sys.argv[1:])
SCALE = 2.5


def choose(logits, bias):
    """The weights [tokens, 256], which are 0 for the experts that are not chosen."""
    scores = logits.double().sigmoid()
    biased = (scores + bias).view(-1, 8, 32)
    worst_groups = biased.topk(2).values.sum(2).topk(4, largest=False).indices
    ids = biased.scatter(1, worst_groups[..., None].expand(-1, -1, 32), -torch.inf).flatten(1).topk(8).indices
    chosen = torch.zeros_like(scores).scatter(1, ids, scores.gather(1, ids))
    return (SCALE * chosen / chosen.sum(1, keepdim=True)).float()


def dense(matrix, scales):
    return matrix.float() * torch.kron(scales, scales.new_ones(128, 128))


def reference(all_tokens, matrices, first):
    weights = torch.cat([choose(*tokens[:2]) for tokens in all_tokens])
    rows = torch.cat(
        [values.float() * scales.T.repeat_interleave(128, 1) for _, _, values, scales in all_tokens]
    )
    total = torch.zeros_like(rows)
    for index, (up, up_scales, down, down_scales) in enumerate(zip(*matrices, strict=True)):
        own = weights[:, first + index] > 0
        linear, gate = (rows[own] @ dense(up, up_scales).T).chunk(2, 1)
        total[own] += weights[own, first + index, None] * (
            (gate * gate.sigmoid() * linear) @ dense(down, down_scales).T
        )
    total = total.cpu()
    dist.all_reduce(total)
    return total.split([len(tokens[0]) for tokens in all_tokens])


def worst_error(layer, matrices, all_tokens, rank):
    first = layer.router.first_expert
    tokens = all_tokens[rank]
    out = torch.full(tokens[2].shape, torch.nan, dtype=torch.bfloat16, device=tokens[2].device)
    layer(*tokens, *matrices, first, SCALE, out)
    once = out.clone()
    if layer.router.on_stream:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            layer(*tokens, *matrices, first, SCALE, out)
        out.fill_(torch.nan)
        graph.replay()
    assert layer.router.check() == frozenset() and torch.equal(out, once)
    right = reference(all_tokens, matrices, first)[rank]
    return ((out.cpu() - right).norm(dim=1) / right.norm(dim=1)).max().item() if len(out) else 0


dist.init_process_group("gloo")
with mailfab.Fabric() as fabric:
    device = experts.choose_device(fabric)
    layer = experts.Layer(fabric, TOKENS, WIDTH)
    matrices = experts.make_experts(layer.router, WIDTH, INNER, device)
    even = [experts.make_tokens(rank, TOKENS, WIDTH, device) for rank in range(fabric.ranks)]
    # Rank 0 brings nothing, and owns every expert that is chosen.
    skewed = [experts.make_tokens(50 + rank, rank, WIDTH, device) for rank in range(fabric.ranks)]
    for _, bias, _, _ in skewed:
        bias[:8] = 4
    errors = [worst_error(layer, matrices, case, fabric.rank) for case in (even, skewed)]
    print(json.dumps({"rank": fabric.rank, "errors": errors}) + "\n", end="")
dist.destroy_process_group()
