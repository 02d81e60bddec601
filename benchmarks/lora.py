"""One epoch of PEFT LoRA on the windows that a job reads. Prints tokens a second."""

import argparse
import time
from itertools import chain
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model

from faast_core.catalog import KINDS
from faast_core.device import default_device
from faast_core.recipe import Recipe
from pipelines.inputs import Inputs

_WARM_UP_STEPS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("tokens", type=int)
    args = parser.parse_args()
    # The job's own model: the same precision, attention kernel and fused activation.
    device = default_device()
    task, _ = Recipe.of("text", model=args.model).build(device)
    files = Inputs(data=args.data).splits(KINDS["text"]).train
    windows, tokens = [], 0
    for example in chain.from_iterable(task.prepare(file.records()) for file in files):
        if tokens < args.tokens and example["size"] == task.window:
            windows.append(np.frombuffer(example["ids"], np.int32))
            tokens += task.window
    # The model stays in eval mode: dropout would only slow the peer down.
    config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model: Any = get_peft_model(task.language.model, config)
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 2e-4)
    batches = torch.tensor(np.stack(windows)).long().split(1 if device.type == "cpu" else 8)
    started = 0.0
    for step, batch in enumerate([*batches[:1] * _WARM_UP_STEPS, *batches]):
        if step == _WARM_UP_STEPS:
            started = time.perf_counter()
        ids = batch.to(device)
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()  # waits for a GPU
    print(tokens / (time.perf_counter() - started))


if __name__ == "__main__":
    main()
