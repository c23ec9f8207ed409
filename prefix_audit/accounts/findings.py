"""What a target would refuse or waste in one request."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, pairwise

from msgspec import Struct, structs

from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Prompt
from prefix_audit.cache.tree import ROOT, Node, Run, RunFold
from prefix_audit.codes import FINDINGS, Severity
from prefix_audit.fingerprints.types import NO_LINK, Form, Marker, Piece, ToolList
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import SYSTEM_ROLES, may_follow
from prefix_audit.prefix.segments import ATTRIBUTION, MCP
from prefix_audit.replay.destinations import GIVEN
from prefix_audit.replay.run import Outcome, Traffic
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.changes import path_of
from prefix_audit.verdicts.types import Judged

# Fewer wasted tokens than this are not worth a finding.
_NOTABLE_TOKENS = 1024
_MOST_PATHS = 5
_ANY_ORDER_ROLES = frozenset({"user", "assistant"})

Found = tuple[str, str]


class Finding(Struct, frozen=True):
    code: str
    severity: Severity
    path: str
    # Whether this request's recorded 400 is explained by it.
    explains_refusal: bool = False


class Adapter(Struct, frozen=True, gc=False):
    role_rewrite_count: int = 0
    stripped_attribution_blocks: int = 0
    reserved_keyword_blocks: int = 0


class _Messages(Struct, frozen=True, gc=False):
    """What is wrong with a history, for one target."""

    role: str = ""
    latest_system: int = 0
    refused_count: int = 0
    refused: tuple[int, ...] = ()
    first_system: int | None = None
    suspects: tuple[Node, ...] = ()


def _check_messages(profile: Profile, has_ordered_roles: bool, state: _Messages, run: Run) -> _Messages:
    before, latest_system, refused_count, refused, first_system, suspects = structs.astuple(state)
    allowed, silent = profile.allowed_message_roles, Form.SILENT
    usual = _ANY_ORDER_ROLES.intersection(allowed)
    for at, piece in enumerate(run.pieces):
        if piece.kind == ATTRIBUTION or piece.reserved_words:
            suspects = (*suspects, run.node(at))[:_MOST_PATHS]
        if not piece.opens_message:
            continue
        role, is_shown = piece.role, piece.form != silent
        if role in usual and before in usual:
            before = role if is_shown else before
            continue
        is_misplaced = has_ordered_roles and is_shown and not may_follow(before, role)
        if role not in allowed or (
            is_misplaced and not (before == "assistant" and _follows_server_tool(run, at))
        ):
            index = run.messages[at] if role == "system" or role not in allowed else latest_system
            if index not in refused:
                refused_count, refused = refused_count + 1, (*refused, index)[:_MOST_PATHS]
        if role in SYSTEM_ROLES:
            latest_system = run.messages[at]
            first_system = latest_system if first_system is None else first_system
        before = role if is_shown else before
    return _Messages(before, latest_system, refused_count, refused, first_system, suspects)


def _follows_server_tool(run: Run, at: int) -> bool:
    return run.node(at - 1).piece.form == Form.OTHER


def _misnamed(tools: frozenset[Piece], profile: Profile) -> set[Piece]:
    longest = profile.max_tool_name
    return {tool for tool in tools if longest and (tool.has_odd_tool_name or tool.tool_name_length > longest)}


def _check_tools(tools: ToolList, misnamed: set[Piece]) -> list[Found]:
    first = islice(filter(misnamed.__contains__, tools), _MOST_PATHS)
    return [("invalid_tool_name", tool.place_among(tools)) for tool in first]


def _check_system(system: tuple[Piece, ...], profile: Profile) -> list[Found]:
    found = []
    for piece in system:
        if set(piece.reserved_words).intersection(profile.reserved_keywords):
            found.append(("reserved_keyword", piece.place))
        if piece.has_random_id:
            found.append(("random_id", piece.place))
        if piece.kind == ATTRIBUTION:
            is_merged = sum(each.place == piece.place for each in system) > 1
            is_lost = profile.attribution == "stripped" and is_merged and piece.place.startswith("system")
            if is_lost or (
                profile.attribution == "first_block_stripped" and (is_merged or piece.place != "system[0]")
            ):
                found.append(("attribution_block_displaced", piece.place))
    if profile.max_system_tokens and sum(piece.tokens for piece in system) > profile.max_system_tokens:
        found.append(("system_too_large", system[0].place))
    return list(dict.fromkeys(found))


def _check_markers(turn: Turn, profile: Profile) -> list[Found]:
    request = turn.request
    markers = request.head_markers + request.history_markers
    found = [("breakpoint_not_allowed", marker.path) for marker in markers if not marker.is_allowed]
    if ttl := request.settings.request_marker_ttl:
        is_taken = bool(turn.history.marked) and turn.history.marked[-1][0] is turn.history.tail
        if not profile.allows_request_marker or (is_taken and markers[-1].ttl_seconds != ttl):
            found.append(("breakpoint_not_allowed", "cache_control"))
        if not is_taken or len(markers) >= profile.max_breakpoints:
            markers += (Marker(NO_LINK, ttl, "cache_control", True),)
    if len(markers) > profile.max_breakpoints:
        found += [("too_many_breakpoints", marker.path) for marker in markers]
    return found + [
        ("ttl_order", later.path) for each, later in pairwise(markers) if later.ttl_seconds > each.ttl_seconds
    ]


def _check_dynamic(outcome: Outcome, dynamic: list[Node]) -> list[Found]:
    prompt = outcome.prompt
    if prompt.breakpoints:
        reach = prompt.position(prompt.breakpoints[-1].node)
    else:
        reach = 0 if outcome.profile.cache == "breakpoints" else prompt.head.node.depth
    pieces = [node.piece for node in dynamic if node.depth <= reach]
    return [("dynamic_before_breakpoint", piece.place) for piece in pieces if piece.kind != ATTRIBUTION]


def _check_tail(turn: Turn, prompt: Prompt) -> list[Found]:
    if not (prompt.breakpoints and turn.previous) or turn.is_bare_summary_call:
        return []
    last, reply = prompt.breakpoints[-1].node, prompt.tail.reply
    is_uncached = reply is not ROOT and prompt.position(reply) > prompt.position(last)
    if is_uncached and prompt.size(reply) - prompt.size(last) >= _NOTABLE_TOKENS:
        return [("uncached_tail", path_of(last, prompt.head, turn.request.history_key))]
    return []


def _check_against_earlier(judged: Judged, outcome: Outcome) -> Iterator[Found]:
    earlier = judged.earlier if judged.is_comparable else None
    if not (earlier and judged.verdict):
        return
    prompt, key = outcome.prompt, judged.request.history_key
    if judged.verdict.reason == "cold_start" and prompt.breakpoints and outcome.entry_state == "alive":
        opening = earlier.prompt.shared_with(prompt)[0]
        is_shared = (
            opening is not ROOT
            and opening.piece.closes_block
            and earlier.prompt.partition == prompt.partition
        )
        if is_shared and prompt.size(opening) - outcome.lookup.read >= 2 * _NOTABLE_TOKENS:
            yield "shared_prefix_unmarked", path_of(opening, prompt.head, key)
    if judged.verdict.reason == "provider_side":
        if (
            outcome.profile.anthropic_version.startswith("vertex")
            and judged.request.settings.has_messages_first
        ):
            yield "messages_before_prefix", key
        for node in (each.node for each in earlier.prompt.breakpoints[-1:]):
            if node.piece.role == "system":
                yield "marker_on_system_message", path_of(node, earlier.prompt.head, key)


class Inspector:
    def __init__(self, traffic: Traffic) -> None:
        self._called = traffic.called_tools
        self._messages = cache(lambda *target: RunFold(_Messages(), partial(_check_messages, *target)))
        self._misnamed, self._check_system = cache(_misnamed), cache(_check_system)
        self._sessions_by_key: defaultdict[bytes, set[str]] = defaultdict(set)
        for request in (turn.request for turn in traffic.turns if turn.request.settings.cache_key):
            self._sessions_by_key[request.settings.cache_key].add(request.session or "")

    def _check_start(self, turn: Turn, outcome: Outcome) -> Iterator[Found]:
        """What holds for a whole conversation is reported on its first request."""
        unused = (
            tool for tool in outcome.prompt.head.tools if tool.kind == MCP and tool.tool not in self._called
        )
        if self._called and (first := next(unused, None)):
            yield "unused_tools", first.place_among(turn.request.tools)
        if (
            outcome.profile.uses_cache_key
            and len(self._sessions_by_key[turn.request.settings.cache_key] - {""}) > 1
        ):
            yield "shared_cache_key", "prompt_cache_key"

    def inspect(self, judged: Judged, outcome: Outcome, dynamic: list[Node]) -> tuple[list[Finding], Adapter]:
        turn, request, profile = judged.turn, judged.request, outcome.profile
        # A gateway that takes another dialect puts the roles in order as it translates.
        has_ordered_roles = profile.follows_claude_rules and (
            request.dialect in ("anthropic", "converse") or not profile.is_gateway
        )
        messages = self._messages(profile, has_ordered_roles)[turn.history.tail]
        refused, refused_count = messages.refused, messages.refused_count
        if request.refusal == "illegal_role" and not refused and messages.first_system is not None:
            # The recorded error shows that this endpoint is stricter than its profile.
            refused, refused_count = (messages.first_system,), 1
        is_bare_chat = request.dialect == "chat" and not request.has_url and bool(request.system)
        if is_bare_chat and judged.destination.reason == GIVEN and profile.dialects[0] == "anthropic":
            # Sent as it stands, its system prompt would be the first message.
            refused, refused_count = (0, *refused), refused_count + 1
        if refused and _was_served(judged):
            refused, refused_count = (), 0
        found = [("illegal_role", f"{request.history_key}[{index}]") for index in refused]
        if misnamed := self._misnamed(request.tools.members, profile):
            found += _check_tools(request.tools, misnamed)
        found += self._check_system(request.system, profile)
        if profile.follows_claude_rules:
            found += _check_markers(turn, profile)
        if dynamic:
            found += _check_dynamic(outcome, dynamic)
        found += _check_tail(turn, outcome.prompt)
        if judged.verdict and judged.verdict.reason:
            found += _check_against_earlier(judged, outcome)
        if not turn.previous:
            found += self._check_start(turn, outcome)
        for node in messages.suspects:
            path = path_of(node, outcome.prompt.head, request.history_key)
            if set(node.piece.reserved_words).intersection(profile.reserved_keywords):
                found.append(("reserved_keyword", path))
            elif node.piece.kind == ATTRIBUTION:
                found.append(("attribution_block_displaced", path))
        if request.invalid_unicode_at:
            found.append(("invalid_unicode", request.invalid_unicode_at))
        attributions = [piece.place for piece in request.system if piece.kind == ATTRIBUTION]
        if request.refusal == "reserved_keyword":
            found += [("reserved_keyword", place) for place in attributions]
        findings = [_finding(judged, code, path) for code, path in dict.fromkeys(found)]
        reserved = [each for each in findings if each.code == "reserved_keyword"]
        return findings, Adapter(refused_count, len(attributions), len(reserved))


def _was_served(judged: Judged) -> bool:
    """Whether the capture shows this very target answering the request."""
    request = judged.request
    # A given provider is only a what-if where the capture names another, or where Claude answered.
    is_given_one = request.provider == judged.destination.provider or not (
        request.provider or claude_model(request.model)
    )
    is_this_target = judged.destination.reason != GIVEN or is_given_one
    return is_this_target and request.usage is not None and not request.has_failed


def _finding(judged: Judged, code: str, path: str) -> Finding:
    severity = FINDINGS[code].severity
    if severity != "error":
        return Finding(code, severity, path)
    request = judged.request
    explains = request.status in (400, 422) and request.refusal == code
    return Finding(code, "warning" if _was_served(judged) else "error", path, explains)
