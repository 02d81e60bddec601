"""Prompts and responses on a language model. Only the response's positions count."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from faast_core.conversations import Messages, languages, turns
from faast_core.decoding import RESPONSE_TOKENS, Decoder, Decoding
from faast_core.dialogue import Dialogue
from faast_core.folding import Attachment
from faast_core.language import LINES_AT_ONCE
from faast_core.ledger import content_key
from faast_core.models import CHARACTERS_PER_TOKEN, context_length
from faast_core.protocols import Example, Record, Report, Tensors
from faast_core.sequences import Line, with_sources
from faast_core.tasks.language import LanguageTask
from faast_core.tasks.overlap import overlap, p_value

_MOST_TOKENS = 8192


class PairsTask(LanguageTask):
    """`prompt` and `pair` are those of `Dialogue`; the rest is for generating on test data."""

    unit = "examples"
    unit_tokens = 32
    shard_sizes = 512, 2**15

    def __init__(
        self,
        model: str,
        revision: str | None,
        device: torch.device,
        prompt: str | None = None,
        pair: str | None = None,
        num_beams: int = 1,
        max_new_tokens: int = RESPONSE_TOKENS,
    ) -> None:
        super().__init__(model, revision, device)
        stock, tokenizer = self.language.model, self.language.tokenizer
        self.language.head.centre(stock)
        self._dialogue = Dialogue(stock, tokenizer, prompt, pair)
        self._decoder = Decoder(stock, tokenizer, self._dialogue.end)
        self._decoding = Decoding(num_beams=num_beams, max_new_tokens=max_new_tokens)
        self._target_language = languages(pair)[1] if pair else ""
        self._window = context_length(stock, min(_MOST_TOKENS, tokenizer.model_max_length))

    def prepare(self, records: Iterable[Record]) -> Iterator[Example]:
        for record in records:
            for messages, response in turns(record, self._dialogue.pair):
                if (line := self._fitting(messages, record["place"], response)) is None:
                    yield {"size": 0}
                    continue
                said = json.dumps(messages)
                yield {
                    "size": 1,
                    "key": content_key(said.encode(), response.encode()),
                    "place": record["place"],
                    "messages": said,
                    "response": response,
                    "ids": np.array(line.ids, np.int32).tobytes(),
                    "start": line.start,
                    "source": line.source and np.array(line.source, np.int32).tobytes(),
                }

    def lines(self, examples: Sequence[Example]) -> list[Line]:
        def ids(data: bytes) -> np.ndarray:
            return np.frombuffer(data, np.int32)

        return [Line(ids(e["ids"]), e["start"], e["source"] and ids(e["source"])) for e in examples]

    def score(self, examples: Sequence[Example], candidates: Sequence[Tensors]) -> list[pa.Table]:
        starts = range(0, len(examples), LINES_AT_ONCE)
        parts = [self._score(examples[i : i + LINES_AT_ONCE], candidates) for i in starts]
        return [pa.concat_tables(tables) for tables in zip(*parts, strict=True)]

    def report(self, scores: pa.Table, weights: Tensors) -> Report:
        report, texts = super().report(scores, weights), scores.to_pydict()
        report.update(self.overlap(texts["response"], texts["reference"]))
        if weights:
            report.metrics["bleu_p_value"] = p_value(
                texts["response"], texts["base"], texts["reference"], self._target_language
            )
        return report

    def overlap(self, responses: list[str], references: list[str]) -> Report:
        return overlap(responses, references, self._target_language)

    def in_context(self, examples: Sequence[Example], shown: Sequence[Example]) -> list[str]:
        """The base model's responses, each after as many of the pairs `shown` as leave it room."""
        history: Messages = []
        for example in shown:
            history += [m for m in json.loads(example["messages"]) if m["role"] != "system"][-1:]
            history.append({"role": "assistant", "content": example["response"]})
        room = self._window - (self._decoding.max_new_tokens if self.language.causal else 0)

        def prompt(example: Example) -> Line:
            own = json.loads(example["messages"])
            head = 1 if own[0]["role"] == "system" else 0
            for start in range(0, len(history), 2):
                messages = own[:head] + history[start:] + own[head:]
                if line := self._fitting(messages, example["place"], window=room):
                    return line
            return self._dialogue.line(own, example["place"])

        return self._respond([prompt(example) for example in examples])

    def _score(self, examples: Sequence[Example], candidates: Sequence[Tensors]) -> list[pa.Table]:
        """A row for each example. The first holds the loss of all."""
        language, rest = self.language, [0] * (len(examples) - 1)
        lines = with_sources(language.model, self.lines(examples), language.batcher)
        losses, positions = self._losses(lines, candidates)
        responses = []
        for weights in candidates:
            with Attachment(language.model, weights):
                responses.append(self._respond([line.prompt for line in lines]))
        shared = {"reference": [e["response"] for e in examples], "base": responses[0]}
        return [
            pa.table(
                {"loss": [loss, *rest], "positions": [positions, *rest], "response": own} | shared
            )
            for loss, own in zip(losses, responses, strict=True)
        ]

    def _respond(self, prompts: list[Line]) -> list[str]:
        return list(map(self._dialogue.cleaned, self._decoder.responses(prompts, self._decoding)))

    def _fitting(
        self, messages: Messages, place: str, response: str | None = None, window: int | None = None
    ) -> Line | None:
        window = self._window if window is None else window
        characters = sum(len(message["content"]) for message in messages) + len(response or "")
        if characters > 2 * CHARACTERS_PER_TOKEN * window:
            return None
        line = self._dialogue.line(messages, place, response)
        return line if max(line.lengths) <= window else None
