"""Put each request's messages in a shard's tree of links, paying only for those that it adds."""

from bisect import bisect_left
from functools import lru_cache
from typing import Any, cast

from msgspec import Struct

from prefix_audit.fingerprints.parts import PartReader, Tools
from prefix_audit.fingerprints.types import NO_LINK, Links, Marker, Piece
from prefix_audit.jsonio import SharedList, digest


class Linked(Struct, gc=False):
    """Where some messages end, and their markers."""

    context: object
    link: int = NO_LINK
    markers: tuple[Marker, ...] = ()
    # The first message that sets the effort.
    effort_at: int | None = None


@lru_cache(maxsize=4096)
def _path(key: str, message: int, place: str) -> str:
    return f"{key}[{message}]{place}"


class Histories:
    def __init__(self) -> None:
        self.links = Links()
        # The first link of each branch. The others are found by following it.
        self._branches: dict[tuple[int, Piece, int], int] = {}
        self._digests: list[bytes] = []

    def add(
        self, items: list[Any], leading: int, reader: PartReader, tools: Tools, is_anchored: bool
    ) -> Linked:
        """The first `leading` items are system text."""
        context, notes = tools.messages_context, items.notes if isinstance(items, SharedList) else []
        if notes and not (isinstance(notes[-1], Linked) and notes[-1].context is context):
            notes.clear()
        linked = self._opening(notes[-1], len(notes)) if notes else Linked(context)
        first = max(len(notes), leading)
        messages = reader.messages(items[first:], tools, is_anchored)
        pieces = [piece for message in messages for piece in message.pieces]
        indexes = [index for index, message in enumerate(messages, first) for _ in message.pieces]
        links = self._follow(linked.link, pieces, indexes)
        linked.link = links[-1] if links else linked.link
        for index, message in enumerate(messages, first):
            for each in message.markers:
                at = links[bisect_left(indexes, index) + cast(int, each.at)]
                path = _path(reader.dialect.history_key, index, each.path)
                linked.markers += (Marker(at, each.ttl_seconds, path, each.is_allowed),)
            if message.sets_effort and linked.effort_at is None:
                linked.effort_at = index
        notes += [linked] * (len(items) - len(notes))
        return linked

    def _opening(self, whole: Linked, count: int) -> Linked:
        """The same for its first `count` messages."""
        link, parents, messages = whole.link, self.links.parents, self.links.messages
        while link != NO_LINK and messages[link] >= count:
            link = parents[link]
        markers = tuple([each for each in whole.markers if cast(int, each.at) <= link])
        is_effort_kept = whole.effort_at is not None and whole.effort_at < count
        return Linked(whole.context, link, markers, whole.effort_at if is_effort_kept else None)

    def _follow(self, link: int, pieces: list[Piece], indexes: list[int]) -> list[int]:
        """The link of each piece in turn, below the given one."""
        known, path = self.links, list[int]()
        for at, piece in enumerate(pieces):
            key, after = (link, piece, indexes[at]), link + 1
            if after < len(known.pieces) and key == (
                known.parents[after],
                known.pieces[after],
                known.messages[after],
            ):
                link = after
            elif (link := self._branches.setdefault(key, len(known.pieces))) == len(known.pieces):
                new = range(link, link + len(pieces) - at)
                known.parents += (key[0], *new[:-1])
                known.pieces += pieces[at:]
                known.messages += indexes[at:]
                return [*path, *new]
            path.append(link)
        return path

    def digest(self, link: int) -> bytes:
        digests, known = self._digests, self.links
        for each in range(len(digests), link + 1):
            parent = known.parents[each]
            digests.append(digest(b"" if parent == NO_LINK else digests[parent], known.pieces[each].wire))
        return b"" if link == NO_LINK else digests[link]
