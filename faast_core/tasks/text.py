"""Running text on a causal language model: windows of tokens, scored by perplexity."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from faast_core.anchor import Sampler
from faast_core.device import Batcher, fast_dtype
from faast_core.errors import NON_FINITE, FaastError
from faast_core.folding import adapted
from faast_core.head import Head, head_inputs
from faast_core.models import fuse_activations, load_model, load_tokenizer
from faast_core.protocols import Example, Record, Report, Tensors

_WINDOW = 1024
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_PIECE_CHARACTERS = 8192
_PIECES_AT_ONCE = 64
_WORD_START = re.compile(r"(?<=\S) (?=\w)")


@dataclass(frozen=True)
class TokenStates:
    keys: Tensor
    """z, the head's input, (n, d), in float32."""
    targets: Tensor
    """The token that follows each position, (n,)."""


class TextTask:
    """A file's records are joined with blank lines and cut into windows that do not overlap."""

    unit = "tokens"
    shard_sizes = 4096, 2**22

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        self.model, self.base = load_model(AutoModelForCausalLM, model, revision, device, "auto")
        self.tokenizer = load_tokenizer(model, self.base.revision)
        dtype = fast_dtype(device)
        self.head = Head(self.model, dtype)  # before the cast: E is centred at full precision
        if len(self.tokenizer) > self.head.vocabulary:
            raise FaastError(
                f"the tokenizer of {model} has {len(self.tokenizer)} tokens but its head has "
                f"{self.head.vocabulary}. Save the model with its own tokenizer."
            )
        for parameter in self.model.parameters():  # not buffers: rotary angles need float32
            parameter.data = parameter.data.to(dtype)
        fuse_activations(self.model)
        self.window = min(_WINDOW, getattr(self.model.config, "max_position_embeddings", _WINDOW))
        self.sampler = Sampler(self.model, self.tokenizer, self.head, self.base, self.window)
        self._batcher = Batcher(_BATCH_TOKENS[device.type])

    def prepare(self, records: Iterable[Record]) -> Iterator[Example]:
        pieces, ids = _pieces(records), np.zeros(0, np.int32)
        while batch := list(islice(pieces, _PIECES_AT_ONCE)):
            encoded = self.tokenizer(
                batch, add_special_tokens=False, return_attention_mask=False, verbose=False
            )
            ids = np.append(ids, np.fromiter(chain(*encoded["input_ids"]), np.int32))
            while len(ids) >= self.window:
                yield {"ids": ids[: self.window].tobytes(), "size": self.window}
                ids = ids[self.window :]
        if len(ids) > 1:
            yield {"ids": ids.tobytes(), "size": len(ids)}

    def encode(self, examples: Sequence[Example]) -> Iterator[TokenStates]:
        windows = [np.frombuffer(e["ids"], np.int32)[: e["size"]] for e in examples]
        return self._batcher.map(self._encode, [ids for ids in windows if len(ids) > 1], len)

    @torch.no_grad()
    def _encode(self, windows: list[np.ndarray]) -> TokenStates:
        padded = np.full((len(windows), len(windows[0])), -1)
        for row, window in zip(padded, windows, strict=True):
            row[: len(window)] = window
        ids = torch.from_numpy(padded).to(self.head.device)
        # Attention is causal, so padding on the right needs no mask.
        z = head_inputs(self.model, input_ids=ids[:, :-1].clamp_min(0))
        real = ids[:, 1:] >= 0
        return TokenStates(z[real].float(), ids[:, 1:][real])

    def score(self, examples: Sequence[Example], candidates: Sequence[Tensors]) -> list[pa.Table]:
        losses, positions = np.zeros(len(candidates)), 0
        for states in self.encode(examples):
            losses += [self._loss(states.keys, states.targets, each) for each in candidates]
            positions += len(states.targets)
        return [pa.table({"loss": [loss], "positions": [positions]}) for loss in losses]

    def report(self, scores: pa.Table, weights: Tensors) -> Report:
        positions = scores["positions"].to_numpy().sum()
        if not positions:
            raise FaastError("the test data has under two tokens. Give more with --test.")
        metrics = {"perplexity": math.exp(scores["loss"].to_numpy().sum() / positions)}
        if weights:
            general = self.sampler.blocks(range(1))  # the anchor starts at block 1
            base, now = (self._loss(general.keys, general.targets, w) for w in ({}, weights))
            metrics["drift"] = math.expm1((now - base) / len(general))
        return Report(metrics)

    def _loss(self, keys: Tensor, targets: Tensor, weights: Tensors) -> float:
        loss = float(self.head.losses(adapted(keys, weights), targets).double().sum())
        if not math.isfinite(loss):
            raise FaastError(NON_FINITE)
        return loss


def _pieces(records: Iterable[Record]) -> Iterator[str]:
    """The joined text, cut where a word starts so that the tokens are those of the whole."""
    parts, length = [], 0
    for number, record in enumerate(records):
        parts += ["\n\n" if number and not record.get("continues") else "", record["text"]]
        length += len(parts[-2]) + len(parts[-1])
        if length > 2 * _PIECE_CHARACTERS:
            text, start = "".join(parts), 0
            while (end := start + 2 * _PIECE_CHARACTERS) < length:
                word = _WORD_START.search(text, start + _PIECE_CHARACTERS, end)
                end = word.start() if word else end
                yield text[start:end]
                start = end
            parts, length = [text[start:]], length - start
    if length:
        yield "".join(parts)
