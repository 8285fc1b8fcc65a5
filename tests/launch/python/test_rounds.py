"""Rounds, on any number of ranks."""

import mailfab
import numpy
import pytest
from kit import download, upload

TILES = 70
FOCUS = 6


def scores_of(producer, round):
    return numpy.random.default_rng([producer, round]).uniform(0.1, 1, TILES).astype(numpy.float32)


def best_of(ranks, round):
    ranked = sorted(
        (-score, rank, tile) for rank in range(ranks) for tile, score in enumerate(scores_of(rank, round))
    )
    return [(rank, tile) for _, rank, tile in ranked[:FOCUS]]


@pytest.mark.parametrize("way", ["scores", "signals"])
def test_the_best_tiles_reach_their_workers_with_their_labels(fabric, way):
    device, ends = fabric.device, []
    tiles = [upload(device, numpy.int32([fabric.rank, tile])) for tile in range(TILES)]
    with mailfab.Rounds(
        fabric, {fabric.rank: TILES}, FOCUS, label=lambda *tile: hash(tile) % 2**64
    ) as rounds:
        for round in range(6):
            assert rounds.round == round
            if way == "scores":
                rounds.close_round(
                    scores=upload(device, scores_of(fabric.rank, round)), flags=1 << fabric.rank
                )
            else:  # each rank scores another's tiles
                other = (fabric.rank + 1) % fabric.ranks
                rounds.signal(other, scores_of(other, round))
                rounds.close_round(flags=1 << fabric.rank)
            decision = rounds.decide()
            assert (decision.round, decision.flags) == (round, 2**fabric.ranks - 1)
            assert [(choice.producer, choice.tile) for choice in decision.choices] == best_of(
                fabric.ranks, round
            )
            outgoing = [choice.tile for choice in decision.outgoing]
            rounds.hand_over(
                [tiles[tile] for tile in outgoing], tag=outgoing, on_end=lambda *end: ends.append(end)
            )
            with rounds.receive(decision) as batch:
                assert {(tile.producer, tile.tile) for tile in batch} == {c[:2] for c in decision.incoming}
                for tile in batch:
                    assert download(device, tile).tolist() == [tile.producer, tile.tag]
                    assert tile.label == hash((tile.producer, tile.tile, round)) % 2**64
        rounds.settle()
        stats = rounds.stats()
        assert (stats.rounds, stats.analysed, stats.in_flight) == (6, 6 * FOCUS, 0)
    assert len(ends) == sum(
        rank == fabric.rank for round in range(6) for rank, _ in best_of(fabric.ranks, round)
    )


def test_insight_moves_trust(fabric):
    tile = fabric.device.zeros(1)
    with mailfab.Rounds(
        fabric, {0: 4, 1: 4} if fabric.rank == 0 else {}, 8, weights=[1, 2], hold=False
    ) as rounds:
        for _ in range(12):
            for producer in (0, 1):
                rounds.signal(producer, [0.5] * 4, observer=1)
            rounds.close_round()
            decision = rounds.decide()
            rounds.hand_over([tile] * len(decision.outgoing))
            batch = rounds.receive(decision)
            batch.release([lease.producer for lease in batch])
        rounds.settle()
        telemetry = fabric.telemetry()
    assert telemetry.producers[0].trust < 0.5 < telemetry.producers[1].trust
    assert len(telemetry.observer_trust) == 2
    assert sum(rank.analysed for rank in telemetry.ranks) == telemetry.analysed == 96


def test_live_rounds_shed_what_nobody_takes(fabric):
    tile = fabric.device.zeros(1)
    with mailfab.Rounds(fabric, {fabric.rank: TILES}, 40, live=True) as rounds:
        for round in range(5):
            rounds.signal(fabric.rank, scores_of(fabric.rank, round))
            rounds.close_round()
            decision = rounds.decide()
            rounds.hand_over([tile] * len(decision.outgoing))
        assert any(choice.rank is None for choice in decision.choices)
        while not rounds.try_settle():
            rounds.receive(decision).release()
        stats = rounds.stats()
        assert stats.analysed + stats.demoted == 200 and stats.demoted > 0


