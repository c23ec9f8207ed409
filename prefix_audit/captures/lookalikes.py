"""Tell a log that could not be read from the settings, notes and source code that share its folder."""

import re
from contextlib import suppress
from pathlib import Path

_SAMPLE_BYTES = 2**21
# Shorter lines that mention both signs are source code or documentation.
_SHORTEST_RECORD_BYTES = 160
_PROSE_AND_CODE = frozenset({".md", ".rst", ".html", ".ipynb", ".py", ".pyc", ".js", ".ts", ".map"})
_MODEL = re.compile(rb"""["'](?:model|modelId)["']+\s*:|/v1/(?:messages|chat/completions|responses)""")
_PROMPT = re.compile(rb"""["'](?:messages|input|contents)["']+\s*:\s*\[""")
_TURN = re.compile(rb"""["'](?:content|parts)["']+\s*:""")
_USAGE = re.compile(rb"""["'](?:input|prompt)_?[tT]okens["']+\s*:\s*\d""")
# This tool's own reports name models and count tokens too.
_OWN_OUTPUT = re.compile(rb'"(?:key_id|keyId)"')


def looks_like_a_log(path: Path) -> bool:
    """Whether its start holds a model's requests or usage, however they are wrapped, escaped or encoded."""
    from xopen import xopen

    sample = b""
    if path.suffix not in _PROSE_AND_CODE:
        # Each decompressor has error classes of its own.
        with suppress(Exception), path.open("rb") as raw, xopen(raw, "rb", threads=0) as file:
            sample = file.read(_SAMPLE_BYTES).translate(None, b"\0\\\xff\xfe")
    if _OWN_OUTPUT.search(sample):
        return False
    records = [sample] if ".json" in path.suffixes else sample.split(b"\n")
    return any(
        len(each) >= _SHORTEST_RECORD_BYTES
        and _MODEL.search(each)
        and (_USAGE.search(each) or (_PROMPT.search(each) and _TURN.search(each)))
        for each in records
    )
