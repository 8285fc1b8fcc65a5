"""One rank of the test of expert routing: the example's layer, beside a reference for each token."""

import json
import sys

import mailfab
import torch
from running import EXAMPLES

sys.path.insert(0, str(EXAMPLES))
import experts


def reference(tokens, weights):
    weights = weights.cpu()
    for values, scales, chosen, gates in zip(*(part.cpu() for part in tokens), strict=True):
        token = (values.double().view(56, 128) * scales[:, None]).view(7168)
        down, up = weights[chosen].double().unbind(1)
        yield torch.einsum("e,eh,ehw->w", gates.double(), (down @ token).tanh(), up)


def worst_error(layer, tokens):
    out = torch.full(tokens.values.shape, torch.nan, dtype=torch.bfloat16, device=tokens.values.device)
    layer.forward(tokens, out)
    right = torch.stack(list(reference(tokens, layer.weights)))
    return ((out.cpu() - right).norm(dim=1) / right.norm(dim=1)).max().item()


with mailfab.Fabric() as fabric:
    device = fabric.device.info.backend
    torch.manual_seed(fabric.rank)
    layer = experts.Layer(fabric, most_tokens=24)
    tokens = experts.make_tokens(24 - 5 * fabric.rank, device)
    assert tokens.values.dtype == torch.float8_e4m3fn and tokens.experts.shape[1] == 8
    # The other ranks then get empty tensors.
    all_on_first_rank = tokens._replace(
        experts=torch.arange(8, device=device).expand_as(tokens.experts) * fabric.ranks
    )
    cases = tokens, all_on_first_rank, experts.make_tokens(1, device)
    errors = [worst_error(layer, case) for case in cases]
    copied = fabric.stats().bytes_device_copy + fabric.stats().bytes_through_host
    print(json.dumps({"rank": fabric.rank, "errors": errors, "copied": copied}) + "\n", end="")