def test_calls_out_of_turn_and_bad_scores_raise_and_change_nothing(fabric):
    device = fabric.device
    with mailfab.Rounds(fabric, {fabric.rank: 2}, 2 * fabric.ranks) as rounds:
        with pytest.raises(mailfab.StateError, match="close round 0 first"):
            rounds.decide()
        for scores in (device.zeros(3), device.zeros(2, "float64")):
            with pytest.raises(mailfab.ArgumentError, match="needs 2 of float32"):
                rounds.close_round(scores=scores)
        with pytest.raises(mailfab.ArgumentError, match="cannot be a signal"):
            rounds.signal(-1, [1])
        for _ in range(2):
            rounds.close_round(scores=upload(device, numpy.float32([1, 1])))
        with pytest.raises(mailfab.StateError, match="two closed rounds"):
            rounds.close_round()
        for _ in range(2):
            rounds.decide()
            with pytest.raises(mailfab.ArgumentError, match="1 items"):
                rounds.hand_over([device.zeros(1)])
            rounds.hand_over([device.zeros(1)] * 2)
        while not rounds.try_settle():
            fabric.focus.try_pop()
    with pytest.raises(mailfab.ClosedError):
        rounds.try_decide()


def play_round(fabric, rounds, insight=None):
    """Every tile of producer p scores (p + 1) / 64."""
    scores = numpy.float32([(id + 1) / 64 for id, tiles in rounds.own().items() for _ in range(tiles)])
    rounds.close_round(scores=upload(fabric.device, scores) if len(scores) else None)
    decision = rounds.decide()
    rounds.hand_over([upload(fabric.device, numpy.int32([c.producer])) for c in decision.outgoing])
    rounds.receive(decision).release(insight=insight)
    return decision


def test_producers_come_and_go_at_the_agreed_round(fabric):
    last = fabric.ranks - 1
    newcomer = mailfab.Producer(9, last, mailfab.Terms(cap=2, floor=0, trust=0.5, dull=0.25))
    with mailfab.Rounds(fabric, {} if fabric.rank else {5: 8, 1: 3}, FOCUS) as rounds:
        if fabric.rank == last:
            rounds.propose(remove=[5], add={20: newcomer._replace(home=None), 0: 1}, note=b"\0list")
            with pytest.raises(mailfab.StateError, match="no verdict yet"):
                rounds.propose(note=b"another")
        decisions = [play_round(fabric, rounds) for _ in range(5)]
        changes = [("remove", 5, None), ("add", 20, newcomer), ("add", 0, mailfab.Producer(1, last))]
        verdict = mailfab.Reconfiguration(last, 4, None, 1, tuple(changes), b"\0list")
        assert [decision.reconfiguration for decision in decisions] == [verdict] + [None] * 4
        chosen = [[choice.producer for choice in decision.choices] for decision in decisions]
        assert chosen == [[5] * 6] * 4 + [[20, 20, 1, 1, 1, 0]]
        assert list(rounds.producers()) == [0, 1, 20] and rounds.producers()[20] == newcomer
        assert list(rounds.own()) == [1] * (fabric.rank == 0) + [0, 20] * (fabric.rank == last)
        rounds.settle()


def test_a_refusal_is_the_same_error_on_every_rank(fabric):
    with mailfab.Rounds(fabric, {}, FOCUS, max_tiles=10) as rounds:
        with pytest.raises(mailfab.ArgumentError, match="home of producer 1"):
            rounds.propose(add={1: mailfab.Producer(4, fabric.ranks)})
        with pytest.raises(mailfab.ArgumentError, match="above 0"):
            rounds.propose(add={1: mailfab.Producer(4, terms=mailfab.Terms(trust=0))})
        for proposal, kind, text in [
            ({"add": {1: 11}}, mailfab.LimitError, "raise max_tiles"),
            ({"update": {1: 4}}, mailfab.ArgumentError, "no producer 1"),
            ({"add": {1: 4}, "version": 2}, mailfab.StateError, "version 2"),
        ]:
            if fabric.rank == 0:
                rounds.propose(**proposal)
            verdict = play_round(fabric, rounds).reconfiguration
            assert (type(verdict.error), verdict.round, verdict.version) == (kind, None, 0)
            assert text in str(verdict.error) and rounds.producers(2**64 - 1) == {}


def test_trust_is_read_and_given_back(fabric):
    own = {fabric.rank: 3}
    with mailfab.Rounds(fabric, own, FOCUS) as rounds:
        for _ in range(12):
            play_round(fabric, rounds, insight=0.1)
        saved = rounds.producers()
        rounds.settle()
    assert 0 < saved[0].terms.trust < 0.9 and saved[0].terms.dull > 0
    terms = {fabric.rank: saved[fabric.rank].terms}
    with mailfab.Rounds(fabric, own, FOCUS, terms=terms, weights=[1, 1], skills=[0.75, -0.5]) as rounds:
        assert (rounds.producers(), rounds.skills()) == (saved, [0.75, -0.5])
    with pytest.raises(mailfab.ArgumentError, match="not one of this rank's"):
        mailfab.Rounds(fabric, {}, FOCUS, terms=terms)
    with pytest.raises(mailfab.ArgumentError, match="2 skills for 1 observers"):
        mailfab.Rounds(fabric, {}, FOCUS, skills=[1, 1])
