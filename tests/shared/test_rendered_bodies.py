"""Every real request, stabilized for each dialect, fits that provider's SDK types."""

import pytest

from tests.sdk_shapes import validate
from tests.support import SHARED, needs_shared, read_lines

pytestmark = needs_shared
TARGETS = [("anthropic", "anthropic"), ("openai", "chat"), ("openai", "responses"), ("bedrock", "converse")]


@pytest.mark.parametrize("path", sorted(SHARED.glob("recorded/*.xz")), ids=lambda path: path.name)
def test_rendered_bodies_are_valid(tool, path):
    # The last request of the long session holds every message of the others.
    capture = tool.write(read_lines(path)[-1:]) if "long_session" in path.name else path
    for provider, dialect in TARGETS:
        bodies = tool.stabilized(capture, "--to", provider, "--dialect", dialect, "--strict")
        assert bodies
        for body in bodies:
            validate(body, dialect)
