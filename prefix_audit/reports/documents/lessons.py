"""The rules that the recorded usage taught, in words and as configuration."""

from prefix_audit.reports.documents.model import Document, Item
from prefix_audit.results.summary import Lesson, Summary

# By field and value, or by field alone.
_WORDS: dict[object, str] = {
    ("tools_first", True): "tools come before the system prompt",
    ("tools_first", False): "the system prompt comes before the tools",
    ("attribution", "kept"): "the attribution block is prompt text",
    ("attribution", "stripped"): "the attribution block is stripped",
    ("cache", "prefix"): "it caches without markers",
    ("cache", "breakpoints"): "it caches only at markers",
    ("routes_share_cache", True): "its routes share one cache",
    ("routes_share_cache", False): "each route has its own cache",
    "block_tokens": "reads come in blocks of {:,} tokens",
    "ttl_seconds": "a prefix lives about {:,} seconds",
    "context_tokens": "the context holds about {:,} tokens",
}


def _sentence(lesson: Lesson) -> str:
    rules = (_WORDS.get(rule) or _WORDS[rule[0]].format(rule[1]) for rule in lesson.rules.items())
    return f"{lesson.model or 'An unnamed model'} at {lesson.provider}: {'; '.join(rules)}."


def learned_rules(summary: Summary) -> Document:
    if not summary.learned:
        return []
    details = [*map(_sentence, summary.learned), "To keep these rules, add to prefix-audit.toml:"]
    return [Item("Learned from the recorded usage", "providers", details, summary.learned_toml.splitlines())]
