"""A bounded cache whose hits cost one dictionary look-up."""

from collections.abc import Hashable
from itertools import islice
from typing import TypeVar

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
