"""Follow a transcript's conversations: what each request comes after, and what happened in between."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, field, structs

from prefix_audit.captures.evidence import Content, ContentKind, Event
from prefix_audit.captures.formats.clients.sizes import text_size
from prefix_audit.captures.formats.clients.transcript_contents import (
    attachment_contents,
    blocks_size,
    reply_content,
    result_contents,
)
from prefix_audit.captures.formats.clients.transcript_rows import Block, Row, argument

RESUME_HOOK = "SessionStart:resume"
_SYSTEM_EVENTS = {
    "microcompact_boundary": Event.MICROCOMPACTION,
    "api_error": Event.API_ERROR,
    "local_command": Event.SLASH_COMMAND,
}
_TOOL_EVENTS = {"Skill": Event.SKILL, "ToolSearch": Event.TOOL_SEARCH}
# Neither the session's id nor the client's version changes while one process runs.
_SETTING_EVENTS = {
    "session": Event.RESUME,
    "version": Event.RESUME,
    "permission_mode": Event.PERMISSION_MODE,
    "thinking": Event.SETTING,
    "effort": Event.SETTING,
    "speed": Event.SETTING,
}
_USES = (ContentKind.TOOL_CALL, ContentKind.SKILL)
_COMMAND = re.compile(r"<command-name>/?([^<]*)</command-name>")
_SKILL_FOLDER = re.compile(r"Base directory for this skill: (?:.*[/\\])?(.+)")
_CLIENTS_OWN_TEXT = ("<system-reminder>", "<local-command-", "<task-notification>", "<ide_")


class ClientSettings(Struct, frozen=True, gc=False):
    """What a request was sent under. None is "not recorded"."""

    session: str | None = None
    version: str | None = None
    permission_mode: str | None = None
    thinking: Any = None
    effort: Any = None
    speed: Any = None


class Gap(Struct, gc=False):
    """One reply and the rows after it, up to the next request. Parallel tool calls branch inside it."""

    reply_id: str = ""
    settings: ClientSettings = ClientSettings()
    contents: list[Content] = []
    time: datetime | None = None
    is_compacted: bool = False
    # A second request after the same reply is a rewind.
    was_sent: bool = False
    # The file begins in the middle of the conversation.
    lacks_history: bool = False
    # The first row of a subagent that has no id.
    root: str = ""


class Conversation(Struct):
    """A session's main thread, or one of its subagents."""

    latest: Gap = field(default_factory=Gap)
    events: list[Event] = []
    permission_mode: str | None = None
    thinking: Any = None
    # The skill or command whose text the client is about to insert.
    skill: str = ""
    is_in_skill: bool = False

    def send(self, gap: Gap, reply_id: str, row: Row, speed: Any) -> tuple[Gap, tuple[Event, ...]]:
        """The gap after a new reply, and the events before its request."""
        events = self.events
        now = ClientSettings(
            row.session_id, row.version, self.permission_mode, self.thinking, row.effort, speed
        )
        if gap.is_compacted:
            events.append(Event.COMPACTION)
        if gap.was_sent:
            events.append(Event.REWIND)
        if now != gap.settings:
            events += _changes(gap.settings, now)
        gap.was_sent, self.events, self.skill = True, [], ""
        self.latest = Gap(reply_id, now, root=gap.root)
        return self.latest, tuple(dict.fromkeys(events)) if events else ()

    def add_reply(self, gap: Gap, blocks: list[Block], line: int, calls: dict[str, Block]) -> None:
        for block in blocks:
            gap.contents.append(reply_content(block, line))
            if block.name:
                calls[block.id] = block
                if block.name in _TOOL_EVENTS:
                    self.events.append(_TOOL_EVENTS[block.name])
                if block.name == "Skill":
                    self.skill = (argument(block, "skill") or argument(block, "command")).lstrip("/")

    def add_user(self, gap: Gap, row: Row, line: int, calls: dict[str, Block]) -> Gap:
        self.permission_mode = row.permission_mode or self.permission_mode
        self.thinking = row.thinking_metadata or self.thinking
        content = row.message.content if row.message else None
        blocks = [Block("text", content)] if isinstance(content, str) else content or []
        if row.is_compact_summary:
            gap = gap if gap.is_compacted and not gap.was_sent else self._compacted(gap)
            gap.contents.append(Content(ContentKind.SUMMARY, "", blocks_size(blocks), line))
            return gap
        for block in blocks:
            if block.type == "tool_result":
                call = calls.get(block.tool_use_id)
                gap.contents += result_contents(block, call.name if call else "", line)
                continue
            kind, name = self._classify(block.text, row)
            if kind is ContentKind.PROMPT and gap.was_sent and gap is not self.latest:
                gap = self.latest = _before_last_prompt(gap)
            size = text_size(block.text) if block.text else blocks_size([block])
            gap.contents.append(Content(kind, name, size, line))
        return gap

    def add_system(self, gap: Gap, row: Row) -> Gap:
        if row.subtype in _SYSTEM_EVENTS:
            self.events.append(_SYSTEM_EVENTS[row.subtype])
        return self._compacted(gap) if row.subtype == "compact_boundary" else gap

    def add_attachment(self, gap: Gap, row: Row, line: int) -> None:
        if row.attachment and row.attachment.get("hookName") == RESUME_HOOK:
            self.events.append(Event.RESUME)
        gap.contents += attachment_contents(row, line)

    def _compacted(self, gap: Gap) -> Gap:
        # No logged request carries the last calls, and they still show which servers and skills were used.
        used = [structs.replace(each, size=0) for each in gap.contents if each.kind in _USES]
        self.latest = Gap(gap.reply_id, gap.settings, used, is_compacted=True, root=gap.root)
        return self.latest

    def _classify(self, text: str, row: Row) -> tuple[ContentKind, str]:
        """The kind and name of a text that is sent in the user's role, noting the event that it shows."""
        if text.startswith(_CLIENTS_OWN_TEXT):
            return ContentKind.REMINDER, ""
        if text.startswith("[Request interrupted"):
            self.events.append(Event.INTERRUPT)
            return ContentKind.REMINDER, ""
        if row.is_meta:
            folder = _SKILL_FOLDER.match(text)
            name, self.skill = self.skill or (folder[1] if folder else ""), ""
            if name:
                self.events.append(Event.SKILL)
                self.is_in_skill = True
            return ContentKind.SKILL if name else ContentKind.REMINDER, name
        # A skill lasts until the next prompt, and its end breaks the cache as often as its start.
        if self.is_in_skill:
            self.events.append(Event.SKILL)
            self.is_in_skill = False
        command = _COMMAND.search(text) if text.startswith("<command-") else None
        self.skill = command[1] if command else ""
        self.events.append(Event.SLASH_COMMAND if command else Event.NEW_PROMPT)
        return ContentKind.PROMPT, ""


def _changes(before: ClientSettings, now: ClientSettings) -> Iterator[Event]:
    for name, event in _SETTING_EVENTS.items():
        old, new = getattr(before, name), getattr(now, name)
        if old != new and None not in (old, new):
            yield event


def _before_last_prompt(gap: Gap) -> Gap:
    """A rewind keeps the reply and replaces the prompt that followed it."""
    prompts = [at for at, each in enumerate(gap.contents) if each.kind is ContentKind.PROMPT]
    contents = gap.contents[: prompts[-1] if prompts else None]
    return structs.replace(gap, contents=contents)
