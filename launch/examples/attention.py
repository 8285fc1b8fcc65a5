"""Runs PyTorch's fused attention on the tiles in focus, and checks it against the math backend."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from itertools import islice

import cv2
import mailfab
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import layer_norm, scaled_dot_product_attention, unfold

MODES = {"flash": SDPBackend.FLASH_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}
PATCH, HEADS, HEAD_DIM, LARGEST_TILE = 8, 4, 64, 128
PLAYING = 1  # the flag of a round in which some rank had a frame


def attend(tiles: torch.Tensor, weights: torch.Tensor, mode: str) -> torch.Tensor:
    """One layer of a vision transformer on uint8 [n, 3, H, W]. Gives each tile's relative error."""
    patches = unfold(tiles.to(weights.dtype), PATCH, stride=PATCH).mT
    projected = layer_norm(patches, patches.shape[-1:]) @ weights
    q, k, v = projected.unflatten(-1, (3, HEADS, HEAD_DIM)).permute(2, 0, 3, 1, 4)
    with sdpa_kernel(MODES[mode]):
        fused = scaled_dot_product_attention(q, k, v)
    with sdpa_kernel(SDPBackend.MATH):
        exact = scaled_dot_product_attention(q.float(), k.float(), v.float())
    errors: torch.Tensor = (fused - exact).flatten(1).norm(dim=1) / exact.flatten(1).norm(dim=1).clamp(1e-6)
    return errors


def camera_for(source: int, video: cv2.VideoCapture) -> mailfab.Camera:
    if not video.isOpened():
        raise OSError(f"source {source} cannot be read as a video")
    width, height = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
    return mailfab.Camera(source, int(width), int(height))


def play(
    videos: list[cv2.VideoCapture], vision: mailfab.Vision, rounds: mailfab.Rounds
) -> Iterator[mailfab.Decision]:
    """Gives each round's decision, once its tiles are on their way."""
    while True:
        frames = [mailfab.Frame(bgr, "bgr") if got else None for got, bgr in (each.read() for each in videos)]
        vision.observe(frames, rounds)
        rounds.close_round(flags=PLAYING if any(frames) else 0)
        decision = rounds.decide()
        rounds.hand_over(vision.cut(decision))
        yield decision
        if not decision.flags & PLAYING:
            return


def run(fabric: mailfab.Fabric, options: argparse.Namespace) -> dict[str, object]:
    device = fabric.device.info.backend
    dtype = torch.float16 if device == "cuda" else torch.float32
    inputs = 3 * PATCH * PATCH
    weights = torch.randn(inputs, 3 * HEADS * HEAD_DIM, device=device, dtype=dtype) * inputs**-0.5
    worst, count = torch.zeros((), device=device), 0

    sides = mailfab.propose_tiles(fabric.device, patch=PATCH, head_dim=HEAD_DIM, dtype=dtype)
    side = max(side for side in sides if side <= LARGEST_TILE)
    fabric.report_attention(options.mode, side)
    own = range(fabric.rank, len(options.videos), fabric.ranks)
    videos = [cv2.VideoCapture(options.videos[source]) for source in own]
    vision = mailfab.Vision(fabric.device, list(map(camera_for, own, videos)), tile=side)
    with mailfab.Rounds(fabric, vision, options.focus) as rounds:
        with torch.profiler.profile() if options.trace else contextlib.nullcontext() as profile:
            for decision in islice(play(videos, vision, rounds), options.frames):
                with rounds.receive(decision) as tiles:
                    if tiles:
                        errors = attend(tiles.stack(torch, (3, side, side)), weights, options.mode)
                        worst, count = worst.maximum(errors.max()), count + len(tiles)
            rounds.settle()
            facts = {"rank": fabric.rank, "tiles": count, "worst_error": worst.item()}
        told = fabric.telemetry()  # after the trace, for it copies counters to the host
    if profile:
        profile.export_chrome_trace(f"{options.trace}.{fabric.rank}.json")
    names = "attention_mode", "attention_tile_width", "analysed", "bytes_zero_copy", "bytes_through_host"
    return facts | {name: getattr(told, name) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--mode", choices=MODES, default="flash")
    parser.add_argument("--focus", type=int, default=8, help="tiles a round")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--trace", metavar="PREFIX", help="write the profiler's trace to PREFIX.RANK.json")
    options = parser.parse_args()

    with mailfab.Fabric() as fabric:
        if fabric.device.info.backend == "cuda":
            torch.cuda.set_device(fabric.device.info.ordinal)
        elif options.mode == "efficient":
            parser.error("PyTorch has memory-efficient attention only on a GPU")
        print(json.dumps(run(fabric, options)) + "\n", end="")


if __name__ == "__main__":
    main()
