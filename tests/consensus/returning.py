"""A rank of test_returning.py. It plays the manual's loop until a file tells it to leave or to stop."""

import json
import os
import sys
import time
from pathlib import Path

import mailfab

TILES, STOPS = 8, 1
folder = Path(sys.argv[1])


def play(fabric, rounds, log):
    """Returns whether it has left. Each tile holds its round, and each mark is the next round."""
    rank, leaves, pixels = fabric.rank, False, fabric.device.zeros(4)
    while not (leaves and rounds.try_leave()):
        leaves = (folder / f"leave.{rank}").exists()
        if rank not in rounds.producers(2**64 - 1) and rounds.round == rounds.seat(rank).since:
            rounds.propose(add={rank: TILES})
        if rank in rounds.own() and not leaves:
            rounds.signal(rank, [(1 + tile) / (1 + TILES) for tile in range(TILES - 1)])
        neighbour = (rank + 1) % fabric.ranks  # whose last tile only this rank scores
        if not (folder / f"leave.{neighbour}").exists():
            rounds.signal(neighbour, [1], first_tile=TILES - 1)
        rounds.close_round(flags=STOPS * (folder / "stop").exists())
        decision = rounds.decide()
        rounds.hand_over([pixels] * len(decision.outgoing), tag=decision.round)
        with rounds.receive(decision) as tiles:
            assert all(tile.tag == tile.round <= decision.round for tile in tiles)
            line = {"round": decision.round, "choices": decision.choices, "tiles": len(tiles)}
            tiles.release()
        line["marks"] = [rounds.marked(producer) for producer in range(fabric.ranks)]
        print(json.dumps(line), file=log, flush=True)
        if decision.flags & STOPS:
            rounds.settle()
            (folder / f"stats.{rank}").write_text(json.dumps(vars(rounds.stats())))
            return False
        time.sleep(0.005)
    return True


with mailfab.Fabric(backend=sys.argv[2], evict=4, starts_with_majority=True) as fabric:
    focus = int(os.environ.get("FOCUS", 6))
    with (
        mailfab.Rounds(fabric, {fabric.rank: TILES}, focus, mark=lambda _, round: round + 1) as rounds,
        (folder / f"log.{fabric.rank}").open("a") as log,
    ):
        has_left = play(fabric, rounds, log)
    while has_left and not fabric.try_withdraw():
        time.sleep(0.001)
