"""The logs of gateways, tracing tools and clouds."""

from prefix_audit.captures.formats.gateways import bedrock, claude_code_router, exports, litellm, otlp

GATEWAY_FORMATS = [
    *(layout.format() for layout in (litellm.SPEND, litellm.PAYLOAD, *exports.LAYOUTS)),
    bedrock.FORMAT,
    otlp.FORMAT,
    claude_code_router.FORMAT,
]
