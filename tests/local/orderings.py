"""usage: orderings.py PTX

Checks that the compiled kernels hold each ordering, at its scope and in its place. A stress test can pass
with one of them weakened.
"""

import re
import sys
from pathlib import Path

ACQUIRE = r"ld\.acquire\.gpu"
FETCH_ADD = r"atom\.relaxed\.gpu\S*\.add"
STORE_LIMIT = r"red\.release\.gpu\S*\.max"
FENCE = r"fence\.(acq_rel|sc)\.gpu"
STORE_SLOT = r"st\.relaxed\.gpu\S*\.v4"
LOAD_SLOT = r"ld\.relaxed\.gpu\S*\.v4"
TALLY = r"red\.relaxed\.gpu\S*\.add"
LOAD_TICKET = r"ld\.relaxed\.gpu\S*\.u64"
SYSTEM_FENCE = r"fence\.acq_rel\.sys"
STORE_ACROSS = r"st\.relaxed\.sys"
# Look, ask, store the limit, take the ticket, and adopt an overtaker's limit.
CLAIM = [ACQUIRE, FETCH_ADD, STORE_LIMIT, FETCH_ADD, ACQUIRE]

# Each kernel must have these instructions in this order, with any others between them.
SEQUENCES = {
    "push": [*CLAIM, FENCE, STORE_SLOT, FENCE, TALLY, ACQUIRE, STORE_LIMIT],
    "pop": [*CLAIM, LOAD_SLOT, FENCE, TALLY, ACQUIRE, STORE_LIMIT],
    "pop_lossy": [*CLAIM, LOAD_SLOT, FENCE, LOAD_TICKET],
    "tell_the_host": [FENCE, TALLY, r"st\.release\.sys"],
    "publish_to_peers": [SYSTEM_FENCE, STORE_ACROSS, FENCE, FETCH_ADD, SYSTEM_FENCE, STORE_ACROSS],
    "find_published": [ACQUIRE, r"ld\.acquire\.sys", r"ld\.acquire\.sys", STORE_LIMIT],
    "credit_the_sender": [FENCE, FETCH_ADD, r"fence\.sc\.sys", ACQUIRE, ACQUIRE, r"st\.release\.sys"],
    "push_lone": [FETCH_ADD, FETCH_ADD, ACQUIRE, STORE_SLOT, SYSTEM_FENCE, STORE_ACROSS, "tally_for_sender"],
    "pop_lone": [FETCH_ADD, r"ld\.acquire\.sys", LOAD_SLOT, FETCH_ADD, FENCE, FETCH_ADD, "settle_for_source"],
    "cross_a_link": [r"ld\.acquire\.sys", r"st\.release\.sys"],
}


def first_missing(body: str, sequence: list[str]) -> str | None:
    at = 0
    for instruction in sequence:
        found = re.compile(instruction).search(body, at)
        if not found:
            return instruction
        at = found.end()
    return None


def main() -> int:
    parts = re.split(r"\.entry (\w+)", Path(sys.argv[1]).read_text())
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    failures = 0
    for kernel, sequence in SEQUENCES.items():
        missing = first_missing(bodies.get(kernel, ""), sequence)
        print(f"{kernel}: lacks {missing}" if missing else f"{kernel}: ordered")
        failures += missing is not None
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
