"""Frames to signals, and tiles to a batch."""

import mailfab
import numpy
import pytest
from kit import BACKEND, download, native, to_numpy, upload
from mailfab import Camera, Frame, Place

WIDTH, HEIGHT = 150, 100
BACKGROUND = numpy.random.default_rng(1).integers(60, 80, (HEIGHT, WIDTH, 3), numpy.uint8)


def picture(number):
    """A bright object moves along the bottom edge, into the corner."""
    pixels = BACKGROUND.copy()
    pixels[70:98, 40 + 12 * number : 60 + 12 * number] = (250, 240, 200)
    return pixels


def play(fabric, vision, frames_of, framework, count=8):
    """Yields the batch and the places of each round."""
    side = (3, vision.cameras[3].tile_height, vision.cameras[3].tile_width)
    with mailfab.Rounds(fabric, vision, focus=4) as rounds:
        for number in range(count):
            vision.observe(frames_of(number), rounds)
            rounds.close_round()
            decision = rounds.decide()
            rounds.hand_over(vision.cut(decision))
            with rounds.receive(decision) as tiles:
                labelled = {Place.of(choice, (0, 0))[:4] for choice in decision.choices}
                assert labelled == {place[:4] for place in tiles.places}
                yield from zip(to_numpy(tiles.stack(framework, side)), tiles.places, strict=True)
        rounds.settle()
        vision.check()


def assert_tiles_show_their_places(tiles, first_number=0):
    for pixels, (source, frame, x, y, width, height) in tiles:
        expected = numpy.zeros_like(pixels)
        expected[:, :height, :width] = picture(frame - first_number)[y : y + height, x : x + width].transpose(
            2, 0, 1
        )
        numpy.testing.assert_array_equal(pixels, expected)
        assert source == 3 and y + height > 70


def test_a_rounds_tiles_are_one_batch_with_their_places(fabric, framework):
    vision = mailfab.Vision(fabric.device, [Camera(9, 64, 64), Camera(3, WIDTH, HEIGHT)])
    assert (vision.cameras[3].tiles, vision.cameras[3].columns) == (6, 3)
    tiles = list(play(fabric, vision, lambda number: [None, native(framework, picture(number))], framework))
    assert_tiles_show_their_places(tiles)
    assert Place(3, 7, 128, 64, 22, 36) in [place for _, place in tiles]


def test_crops_come_from_numbered_read_only_host_frames(fabric, torch):
    def frames_of(number):
        pixels = numpy.frombuffer(picture(number)[..., ::-1].tobytes(), numpy.uint8).reshape(HEIGHT, WIDTH, 3)
        return [Frame(pixels, "bgr", number=1000 + number)]

    vision = mailfab.Vision(fabric.device, [Camera(3, WIDTH, HEIGHT)], crop=(32, 48))
    tiles = list(play(fabric, vision, frames_of, torch))
    assert_tiles_show_their_places(tiles, first_number=1000)
    assert {place[4:] for _, place in tiles} == {(32, 48)}


def test_a_mask_excludes_tiles(fabric, torch):
    mask = numpy.ones((HEIGHT, 2 * WIDTH), bool)[:, :WIDTH]
    mask[:, 64:128] = False
    vision = mailfab.Vision(fabric.device, [Camera(3, WIDTH, HEIGHT, mask)])
    assert {place.x for _, place in play(fabric, vision, lambda number: [picture(number)], torch)} == {0, 128}


@pytest.mark.parametrize(
    ("kind", "chroma"), [("nv12", (5, 7, 2)), ("nv12", (5, 14)), ("i420", (5, 7)), ("i444", (9, 13))]
)
def test_planes_of_odd_sizes_become_rgb(device, kind, chroma):
    luma, u, v = 120, 100, 180
    if kind == "nv12":
        planes = [numpy.resize(numpy.uint8([u, v]), chroma)]
    else:
        planes = [numpy.full(chroma, value, numpy.uint8) for value in (u, v)]
    frame = Frame(
        upload(device, numpy.full((9, 13), luma, numpy.uint8)),
        kind,
        [upload(device, plane) for plane in planes],
        "bt601-full",
    )
    vision, signals = mailfab.Vision(device, [Camera(0, 13, 9)], tile=8), mailfab.PeripheralMailbox(device)
    reader = mailfab.Subscription(signals)
    assert vision.observe([frame], signals, round=5) == vision.cameras[0].records
    assert numpy.frombuffer(reader.pop(), numpy.uint32)[0] == 5
    assert vision.locate(0, 3, 5) == Place(0, 0, 8, 8, 5, 1)
    (tile,) = vision.cut([Place(0, 0, 3, 2, 10, 7)])
    rgb = [luma + 1.402 * (v - 128), luma - 0.344 * (u - 128) - 0.714 * (v - 128), luma + 1.772 * (u - 128)]
    numpy.testing.assert_allclose(
        download(device, tile), numpy.resize(rgb, (7, 10, 3)).transpose(2, 0, 1), atol=1
    )


def test_bad_frames_and_places_name_their_cause(device):
    vision, signals = mailfab.Vision(device, [Camera(3, WIDTH, HEIGHT)]), mailfab.PeripheralMailbox(device)
    grey = BACKGROUND[..., 0].copy()
    frames = {
        "0 frames for 1": [],
        r"uint8 \(99, 150\), and must be uint8 \(100, 150\)": [grey[1:]],
        "is float32": [grey.astype(numpy.float32)],
        "dense rows": [BACKGROUND[..., 0]],
        "top down": [grey[::-1]],
        "1 planes of chroma": [Frame(grey, "i420", [grey])],
        "the chroma of": [Frame(grey, "nv12", [grey])],
        "the choices are grey": [Frame(grey, "yuyv")],
    }
    for cause, given in frames.items():
        with pytest.raises(mailfab.ArgumentError, match=cause):
            vision.observe(given, signals, round=0)
    assert signals.stats().pushed == 0
    for round in range(5):
        vision.observe([grey], signals, round=round)
    for cause, place in {"no frame 0": (3, 0, 0, 0, 8, 8), "inside": (3, 4, 149, 0, 8, 8)}.items():
        with pytest.raises(mailfab.ArgumentError, match=cause):
            vision.cut([Place(*place)])


