"""Tell inference requests from everything else in a capture, and count the rest."""

import re
from functools import lru_cache

from prefix_audit.captures.exchange import Exchange, Skipped, UnreadableError
from prefix_audit.captures.read import Ignored, Item
from prefix_audit.dialects import is_inference_url
from prefix_audit.fingerprints.types import Tally

_COUNT_URL = re.compile(r"count[_-]tokens|countTokens|/input_tokens|/tokenize")
_OTHER_URL = re.compile(r"/(?:embeddings|moderations|audio/\w+|apply-template)(?:\?|$)")


@lru_cache(maxsize=256)
def _is_other_url(url: str) -> bool:
    return bool(_COUNT_URL.search(url) or _OTHER_URL.search(url))


def _is_token_count(exchange: Exchange) -> bool:
    return exchange.reply.is_count or bool(_COUNT_URL.search(exchange.url))


def is_inference(exchange: Exchange) -> bool:
    has_request = exchange.body is not None or exchange.is_usage_only
    return has_request and not exchange.reply.is_count and not _is_other_url(exchange.url)


class Triage:
    def __init__(self, is_strict: bool) -> None:
        self._is_strict, self.tally = is_strict, Tally()

    def skip(self, skipped: Skipped) -> None:
        if self._is_strict:
            raise UnreadableError(
                skipped.source, skipped.reason, "without --strict, such a record is skipped"
            )
        self.tally.skip(skipped)

    def is_request(self, item: Item) -> bool:
        if isinstance(item, Ignored):
            self.tally.files -= 1
            self.tally.ignored_files += 1
        elif isinstance(item, Skipped):
            self.skip(item)
        elif is_inference(item):
            return True
        elif _is_token_count(item):
            self.tally.token_counts += 1
        elif item.method in ("POST", "") and is_inference_url(item.url):
            self.skip(Skipped(item.source, "the request's body was not recorded, or has no list of messages"))
        else:
            self.tally.other_traffic += 1
        return False
