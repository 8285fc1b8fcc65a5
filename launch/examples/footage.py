"""Plays videos through the rounds, for the examples on attention and detection."""

from collections.abc import Iterator

import cv2
import mailfab

PLAYING = 1  # the flag of a round in which some rank had a frame


class Footage:
    """This rank's share of the videos: video i has its home on rank i mod ranks."""

    def __init__(self, fabric: mailfab.Fabric, paths: list[str]) -> None:
        self.videos = {i: cv2.VideoCapture(paths[i]) for i in range(fabric.rank, len(paths), fabric.ranks)}
        self.cameras = []
        for source, video in self.videos.items():
            if not video.isOpened():
                raise OSError(f"{paths[source]} cannot be read as a video")
            width, height = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            self.cameras.append(mailfab.Camera(source, int(width), int(height)))
        self.frames: dict[int, mailfab.Frame] = {}  # this round's, by source

    def play(self, vision: mailfab.Vision, rounds: mailfab.Rounds, most: int) -> Iterator[mailfab.Decision]:
        """Gives each round's decision, once its tiles are on their way."""
        for _ in range(most):
            read = {source: video.read() for source, video in self.videos.items()}
            self.frames = {source: mailfab.Frame(bgr, "bgr") for source, (got, bgr) in read.items() if got}
            vision.observe([self.frames.get(source) for source in self.videos], rounds)
            rounds.close_round(flags=PLAYING if self.frames else 0)
            decision = rounds.decide()
            rounds.hand_over(vision.cut(decision))
            yield decision
            if not decision.flags & PLAYING:
                return