@pytest.mark.parametrize("fault", ["raises", "calls the fabric", "returns text"])
def test_a_labellers_fault_is_raised_and_stops_the_fabric(fault):
    labellers = {
        "raises": (lambda *_: 1 / 0, ZeroDivisionError),
        "calls the fabric": (lambda *_: fabric.progress(), mailfab.StateError),
        "returns text": (lambda *_: "a", TypeError),
    }
    label, error = labellers[fault]
    with (
        pytest.raises(mailfab.StateError, match="labeller raised"),
        mailfab.Fabric(backend=BACKEND) as fabric,
    ):
        rounds = mailfab.Rounds(fabric, {0: 2}, 2, label=label)
        rounds.signal(0, [1, 1])
        with pytest.raises(error):
            rounds.close_round()
            rounds.decide()
    assert fabric.closed


def choices_of(fabric, vision, numbers):
    with mailfab.Rounds(fabric, vision, focus=4) as rounds:
        chosen = []
        for number in numbers:
            vision.observe([Frame(picture(number), number=number)], rounds)
            rounds.close_round()
            decision = rounds.decide()
            rounds.hand_over(vision.cut(decision))
            rounds.receive(decision).release()
            chosen.append(decision.choices)
        rounds.settle()
    return chosen


@pytest.mark.parametrize("crop", [None, (32, 48)])
def test_a_restored_camera_chooses_as_an_unbroken_one(fabric, crop):
    unbroken, restored, fresh = (
        mailfab.Vision(fabric.device, [Camera(3, WIDTH, HEIGHT)], crop=crop) for _ in range(3)
    )
    choices_of(fabric, unbroken, range(4))
    state = unbroken.export_state(3)
    restored.import_state(3, state)
    with pytest.raises(mailfab.ArgumentError, match="damaged"):
        fresh.import_state(3, state[:-1])
    expected = choices_of(fabric, unbroken, range(4, 8))
    assert choices_of(fabric, restored, range(4, 8)) == expected
    assert expected[0] and not choices_of(fabric, fresh, [4])[0]


def test_only_a_camera_that_stays_as_it_is_keeps_its_state(fabric):
    cameras = [Camera(id, WIDTH, HEIGHT) for id in range(3)]
    vision = mailfab.Vision(fabric.device, cameras)
    blank = vision.export_state(0)
    with mailfab.Rounds(fabric, vision, focus=4) as rounds:
        vision.observe([picture(0)] * 3, rounds)
    learnt = vision.export_state(0)
    vision.set_cameras(
        [Camera(2, WIDTH, HEIGHT, numpy.zeros((HEIGHT, WIDTH), bool)), *cameras[:2]], fresh=[1]
    )
    assert learnt != blank and [vision.export_state(id) for id in (0, 1)] == [learnt, blank]
    assert vision.export_state(2)[64:] == blank[64:]
    with pytest.raises(mailfab.ArgumentError, match="unique"):
        vision.set_cameras(cameras * 2)
    assert list(vision.cameras) == [2, 0, 1]
    vision.close()
    with pytest.raises(mailfab.ClosedError):
        vision.set_cameras([])


def test_a_camera_is_replaced_while_its_last_round_is_open(fabric, torch):
    vision = mailfab.Vision(fabric.device, [Camera(3, WIDTH, HEIGHT)], crop=(32, 48))
    with mailfab.Rounds(fabric, vision, focus=4) as rounds:
        rounds.propose(remove=[3], add={4: 9 * 5})
        sources = []
        for number in range(8):
            if number == 4:
                vision.set_cameras([Camera(4, WIDTH - 10, HEIGHT)])
            vision.observe([picture(number)[:, : WIDTH - 10 * (number >= 4)]], rounds)
            rounds.close_round()
            if number > 0:
                decision = rounds.decide()
                rounds.hand_over(vision.cut(decision))
                with rounds.receive(decision) as tiles:
                    sources.append({place.source for place in tiles.places})
                    for pixels, place in zip(
                        to_numpy(tiles.stack(torch, (3, 48, 32))), tiles.places, strict=True
                    ):
                        shown = picture(decision.round)[place.y : place.y + 48, place.x : place.x + 32]
                        numpy.testing.assert_array_equal(pixels, shown.transpose(2, 0, 1))
        assert sources == [set(), {3}, {3}, {3}, set(), {4}, {4}]


def test_a_camera_learns_by_the_interval_of_its_frames(fabric):
    def state_after(**timing):
        vision = mailfab.Vision(fabric.device, [Camera(3, WIDTH, HEIGHT)])
        with mailfab.Rounds(fabric, vision, focus=1, min_score=1) as rounds:
            for number in range(3):
                vision.observe([Frame(picture(number), **timing)], rounds)
                rounds.close_round()
                rounds.hand_over(vision.cut(rounds.decide()))
            rounds.settle()
        return vision.export_state(3)

    assert state_after() == state_after(interval_s=0.1) != state_after(interval_s=1 / 30)
    with pytest.raises(mailfab.ArgumentError, match="interval"):
        state_after(interval_s=-1)
