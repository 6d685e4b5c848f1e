"""What the runtime needs from a way of sending data between ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np

Result = TypeVar("Result")


class Group:
    """The ranks that have the same one of `numbers` as `process_rank`. All ranks make theirs from the same numbers."""

    def __init__(self, numbers: np.ndarray, process_rank: int) -> None:
        _, first, which, counts = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
        self.members: list[int] = np.flatnonzero(which == which[process_rank]).tolist()
        self.position = self.members.index(process_rank)
        self.partition = first[which].tobytes()  # equal for equal sets of groups, however they were numbered
        self.largest = int(counts.max())


class Transport(ABC):
    """Every method is collective: all ranks call it, in the same order."""

    rank: int
    ranks: int
    bytes_sent = 0  # of tensors' data, by this rank
    builds = 0  # of results that all ranks keep, which this numbers
    agreed_error: Exception | None = None  # the last one that `agree` raised, which all ranks know of already

    @abstractmethod
    def exchange(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> None:
        """Send contiguous arrays to other ranks, and fill contiguous arrays from them."""

    def all_gather(self, group: Group, flat: np.ndarray, spans: Sequence[slice]) -> None:
        """Fill each member's span of `flat` from that member."""
        others = {rank: flat[span] for rank, span in zip(group.members, spans)}
        own = others.pop(self.rank)
        self.exchange(dict.fromkeys(others, own), others)

    @abstractmethod
    def share(self, item: Any) -> list:
        """A small Python value from each rank."""

    @abstractmethod
    def agree(self, error: BaseException | None = None, token: int = 0) -> bool:
        """If any rank has an `error`, raise the first of them on all. Else tell whether all have the same `token`."""

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For what is no tensor's data, such as lists of rows."""
        before = self.bytes_sent
        yield
        self.bytes_sent = before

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

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """The result of `work` on each rank, or the first error."""
        return self.share(self.together(work))

    def on_root(self, work: Callable[[], Result]) -> Result:
        """The result of `work` on rank 0, or its error, on every rank."""
        return cast(Result, self.each(lambda: None if self.rank else work())[0])


class Alone(Transport):
    """One process, without MPI."""

    rank, ranks = 0, 1

    def exchange(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> None:
        assert not sends and not receives

    def share(self, item: Any) -> list:
        return [item]

    def agree(self, error: BaseException | None = None, token: int = 0) -> bool:
        return True


ALONE = Alone()
