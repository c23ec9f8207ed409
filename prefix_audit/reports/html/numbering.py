"""Store a value that many requests share once, and refer to it by number."""

from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


class Numbering(dict[T, int]):
    """Looking a value up gives its place in `list(self)`."""

    def __missing__(self, value: T) -> int:
        return self.setdefault(value, len(self))
