"""Hide, under the key, what a fingerprint still holds of a capture: its digests, models and hosts."""

import hmac
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import blake2b
from operator import eq

from msgspec import structs

from prefix_audit.cache.profiles import Providers
from prefix_audit.catalogue.data import host_at
from prefix_audit.catalogue.spellings import is_public_model, spelling
from prefix_audit.fingerprints.types import STRETCH_HASH_BYTES
from prefix_audit.models import claude_model
from prefix_audit.pricing.listings import ANY_HOST, find_listing
from prefix_audit.pricing.terms import LATEST, Terms, is_regional_endpoint, prices_by_size
from prefix_audit.privacy.names import Namer

HIDDEN_NAME = re.compile(r"hmac:[0-9a-f]{12}")
# Among ten million digests, two collide once in a hundred million files.
_DIGEST_BYTES = 9
_WORDS, _CHARACTERS = re.compile(r"[^\W_]+[\W_]?|.", re.DOTALL), re.compile(".", re.DOTALL)
# No table reads further into a name than this.
_LONGEST_NAME = 300
_TERMS = [Terms(LATEST, is_fast, "", region, "") for is_fast, region in ((False, "us"), (True, ""))]


def stand_in(name: str, hidden: str, meaning: Callable[[str], Iterable[object]]) -> str:
    """The name's HMAC, with only those of its characters that public tables need to give it its `meaning`."""
    kept = name[:_LONGEST_NAME]
    wanted = list(meaning(kept))

    @cache
    def means_the_same(other: str) -> bool:
        return all(map(eq, meaning(other), wanted))

    if means_the_same(hidden):
        return hidden
    for unit in (_WORDS, _CHARACTERS):
        parts = unit.findall(kept)
        for at, part in enumerate(parts):
            before, after = "".join(parts[:at]), "".join(parts[at + 1 :])
            # A wildcard in a table needs some text, but not this text.
            parts[at] = next((each for each in ("", "x") if means_the_same(before + each + after)), part)
        kept = "".join(parts)
    tagged = [f"{hidden}/{kept}", f"{kept}/{hidden}"]
    tagged += (f"{kept[:at]}{hidden}{kept[at:]}" for at in range(len(kept), -1, -1))
    return next(filter(means_the_same, tagged), tagged[0])


def _host_meaning(origin: str) -> Iterable[object]:
    return host_at(origin + "/"), is_regional_endpoint(origin)


class Disguise:
    def __init__(self, namer: Namer, origins: Iterable[str]) -> None:
        self.namer = namer
        self._keyed = blake2b(key=hmac.digest(namer.key, b"redacted digests", "sha256"), digest_size=16)
        # The user's own profiles are left out, as their patterns may match private words.
        self._providers = Providers()
        sources = sorted({each.price_source for each in self._providers.all} - {""})
        self._price_lists = [(ANY_HOST, origin) for origin in origins if origin and host_at(origin + "/")]
        self._price_lists += [(source, "") for source in sources]
        self.digest, self.model, self.origin = cache(self._digest), cache(self._model), cache(self._origin)

    def _digest(self, value: bytes) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(value)
        return value and keyed.digest()[:_DIGEST_BYTES]

    def stretches(self, hashes: bytes) -> bytes:
        """Each covers all before it, so two texts show how far they agree and no passage that they share."""
        keyed, chained = self._keyed.copy(), []
        for start in range(0, len(hashes), STRETCH_HASH_BYTES):
            keyed.update(hashes[start : start + STRETCH_HASH_BYTES])
            chained.append(keyed.digest()[:STRETCH_HASH_BYTES])
        return b"".join(chained)

    def name(self, name: str) -> str:
        return name if not name or HIDDEN_NAME.fullmatch(name) else self.namer.hidden(name)

    def _origin(self, origin: str) -> str:
        return origin and stand_in(origin, self.namer.hidden(origin), _host_meaning)

    def _model(self, model: str) -> str:
        if not model or is_public_model(model):
            return model
        return stand_in(model, self.namer.hidden(model), self._model_meaning)

    def _model_meaning(self, model: str) -> Iterator[object]:
        """Its rules and prices at every provider, since the file may be replayed on any."""
        spelled = spelling(model)
        yield claude_model(model), spelled.host, spelled.geography
        for source, origin in self._price_lists:
            listing = find_listing(source, origin, model, "")
            yield listing and [prices_by_size(listing, terms) for terms in _TERMS]
        for name in self._providers.names:
            yield structs.astuple(self._providers.get(name, model))
