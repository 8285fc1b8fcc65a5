"""Prints the tables of docs/performance.md on scale: what a round and a barrier cost as the ranks grow.

Build the target `scale` first. The programs check their decisions and their tiles, and a failure ends this.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from programs import BUILD, on_ranks, run

PROGRAMS = BUILD / "tests/bin"
KINDS = {
    "Maps": ("maps", "1"),
    "Signals, heard at home": ("signals", "0"),
    "Signals, heard by all": ("signals", "1"),
}
REAL_HEADS = (
    "Scores|Ranks|Messages|To the busiest rank|Round, ms|"
    "CPU a rank, µs|Idle poll, µs|CPU to open, ms|Memory a rank, MiB"
)
SIMULATED_HEADS = (
    "Ranks|Ballots and tallies|Bytes to the busiest rank|Time to decide, µs|"
    "CPU a rank, µs|Memory a rank, KiB|A barrier's messages|Its hops"
)


def print_table(heads: str, rows: Iterable[list[str]]) -> None:
    lines = [heads.split("|"), *rows]
    lines.insert(1, ["---"] * len(lines[0]))
    print(*("| " + " | ".join(line) + " |" for line in lines), sep="\n", end="\n\n")


def real_row(kind: str, ranks: int, rounds: int, repeats: int) -> list[str]:
    closing, remote = KINDS[kind]
    words = *on_ranks(ranks), PROGRAMS / "scale_rounds", closing, rounds
    runs = [json.loads(run(*words, env={"MAILFAB_REMOTE_SIGNALS": remote})) for _ in range(repeats)]
    cost = {key: statistics.median(one[key] for one in runs) for key in runs[0]}
    return [
        kind,
        f"{ranks}",
        f"{cost['messages']:,.0f}",
        f"{cost['most_messages']:,.0f}",
        f"{cost['round_s'] * 1e3:.1f}",
        f"{cost['round_cpu_s'] * 1e6:,.0f}",
        f"{cost['poll_cpu_s'] * 1e6:.1f}",
        f"{cost['open_cpu_s'] * 1e3:,.0f}",
        f"{cost['resident_bytes'] / 2**20:.1f}",
    ]


def simulate(program: str, case: str, most_ranks: int) -> dict[int, dict[str, int]]:
    """The figures that a suite prints as `simulated WHAT: NAME VALUE ...`, by ranks."""
    said = run(PROGRAMS / program, env={"CK_RUN_CASE": case, "MAILFAB_TEST_RANKS": most_ranks})
    lines = [line.split()[2:] for line in said.splitlines() if line.startswith("simulated ")]
    figures = [dict(zip(words[::2], map(int, words[1::2]), strict=True)) for words in lines]
    return {one["ranks"]: one for one in figures}


def simulated_rows(sizes: list[int]) -> Iterable[list[str]]:
    rounds = simulate("test_scale_simulated", "scale", sizes[-1])
    barriers = simulate("test_allgather", "counts", sizes[-1])
    for ranks in sizes:
        one, barrier = rounds[ranks], barriers[ranks]
        counts = ranks, one["messages"], one["bytes"], one["us"], one["cpu_ns"] / 1e3, one["memory"] / 1024
        yield [f"{count:,.0f}" for count in (*counts, barrier["messages"], barrier["hops"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few ranks and rounds, to see that it works")
    quick = parser.parse_args().quick
    sizes, rounds, repeats = ([4], 4, 1) if quick else ([4, 16, 64], 50, 3)
    print_table(REAL_HEADS, (real_row(kind, ranks, rounds, repeats) for kind in KINDS for ranks in sizes))
    print_table(SIMULATED_HEADS, simulated_rows([4, 16] if quick else [4, 16, 64, 256, 1024, 2048]))


if __name__ == "__main__":
    main()
