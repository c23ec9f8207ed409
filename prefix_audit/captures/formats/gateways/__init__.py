"""The logs of gateways, tracing tools and clouds."""

from prefix_audit.captures.formats.gateways import litellm

GATEWAY_FORMATS = [litellm.SPEND.format(), litellm.PAYLOAD.format()]
