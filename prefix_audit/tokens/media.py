"""Tokens of images and documents, from their dimensions and pages and never from their base64."""

import base64
import io
import re
from math import ceil, sqrt

from prefix_audit.jsonio import Json, as_text, dig

_PATCH_PIXELS = 28
# Anthropic's guide gives 1,500 to 3,000 for a page's text, and its image comes on top.
_PDF_PAGE_TOKENS = 2300
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


def _decoded(data: Json) -> bytes:
    try:
        return base64.b64decode(as_text(dig(data, "source", "data")))
    except ValueError:
        return b""


def image_tokens(data: Json, *, is_high_resolution: bool) -> int:
    """An image that cannot be measured, such as one given by URL, counts as a typical 1,000 tokens."""
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(_decoded(data)))
    except Exception:  # Each format's parser fails in its own way on damaged data.
        width = height = 0
    if width <= 0 or height <= 0:
        return 1000
    longest, most = (2576, 4784) if is_high_resolution else (1568, 1568)
    scale = min(1, longest / max(width, height), _PATCH_PIXELS * sqrt(most / (width * height)))
    return min(most, ceil(width * scale / _PATCH_PIXELS) * ceil(height * scale / _PATCH_PIXELS))


def pdf_tokens(data: Json) -> int:
    return max(1, len(_PDF_PAGE.findall(_decoded(data)))) * _PDF_PAGE_TOKENS
