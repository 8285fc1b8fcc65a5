"""usage: detector.py SOURCE...   Follows the people in videos or cameras, with a model of PyTorch."""

import sys

import mailfab
from transformers import AutoModelForObjectDetection

model = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")  # or your own torch.nn.Module
detector = mailfab.Detector(model, picture=(640, 480), labels=model.config.id2label)

with mailfab.Site(sys.argv[1:], detector, classes=["person"], confidence=0.8) as site:
    for found in site:
        print(f"{found.name}, frame {found.frame}: {found.label} {found.id} at {found.x:.0f}, {found.y:.0f}")
