"""Running text on a causal language model, in windows of tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch

from faast_core.errors import FaastError
from faast_core.models import context_length
from faast_core.protocols import Example, Record
from faast_core.sequences import Line
from faast_core.tasks.language import LanguageTask

_WINDOW = 1024
_PIECE_CHARACTERS = 8192
_PIECES_AT_ONCE = 64
_WORD_START = re.compile(r"(?<=\S) (?=\w)")


class TextTask(LanguageTask):
    """A file's records are joined with blank lines and cut into windows that do not overlap."""

    unit = "tokens"
    unit_tokens = 1
    shard_sizes = 4096, 2**22

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        super().__init__(model, revision, device)
        if not self.language.causal:
            raise FaastError(
                f"{model} is an encoder-decoder model, which learns from prompts and responses "
                "with `faast pairs`. For running text, choose a causal model."
            )
        self.window = context_length(self.language.model, _WINDOW)

    def prepare(self, records: Iterable[Record]) -> Iterator[Example]:
        pieces, ids = _pieces(records), np.zeros(0, np.int32)
        while batch := list(islice(pieces, _PIECES_AT_ONCE)):
            encoded = self.language.tokenizer(
                batch, add_special_tokens=False, return_attention_mask=False, verbose=False
            )
            ids = np.append(ids, np.fromiter(chain(*encoded["input_ids"]), np.int32))
            while len(ids) >= self.window:
                yield {"ids": ids[: self.window].tobytes(), "size": self.window}
                ids = ids[self.window :]
        if len(ids) > 1:
            yield {"ids": ids.tobytes(), "size": len(ids)}

    def lines(self, examples: Sequence[Example]) -> list[Line]:
        windows = [np.frombuffer(e["ids"], np.int32)[: e["size"]] for e in examples]
        return [Line(ids) for ids in windows if len(ids) > 1]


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
