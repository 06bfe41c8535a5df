"""The interface of a network that is loaded on the GPU."""

from collections.abc import Callable, Mapping
from typing import Protocol

from reason_sdk.backends.cuda.memory import TensorSpec


class Engine(Protocol):
    @property
    def tensors(self) -> Mapping[str, TensorSpec]:
        """The inputs and outputs, by name."""

    def bind(self, stream: int, **addresses: int) -> Callable[[], None]:
        """Return a function that enqueues the network on `stream`, with its own working memory."""

    def close(self) -> None: ...
