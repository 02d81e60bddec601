import io

import numpy as np
import pytest
import torch
from PIL import Image

from faast_core.tasks.labels import LabelsTask

CPU = torch.device("cpu")

TICKETS = {
    "billing": [
        "I was charged twice this month",
        "Why is my invoice higher than usual?",
        "Please refund the last payment",
        "The receipt shows the wrong amount",
    ],
    "delivery": [
        "My parcel has not arrived",
        "Where is my order?",
        "The courier left the box in the rain",
        "Can you ship to another address?",
    ],
    "password_reset": [
        "I forgot my password",
        "I cannot log in to my account",
        "The sign-in code never comes",
        "My login is locked after three tries",
    ],
}


@pytest.fixture(scope="session")
def sentences():
    return LabelsTask("sentence-transformers/all-MiniLM-L6-v2", None, CPU)


@pytest.fixture(scope="session")
def prompted():
    return LabelsTask("distilbert/distilgpt2", None, CPU, prompt="Review: {text}\nSentiment:")


@pytest.fixture(scope="session")
def clip():
    pytest.importorskip("open_clip")
    return LabelsTask("timm/resnet50_clip.openai", None, CPU)


@pytest.fixture(scope="session")
def dino():
    pytest.importorskip("torchvision")
    return LabelsTask("facebook/dinov2-small", None, CPU)


@pytest.fixture
def tickets():
    rows = [(text, label) for label, texts in TICKETS.items() for text in texts]
    return [{"text": t, "label": label, "place": f"row {i}"} for i, (t, label) in enumerate(rows)]


@pytest.fixture
def photos():
    """Two noisy pictures of each of two colours."""
    draw, records = np.random.default_rng(0), []
    for i, (label, colour) in enumerate(2 * [("red", (200, 0, 0)), ("blue", (0, 0, 200))]):
        pixels = (np.array(colour) + draw.integers(0, 50, (40, 60, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        records.append({"image": file.getvalue(), "label": label, "place": f"{i}.png"})
    return records
