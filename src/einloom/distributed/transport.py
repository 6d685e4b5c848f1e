"""What the runtime needs from a way of sending data between ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


class Transport(ABC):
    """Every method is collective: all ranks call it, in the same order."""

    rank: int
    ranks: int
    bytes_sent = 0  # of tensors' data, by this rank
    agreed_error: Exception | None = None  # the last one that `agree` raised, which all ranks know of already

    @abstractmethod
    def exchange(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> None:
        """Send contiguous arrays to other ranks, and fill contiguous arrays from them."""

    @abstractmethod
    def share(self, item: Any) -> list:
        """A small Python value from each rank."""

    @abstractmethod
    def agree(self, error: BaseException | None = None, token: int = 0) -> bool:
        """If any rank has an `error`, raise the first of them on all. Else tell whether all have the same `token`."""

    def together(self, work: Callable[[], Result]) -> Result:
        """Do local `work`. If it fails on any rank, every rank raises that error."""
        try:
            result = work()
        except Exception as error:
            if error is not self.agreed_error:
                self.agree(error)
            raise
        self.agree()
        return result
