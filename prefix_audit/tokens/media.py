"""Tokens of images and documents, from their dimensions and pages and never from their base64."""

import base64
import io
import logging
import re
import zlib
from contextlib import suppress
from itertools import islice
from math import ceil, sqrt

from prefix_audit.jsonio import Json, as_text, dig

_PATCH_PIXELS = 28
# Anthropic's guide gives 1,500 to 3,000 for a page's text, and its image comes on top.
_PDF_PAGE_TOKENS = 2300
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,300}?stream\r?\n", re.DOTALL)
_MOST_INFLATED_BYTES, _MOST_OBJECT_STREAMS = 2**20, 200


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


def _pages_in_fragment(pdf: bytes) -> int:
    """A PDF's index is at its end, so pypdf cannot open one that a log has cut short."""
    pages = len(_PDF_PAGE.findall(pdf))
    for stream in islice(_PDF_OBJECT_STREAM.finditer(pdf), _MOST_OBJECT_STREAMS):
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(memoryview(pdf)[stream.end() :], _MOST_INFLATED_BYTES)
            pages += len(_PDF_PAGE.findall(objects))
    return pages


def pdf_tokens(data: Json) -> int:
    from pypdf import PdfReader

    # Its warnings quote the document.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL + 1)
    pdf = _decoded(data)
    try:
        pages = len(PdfReader(io.BytesIO(pdf)).pages)
    except Exception:  # Damaged data fails in many ways besides PdfReadError.
        pages = _pages_in_fragment(pdf)
    return max(1, pages) * _PDF_PAGE_TOKENS
