"""Caches that threads may share. None takes a lock, and a hit costs one dictionary look-up."""

from collections.abc import Callable, Hashable
from functools import cache, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

Item = TypeVar("Item")


class BoundedCache(dict[Hashable, Item]):
    def __init__(self, limit: int = 512) -> None:
        """The default is for the plans of one program."""
        self.limit = limit

    def add(self, key: Hashable, item: Item) -> Item:
        """When full, forget the older half: tracking use would slow every hit."""
        if len(self) >= self.limit:
            for old in islice(list(self), self.limit // 2):
                self.pop(old, None)
        self[key] = item
        return item


def once(function: Callable[[], Item]) -> Callable[[], Item]:
    """As `functools.cache`, but threads that call it at the same time all get the first result."""
    first: dict[None, Item] = {}
    return cache(wraps(function)(lambda: first.setdefault(None, function())))


if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """As in `functools`, but threads that ask at the same time all get the first result, and there is no lock.

        Python 3.11 holds one for the whole class while it computes, which a forked child may wait for forever.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, _: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, _: type | None = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self._name, self._compute(instance))
