"""Amazon Bedrock's model invocation logs, from S3 or CloudWatch. A large body is a file of its own."""

import re
from pathlib import Path, PurePosixPath

from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.formats.gateways.layout import Layout, at, text_at
from prefix_audit.captures.framing import MAX_RECORD_BYTES
from prefix_audit.dialects import is_request_body
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json

_SCHEMA = "ModelInvocationLog"
_SIDE_FILE = re.compile(r"[0-9a-f-]{36}_(?:input|output)\.json(?:\.gz)?")


def _url(record: Json) -> str:
    action = "converse" if text_at(record, "operation").startswith("Converse") else "invoke"
    host = f"bedrock-runtime.{text_at(record, 'region')}.amazonaws.com"
    return f"https://{host}/model/{text_at(record, 'modelId')}/{action}"


def _side_body(record: Json, context: Context) -> Json | None:
    """None if the file was not copied. Only a name of Bedrock's own kind is opened, beside the log."""
    from xopen import xopen

    name = PurePosixPath(text_at(record, "input.inputBodyS3Path")).name
    if not context.path or not _SIDE_FILE.fullmatch(name):
        return None
    folder = Path(context.path).parent
    places = (each / file for each in (folder / "data", folder) for file in (name, name.removesuffix(".gz")))
    if not (path := next((each for each in places if each.is_file()), None)):
        return None
    try:
        with xopen(path, "rb", threads=0) as file:
            content = file.read(MAX_RECORD_BYTES)
    except Exception:  # Each decompressor has error classes of its own.
        raise BadRecordError("its body's file is damaged") from None
    body = context.decoder.loads(content)
    return body if is_request_body(body) else None


_LAYOUT = Layout(
    name="Bedrock invocation logs",
    is_mine=lambda record: record.get("schemaType") == _SCHEMA,
    # As CloudWatch holds it.
    inside=("message", "@message"),
    is_inference=lambda record: not re.search("embed|rerank|canvas|image|stab", text_at(record, "modelId")),
    body="input.inputBodyJson",
    rebuild=_side_body,
    response="output.outputBodyJson",
    uncached_input="input.inputTokenCount",
    cache_read="input.cacheReadInputTokenCount",
    cache_write="input.cacheWriteInputTokenCount",
    output="output.outputTokenCount",
    status=lambda record: "failed" if at(record, "errorCode") else 200,
    error="errorCode",
    started="timestamp",
    url=_url,
    model="modelId",
    provider=lambda record: "bedrock",
    request_id="requestId",
    route=("accountId", "inferenceRegion region"),
    team="requestMetadata.team",
    user="identity.arn",
    project="requestMetadata.project",
)


def _without_stamp(line: bytes) -> list[bytes]:
    """CloudWatch's export, and `aws logs tail`, put the time before each entry."""
    return [line[line.find(b"{") :]] if line[:4].isdigit() and _SCHEMA.encode() in line else [line]


# The side files are read through the entries that name them, and must not count a second time.
FORMAT = _LAYOUT.format(split_line=_without_stamp, side_files=f"/{_SIDE_FILE.pattern}$")
