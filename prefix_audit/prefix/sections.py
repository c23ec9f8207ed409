"""Cut Claude Code's text blocks into sections by their markers.

Where a section sits depends on client version and model, so position is never used. The sections
of a block, joined, are exactly its text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from prefix_audit.prefix import dynamic
from prefix_audit.prefix import segments as kinds


class Section(Struct):
    kind: str
    text: str
    # The file or MCP server that the text belongs to.
    name: str = ""
    is_dynamic: bool = False


class _Marker(Struct):
    kind: str
    # Matched at the start of a line.
    start: str
    # Without one, the section runs to the next marker.
    end: re.Pattern[str] | None = None
    # An instruction file may hold any text, so only these markers can follow one.
    ends_files: bool = False


_LINE_END = re.compile(r"\n")
_MARKERS = [
    _Marker(kinds.MEMORY, r"Contents of [^\n]+ \(user's auto-memory", ends_files=True),
    _Marker(kinds.CLAUDE_MD, r"Contents of [^\n]+?(?: \([^\n]*\))?:\n", ends_files=True),
    _Marker(kinds.CLAUDE_MD, r"# claudeMd|Codebase and user instructions|Instruction files were re-read"),
    _Marker(kinds.MEMORY, r"Auto-memory is shown below", ends_files=True),
    _Marker(kinds.GIT, r"gitStatus:|# gitStatus", re.compile(r"Recent commits:\n(?:.+\n)*(?=\n)"), True),
    _Marker(kinds.DATE, r"# currentDate\n", re.compile(r"date.*\n"), ends_files=True),
    _Marker(kinds.DATE, r"(?:The date has changed\. )?Today's date|Current date(?!.*\d:\d\d)", _LINE_END),
    _Marker(kinds.ENVIRONMENT, r"# userEmail", ends_files=True),
    _Marker(kinds.ENVIRONMENT, r"<env>", re.compile(r"</env>\n?")),
    _Marker(
        kinds.ENVIRONMENT,
        r"(?:# Environment\n)?You have been invoked in the following environment"
        r"|You are powered by the model",
        re.compile(r"\n\n"),
    ),
    _Marker(kinds.SKILLS, r"The following skills (?:are available|were invoked)"),
    _Marker(kinds.AGENTS, r"Available agent types"),
    _Marker(kinds.MCP, r"# MCP Server Instructions"),
    _Marker(kinds.DEFERRED, r"The following deferred tools are now available|<available-deferred-tools>"),
    _Marker(kinds.HOOKS, r"[A-Z]\w+(?::\S+)? hook (?:success|additional context|blocking error)"),
    # LiteLLM puts this line before a system message that it has turned into a user message.
    _Marker(kinds.REMINDERS, r"Operator note \(not from the user\)", _LINE_END),
]
_ANY_MARKER = "|".join(f"(?P<m{index}>{marker.start})" for index, marker in enumerate(_MARKERS))
_MARKER = re.compile(rf"^(?:{_ANY_MARKER})", re.MULTILINE)
_OPENS_MOVED_SYSTEM_TEXT = (kinds.ENVIRONMENT, kinds.SKILLS, kinds.AGENTS, kinds.MCP, kinds.DEFERRED)

REMINDER_OPEN, REMINDER_CLOSE = "<system-reminder>", "</system-reminder>"
_REMINDER = re.compile(rf"^{REMINDER_OPEN}.*?(?:{REMINDER_CLOSE}\s*|\Z)", re.DOTALL | re.MULTILINE)
_BUILTIN = re.compile(
    r"^(?:You are (?:Claude Code|a Claude agent|an interactive (?:agent|CLI tool)|an agent working with)"
    r"|You are an? [\w -]{1,60} for Claude Code|# (?:Harness|Doing tasks|Tone and style)$)",
    re.MULTILINE,
)
_ATTRIBUTION = re.compile("^" + dynamic.ATTRIBUTION.pattern, re.MULTILINE)
# A server's own instructions have headings too; these are not server names.
_SERVER = re.compile(
    r"^## (?!(?:Usage|Tools?|Notes?|Examples?|Overview|Instructions|Rules|Workflow|Tips|Important)$)"
    r"(claude\.ai .+|\S+)$",
    re.MULTILINE,
)
_FILE = re.compile(r"Contents of ([^\n]+?)(?: \([^\n]*\))?:?\n")
_MAY_HOLD_VALUES = (kinds.BUILTIN, kinds.SYSTEM, kinds.ENVIRONMENT, kinds.DATE)


@lru_cache(maxsize=64)
def cut_system(text: str, dynamic_lines: tuple[str, ...] = ()) -> Sequence[Section]:
    """A block of the leading system prompt, with its dynamic lines as sections of their own.

    `dynamic_lines` are the user's patterns for lines whose values are not recognised.
    """
    default = kinds.BUILTIN if _BUILTIN.search(text) else kinds.SYSTEM
    sections = [part for section in _cut_injected(text, default) for part in _cut_dynamic(section)]
    if dynamic_lines:
        return [part for section in sections for part in _cut_named(section, dynamic_lines)]
    return sections


def cut_message(text: str, *, is_system: bool) -> list[Section]:
    """A text block of the conversation. What the user typed is never classified."""
    if is_system or _is_moved_system_text(text):
        return _cut_injected(text, kinds.REMINDERS)
    sections, start = [], 0
    for reminder in _REMINDER.finditer(text) if REMINDER_OPEN in text else ():
        sections.append(Section(kinds.HISTORY, text[start : reminder.start()]))
        sections += _cut_reminder(reminder[0])
        start = reminder.end()
    return _without_empty([*sections, Section(kinds.HISTORY, text[start:])])


def canonical_text(section: Section) -> str:
    if section.kind == kinds.ATTRIBUTION:
        return ""
    if section.kind == kinds.MCP and section.name:
        # The heading goes with whichever server is first, and the closing tag with the last.
        own = _SERVER.search(section.text)
        return section.text[own.start() if own else 0 :].rstrip().removesuffix(REMINDER_CLOSE)
    return dynamic.mask_values(section.text) if section.kind in _MAY_HOLD_VALUES else section.text


def _is_moved_system_text(text: str) -> bool:
    if match := _MARKER.match(text):
        return _marker_of(match).kind in (*_OPENS_MOVED_SYSTEM_TEXT, kinds.HOOKS, kinds.REMINDERS)
    return bool(dynamic.ATTRIBUTION.fullmatch(text))


def _marker_of(match: re.Match[str]) -> _Marker:
    return _MARKERS[int((match.lastgroup or "m0")[1:])]


def _without_empty(sections: list[Section]) -> list[Section]:
    return [section for section in sections if section.text] or sections[:1]


def _cut_reminder(text: str) -> list[Section]:
    """The tags and the lead-in belong to the first thing that the reminder holds."""
    first, *rest = _cut_injected(text, kinds.REMINDERS)
    if first.kind == kinds.REMINDERS and rest:
        rest[0].text = first.text + rest[0].text
        return rest
    return [first, *rest]


def _cut_injected(text: str, default: str) -> list[Section]:
    sections, start = [], 0
    for match in _ATTRIBUTION.finditer(text) if dynamic.ATTRIBUTION_NAME in text else ():
        sections += [*_cut_marked(text[start : match.start()], default), Section(kinds.ATTRIBUTION, match[0])]
        start = match.end()
    return _without_empty([*sections, *_cut_marked(text[start:], default)])


def _cut_marked(text: str, default: str) -> list[Section]:
    starts = [(0, default, "")]
    resume_at = None
    for match in _MARKER.finditer(text):
        if resume_at is not None and resume_at[0] <= match.start():
            starts.append(resume_at)
            resume_at = None
        marker, (_, kind, name) = _marker_of(match), starts[-1]
        if (name and not marker.ends_files) or (resume_at and kind == marker.kind):
            continue
        file = _FILE.match(text, match.start())
        starts.append((match.start(), marker.kind, file[1] if file else ""))
        end = marker.end and marker.end.search(text, match.end())
        enclosing = resume_at[1] if resume_at else default
        resume_at = (end.end(), enclosing, "") if end else None
    if resume_at:
        starts.append(resume_at)
    ends = [start for start, _, _ in starts[1:]] + [len(text)]
    sections = [Section(kind, text[at:end], name) for (at, kind, name), end in zip(starts, ends, strict=True)]
    return _joined(_without_empty([part for section in sections for part in _cut_servers(section)]))


def _joined(sections: list[Section]) -> list[Section]:
    """A heading joins the first file or server below it, and blank text the section above it."""
    joined = sections[:1]
    for section in sections[1:]:
        last = joined[-1]
        if last.kind == section.kind and not last.name:
            joined[-1] = Section(section.kind, last.text + section.text, section.name)
        elif section.text.strip() in ("", REMINDER_CLOSE) and not section.name:
            last.text += section.text
        else:
            joined.append(section)
    return joined


def _cut_servers(section: Section) -> Iterator[Section]:
    start, name = 0, section.name
    for heading in _SERVER.finditer(section.text) if section.kind == kinds.MCP else ():
        yield Section(section.kind, section.text[start : heading.start()], name)
        # As the client spells the server inside its tools' names.
        start, name = heading.start(), re.sub(r"[^\w-]", "_", heading[1])
    yield Section(section.kind, section.text[start:], name)


def _cut_dynamic(section: Section) -> list[Section]:
    may_hold_values = section.kind in _MAY_HOLD_VALUES
    return _cut_at(section, dynamic.dynamic_spans(section.text)) if may_hold_values else [section]


def _cut_named(section: Section, patterns: tuple[str, ...]) -> list[Section]:
    is_settled = section.is_dynamic or section.kind == kinds.ATTRIBUTION
    return [section] if is_settled else _cut_at(section, dynamic.named_spans(section.text, patterns))


def _cut_at(section: Section, spans: Iterator[tuple[int, int, bool]]) -> list[Section]:
    kind, text, name = section.kind, section.text, section.name
    parts, done = [], 0
    for start, end, is_dynamic in spans:
        parts += [Section(kind, text[done:start], name), Section(kind, text[start:end], name, is_dynamic)]
        done = end
    return _without_empty([*parts, Section(kind, text[done:], name)])
