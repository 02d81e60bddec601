"""Put fast weights into a stock model's head, and take them out again."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from faast_core.errors import FaastError
from faast_core.head import centred_rows, linear_head
from faast_core.protocols import Tensors

HEAD = "head"
"""The name of W, which turns the head's input z into z + z W."""


def adapted(z: Tensor, weights: Tensors) -> Tensor:
    return z + z @ weights[HEAD].to(z) if weights else z


def require_foldable(weights: Tensors) -> None:
    if set(weights) != {HEAD}:
        raise FaastError(
            "these weights are a classifier's, and only those on a language model's head go into "
            "a stock model. Use them with `faast predict`, pyfunc or `Classifier.from_weights`."
        )


def folded_head(head: nn.Linear, weights: Tensors) -> nn.Parameter:
    """The stock head + E W^T, computed in float32 and given in the head's own type."""
    rows = centred_rows(head)
    folded = torch.addmm(head.weight.detach().float(), rows, weights[HEAD].to(rows).T)
    return nn.Parameter(folded.to(head.weight.dtype), requires_grad=False)


class Attachment:
    """Weights on a model, until `detach()` or the end of a `with` block.

    The head gets a new parameter and the stock one is kept untouched, so tied input embeddings
    do not change, the model runs at its usual speed, and detaching is exact.
    """

    def __init__(self, model: Any, weights: Tensors) -> None:
        self._head = linear_head(model)
        self._stock: Any = self._head.weight
        self._head.weight = folded_head(self._head, weights)
        vars(self._head.weight)["faast_attached"] = True

    @staticmethod
    def require_free(model: Any) -> None:
        if hasattr(linear_head(model).weight, "faast_attached"):
            raise FaastError("this model has weights attached already. Detach those first.")

    def detach(self) -> None:
        if self._stock is not None:
            self._stock.data = self._stock.data.to(self._head.weight)  # the model may have moved
            self._head.weight, self._stock = self._stock, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()
