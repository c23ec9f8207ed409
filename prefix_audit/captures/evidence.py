"""What a log can say about a request besides its body and usage, and what it cannot show."""

from enum import StrEnum

from msgspec import Struct


class BlindSpot(StrEnum):
    """Something that a log leaves out or alters. No verdict, fix or budget may rest on it."""

    SYSTEM_PROMPT = "system_prompt"
    TRUNCATED_STRINGS = "truncated_strings"
    KEY_ORDER = "key_order"
    MARKERS = "markers"
    ATTRIBUTION = "attribution"
    THINKING = "thinking"
    FAILED_ATTEMPTS = "failed_attempts"
    SIDE_CALLS = "side_calls"
    # The time is that of the reply's end, so the request left earlier by an unknown amount.
    START_TIME = "start_time"
    # The request continues a conversation whose earlier requests are not in its file.
    EARLIER_TURNS = "earlier_turns"
    # The provider is a guess from the model's name.
    DESTINATION = "destination"


class Event(StrEnum):
    """What the client did between a request and the one before it."""

    COMPACTION = "compaction"
    MICROCOMPACTION = "microcompaction"
    RESUME = "resume"
    PERMISSION_MODE = "permission_mode"
    # A skill or custom command was loaded, or the turn that loaded it ended.
    SKILL = "skill"
    TOOL_SEARCH = "tool_search"
    REWIND = "rewind"
    SLASH_COMMAND = "slash_command"
    INTERRUPT = "interrupt"
    API_ERROR = "api_error"
    NEW_PROMPT = "new_prompt"
    # The thinking level, effort or speed that the user chose.
    SETTING = "setting"


class ContentKind(StrEnum):
    STARTUP = "startup"
    INSTRUCTION_FILE = "instruction_file"
    # The text of a skill or custom command that was loaded, and its line in the list of those on offer.
    SKILL = "skill"
    SKILL_LISTING = "skill_listing"
    MCP_SERVER = "mcp_server"
    TOOL_DEFINITION = "tool_definition"
    TOOL_RESULT = "tool_result"
    TOOL_CALL = "tool_call"
    PROMPT = "prompt"
    REPLY = "reply"
    THINKING = "thinking"
    SUMMARY = "summary"
    REMINDER = "reminder"
    UNATTRIBUTED = "unattributed"


class Content(Struct, frozen=True, gc=False):
    """One thing that a request adds to the context, where the log has no request body."""

    kind: ContentKind
    # The tool, skill, server or file. Private until fingerprinting has passed it through the Namer.
    name: str
    # About its bytes of text. Only the ratios count: recorded usage gives the sum.
    size: int
    line: int
