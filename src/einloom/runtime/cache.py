"""A bounded cache whose hits cost one dictionary look-up."""

from collections.abc import Hashable
from itertools import islice
from typing import TypeVar

CACHED_PLANS = 512  # for each program

Item = TypeVar("Item")


class PlanCache(dict[Hashable, Item]):
    def add(self, key: Hashable, item: Item) -> Item:
        """When full, forget the older half: tracking use would slow every hit."""
        if len(self) >= CACHED_PLANS:
            for old in islice(list(self), CACHED_PLANS // 2):
                self.pop(old, None)
        self[key] = item
        return item
