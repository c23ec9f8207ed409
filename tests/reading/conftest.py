import pytest

from prefix_audit.captures.formats.base import Fields
from prefix_audit.captures.inputs import find_inputs
from prefix_audit.captures.read import CaptureReader
from tests.reading.exchange import PlainNames


@pytest.fixture
def read(tool):
    def read(capture, name=None):
        inputs = find_inputs([str(tool.write(capture, name))], PlainNames())
        return [item for each in inputs for item in CaptureReader(PlainNames(), Fields()).read(each)]

    return read
