"""One small exchange, for the tests of each way of logging it."""

from datetime import UTC, datetime

MODEL, REPLY_ID, TIME = "claude-sonnet-4-6", "msg_01greenhouse00000001", 1_799_053_200.0
ISO = datetime.fromtimestamp(TIME, UTC).isoformat()
SYSTEM = [{"type": "text", "text": "Tend the ferns.", "cache_control": {"type": "ephemeral"}}]
MESSAGES = [{"role": "user", "content": "Which tray is dry?"}]
BODY = {"model": MODEL, "max_tokens": 50, "system": SYSTEM, "messages": MESSAGES}
USAGE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 4000,
    "cache_creation_input_tokens": 990,
    "output_tokens": 7,
}
REPLY = {"id": REPLY_ID, "usage": USAGE}


class PlainNames:
    def name(self, text):
        return text


def http(request_headers, response_headers):
    return {
        "request": {"url": "http://gateway.test/v1/messages", "headers": request_headers, "body": BODY},
        "response": {"headers": response_headers, "body": REPLY},
    }
