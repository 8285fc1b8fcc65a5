"""A mixture-of-experts layer in FP8, with its 256 experts spread over the ranks. Start it by torchrun."""

import argparse
import json
import time

import mailfab
import torch
from torch import Tensor

EXPERTS, TOP_K, GROUPS, TOP_GROUPS = 256, 8, 8, 4
BLOCK = 128  # values share a scale: a run of a row, or a square of a matrix
ALIGN = 64  # rows in a tile of the products
FP8 = torch.float8_e4m3fn


def multiply(
    rows: Tensor, row_scales: Tensor | None, experts: Tensor, matrices: Tensor, scales: Tensor
) -> Tensor:
    """Each row times the transpose of its expert's matrix, in bf16."""
    out = rows.new_empty(len(rows), matrices.shape[1], dtype=torch.bfloat16)
    if rows.is_cuda:
        from grouped_product import fill_products

        fill_products(out, rows, row_scales, experts, matrices, scales, ALIGN, BLOCK)
        return out
    for expert, matrix in enumerate(matrices):
        own = experts == expert
        inputs = rows[own].float() * (
            1 if row_scales is None else row_scales[own].repeat_interleave(BLOCK, 1)
        )
        factors = scales[expert].repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        out[own] = (inputs @ (matrix.float() * factors).T).bfloat16()
    return out


class Layer:
    def __init__(self, fabric: mailfab.Fabric, max_tokens: int, width: int) -> None:
        self.router = mailfab.Router(
            fabric, experts=EXPERTS, top_k=TOP_K, max_rows=max_tokens, width=width, dtype=FP8, flights=1
        )

    def __call__(
        self,
        routing_logits: Tensor,  # [T, 256]
        routing_bias: Tensor,  # [256]
        hidden_states: Tensor,  # FP8 [T, 7168]
        hidden_states_scale: Tensor,  # [56, T]
        up_weights: Tensor,  # FP8 [32, 4096, 7168]
        up_scales: Tensor,  # [32, 32, 56]
        down_weights: Tensor,  # FP8 [32, 7168, 2048]
        down_scales: Tensor,  # [32, 56, 16]
        first_expert: int,
        scaling_factor: float,
        output: Tensor,  # bf16 [T, 7168]
    ) -> None:
        """Collective. On p2p links it waits for nothing, and can be captured in a graph."""
        router = self.router
        if (first_expert, len(up_weights)) != (router.first_expert, router.local_experts):
            raise ValueError(f"this rank owns {router.local_experts} experts, from {router.first_expert} on")
        with torch.no_grad():
            ids, weights = router.gate(
                routing_logits, routing_bias, groups=GROUPS, top_groups=TOP_GROUPS, scale=scaling_factor
            )
            routed = router.dispatch(hidden_states, ids, weights, scales=hidden_states_scale.T, align=ALIGN)
            linear, gate = multiply(routed.rows, routed.scales, routed.experts, up_weights, up_scales).chunk(
                2, 1
            )
            inner = torch.nn.functional.silu(gate) * linear
            router.combine(
                routed, multiply(inner, None, routed.experts, down_weights, down_scales), out=output
            )


def make_tokens(seed: int, count: int, width: int, device: str) -> list[Tensor]:
    """The layer's first four arguments."""
    torch.manual_seed(0)
    bias = torch.randn(EXPERTS, device=device).bfloat16() / 10
    torch.manual_seed(1 + seed)
    values = (torch.randn(count, width, device=device) * 64).to(FP8)
    scales = (0.5 + torch.rand(width // BLOCK, count, device=device)) / 64
    return [torch.randn(count, EXPERTS, device=device), bias, values, scales]


def make_matrices(count: int, height: int, width: int, device: str) -> list[Tensor]:
    matrices = torch.empty(count, height, width, dtype=FP8, device=device)
    for matrix in matrices:
        matrix.copy_(torch.randn(height, width, device=device) * 64)
    return [
        matrices,
        (0.5 + torch.rand(count, height // BLOCK, width // BLOCK, device=device)) / (64 * width**0.5),
    ]


def make_experts(router: mailfab.Router, width: int, inner: int, device: str) -> list[Tensor]:
    """The next four: random weights, which stand in for your model's."""
    torch.manual_seed(1000 + router.first_expert)
    count = router.local_experts
    return make_matrices(count, 2 * inner, width, device) + make_matrices(count, width, inner, device)


def choose_device(fabric: mailfab.Fabric) -> str:
    if fabric.device.info.backend == "cuda":
        torch.cuda.set_device(fabric.device.info.ordinal)
    return fabric.device.info.backend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128, help="on each rank")
    parser.add_argument("--width", type=int, default=7168, help="of a token; a multiple of 128")
    parser.add_argument("--inner", type=int, default=2048, help="an expert's inner width; a multiple of 128")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.width % BLOCK or options.inner % BLOCK:
        parser.error("every number must be above 0, and the widths multiples of 128")

    with mailfab.Fabric() as fabric:
        device = choose_device(fabric)
        layer = Layer(fabric, options.tokens, options.width)
        logits, bias, hidden, hidden_scales = make_tokens(fabric.rank, options.tokens, options.width, device)
        up, up_scales, down, down_scales = make_experts(layer.router, options.width, options.inner, device)
        first = layer.router.first_expert
        output = torch.empty(options.tokens, options.width, dtype=torch.bfloat16, device=device)
        for steps in (1, options.steps):  # the first compiles the products
            start = time.perf_counter()
            for _ in range(steps):
                layer(
                    logits, bias, hidden, hidden_scales, up, up_scales, down, down_scales, first, 2.5, output
                )
            absent = layer.router.check()
        step_ms = 1e3 * (time.perf_counter() - start) / options.steps
        facts = {
            "rank": fabric.rank,
            "step_ms": step_ms,
            "rms": output.float().std().item(),
            "absent": sorted(absent),
        }
        print(json.dumps(facts) + "\n", end="")


if __name__ == "__main__":
    main()
