"""What every cache model answers."""

from typing import Any, Literal, Protocol

from msgspec import Struct

EntryState = Literal["alive", "expired", "pending", "short_lived", "never_stored"]


class Lookup(Struct, frozen=True, gc=False):
    read: int
    write: int = 0
    write_1h: int = 0
    # Whether the request read all that it could have.
    is_whole: bool = False
    # The miss reason, where only the cache model can know why it read less than the prompts share.
    shortfall: str = ""

    def within(self, total: int) -> tuple[int, int, int]:
        """The read, the write and its hourly part, cut so that they fit a prompt of this size."""
        read = min(self.read, total)
        write = min(self.write, total - read)
        return read, write, min(self.write_1h, write)


class CacheModel(Protocol):
    def entry_state(self, earlier: Any, used_at: float, prompt: Any, now: float) -> tuple[EntryState, int]:
        """What has become of an earlier prompt's prefix by the time of a later one, and its size."""

    def use(self, prompt: Any, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        """Serve a request. The recorded read only corrects sizes for the requests that follow."""
