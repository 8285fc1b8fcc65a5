"""Runs DETR on the crops in focus, and on as many random ones. Its hits go back as insight."""

import argparse
import json
import random
from collections import Counter

import mailfab
import torch
from footage import Footage
from transformers import DetrForObjectDetection

WIDTH, HEIGHT = 64, 128
ZOOM = 2  # DETR's backbone has a stride of 32 pixels
SURE = 0.9


class Detector:
    def __init__(self, name: str, device: str) -> None:
        self.model = DetrForObjectDetection.from_pretrained(name).to(device)
        self.mean = torch.tensor([0.485, 0.456, 0.406], device=device).view(3, 1, 1)  # ImageNet's
        self.deviation = torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)

    def count_people(self, crops: list[torch.Tensor]) -> list[int]:
        if not crops:
            return []
        pixels = torch.nn.functional.interpolate(torch.stack(crops) / 255, scale_factor=ZOOM, mode="bilinear")
        with torch.inference_mode():
            chances = self.model(pixel_values=(pixels - self.mean) / self.deviation).logits.softmax(-1)
        counts: list[int] = (chances[..., self.model.config.label2id["person"]] > SURE).sum(1).tolist()
        return counts


def random_places(footage: Footage, frame: int, count: int, draw: random.Random) -> list[mailfab.Place]:
    playing = [camera for camera in footage.cameras if camera.producer in footage.frames]
    places = []
    for camera in draw.choices(playing, k=count) if playing else []:
        x, y = draw.randint(0, camera.width - WIDTH), draw.randint(0, camera.height - HEIGHT)
        places.append(mailfab.Place(camera.producer, frame, x, y, WIDTH, HEIGHT))
    return places


def tally(people: list[int]) -> Counter[str]:
    return Counter(crops=len(people), hits=sum(map(bool, people)), detections=sum(people))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    parser.add_argument(
        "--model", default="facebook/detr-resnet-50", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--focus", type=int, default=4, help="crops a round")
    parser.add_argument("--frames", type=int, default=100)
    options = parser.parse_args()

    chosen, baseline, draw = tally([]), tally([]), random.Random(0)
    with mailfab.Fabric(timeout=600) as fabric:  # a rank may wait for another's download
        gpu = fabric.device.info.ordinal
        if gpu >= 0:
            torch.cuda.set_device(gpu)
        detector = Detector(options.model, fabric.device.info.backend)
        footage = Footage(fabric, options.videos)
        vision = mailfab.Vision(fabric.device, footage.cameras, crop=(WIDTH, HEIGHT))
        with mailfab.Rounds(fabric, vision, options.focus) as rounds:
            for decision in footage.play(vision, rounds, options.frames):
                with rounds.receive(decision) as crops:
                    people = detector.count_people(crops.to(torch))
                    crops.release(insight=[float(count > 0) for count in people])
                chosen.update(tally(people))

                places = random_places(footage, decision.round, len(decision.outgoing), draw)
                baseline.update(tally(detector.count_people([cut.to(torch) for cut in vision.cut(places)])))
            rounds.settle()
            trust = [round(producer.trust, 3) for producer in fabric.telemetry().producers.values()]
        facts = {"rank": fabric.rank, "chosen": chosen, "random": baseline, "trust": trust}
        print(json.dumps(facts) + "\n", end="")


if __name__ == "__main__":
    main()
