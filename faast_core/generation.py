"""Continue prompts with an adapted language model."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from transformers import AutoModelForCausalLM, TextStreamer

from faast_core.anchor import chat_ids
from faast_core.catalog import TEXT_COLUMNS
from faast_core.device import Batcher, default_device
from faast_core.errors import FaastError
from faast_core.folding import require_foldable
from faast_core.models import load_model, load_tokenizer
from faast_core.protocols import Record
from faast_core.weights import Weights

_BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}


class Generator:
    """A stock model with the weights folded into its head."""

    requirements: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar = {"prompt": ("prompt", "input", "question", *TEXT_COLUMNS)}
    example: ClassVar = {"prompt": "The history of the city"}
    outputs: ClassVar = {"response": " begins in the twelfth century."}
    parameters: ClassVar[dict[str, Any]] = {
        "max_new_tokens": 64,
        "temperature": 0.0,
        "top_p": 1.0,
        "num_beams": 1,
        "repetition_penalty": 1.0,
        "seed": 0,
        "chat": False,
    }

    def __init__(self, weights: Weights) -> None:
        require_foldable(weights.tensors)
        device, base = default_device(), weights.card.base
        dtype = torch.float32 if device.type == "cpu" else "auto"
        self._model, _ = load_model(AutoModelForCausalLM, base.name, base.revision, device, dtype)
        self._tokenizer = load_tokenizer(base.name, base.revision)
        self._batcher = Batcher(_BATCH_TOKENS[device.type])
        weights.attach(self._model)

    def predict(self, records: Sequence[Record], **parameters: Any) -> list[dict[str, Any]]:
        """A response for each prompt. An empty prompt gets an empty response."""
        settings = self._settings(parameters)
        prompts = {i: self._ids(r, settings) for i, r in enumerate(records) if r["prompt"]}
        responses: dict[int, str] = {}

        def run(batch: list[int]) -> dict[int, str]:
            return dict(
                zip(batch, self._generate([prompts[i] for i in batch], settings), strict=True)
            )

        def size(i: int) -> int:
            return (len(prompts[i]) + settings["max_new_tokens"]) * settings["num_beams"]

        with torch.random.fork_rng():
            torch.manual_seed(settings["seed"])
            for done in self._batcher.map(run, list(prompts), size):
                responses |= done
        return [{"response": responses.get(i, "")} for i in range(len(records))]

    def stream(self, prompt: str, **parameters: Any) -> str:
        """Print the response as it comes, and return it."""
        settings = self._settings(parameters)
        ids = self._ids({"prompt": prompt, "place": "the prompt"}, settings)
        torch.manual_seed(settings["seed"])
        if settings["num_beams"] > 1:  # the best beam is known only at the end
            print(response := self._generate([ids], settings)[0])
            return response
        streamer = TextStreamer(self._tokenizer, skip_prompt=True, skip_special_tokens=True)
        return self._generate([ids], settings, streamer)[0]

    def _settings(self, given: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(given.keys() - self.parameters.keys()):
            raise FaastError(f"{unknown[0]} does not apply to a language model.")
        settings = self.parameters | given
        for name in ("max_new_tokens", "num_beams", "top_p", "repetition_penalty"):
            if not settings[name] > 0:
                raise FaastError(f"{name} must be above 0, not {settings[name]}.")
        if not settings["temperature"] >= 0 or settings["top_p"] > 1:
            raise FaastError("temperature must be 0 or more, and top_p at most 1.")
        if settings["chat"] and not self._tokenizer.chat_template:
            raise FaastError(f"{self._model.name_or_path} has no chat template. Leave `chat` off.")
        return settings

    def _ids(self, record: Record, settings: dict[str, Any]) -> list[int]:
        if settings["chat"]:
            ids = chat_ids(self._tokenizer, record["prompt"])
        else:
            ids = self._tokenizer(record["prompt"], verbose=False)["input_ids"]
        most = getattr(self._model.config, "max_position_embeddings", torch.inf)
        if not ids:
            raise FaastError(f"{record['place']} is empty. Give some text to continue.")
        if len(ids) + settings["max_new_tokens"] > most:
            raise FaastError(
                f"{record['place']} has {len(ids):,} tokens; with {settings['max_new_tokens']:,} "
                f"new ones that is over the model's {most:,}. Shorten it, or ask for fewer."
            )
        return ids

    def _generate(
        self, prompts: list[list[int]], settings: dict[str, Any], streamer: Any = None
    ) -> list[str]:
        width, pad = max(map(len, prompts)), self._tokenizer.eos_token_id or 0
        ids = torch.tensor([[-1] * (width - len(p)) + p for p in prompts]).to(self._model.device)
        sampling = {"temperature": settings["temperature"], "top_p": settings["top_p"], "top_k": 0}
        output = self._model.generate(
            input_ids=ids.masked_fill(ids < 0, pad),
            attention_mask=(ids >= 0).long(),
            pad_token_id=pad,
            streamer=streamer,
            do_sample=settings["temperature"] > 0,
            **(sampling if settings["temperature"] > 0 else {}),
            **{k: settings[k] for k in ("max_new_tokens", "num_beams", "repetition_penalty")},
        )
        return self._tokenizer.batch_decode(output[:, width:], skip_special_tokens=True)
