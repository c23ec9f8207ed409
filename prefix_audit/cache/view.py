"""Lay a fingerprinted request out as one backend would, with or without fixes applied."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, partial
from itertools import filterfalse
from operator import attrgetter

from msgspec import Struct, structs

from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Breakpoint, Head, Keys, Prompt, ToolSet
from prefix_audit.cache.tree import HEAD, ROOT, Node, Run, RunFold, Tree
from prefix_audit.fingerprints.settings import Settings
from prefix_audit.fingerprints.types import Fingerprint, Form, Marker, Piece, ToolList
from prefix_audit.jsonio import digest
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import FIVE_MINUTES, SYSTEM_ROLES
from prefix_audit.prefix.segments import ATTRIBUTION, HISTORY, MCP
from prefix_audit.tolerances import ESTIMATED_OFFSET

_PLAIN_REPLY_FORMS, _RESULT = frozenset({Form.TEXT, Form.CALL, Form.THINKING}), Form.RESULT


class Fixes(Struct, frozen=True):
    strips_attribution: bool = False
    stabilizes_tools: bool = False
    moves_dynamic_values: bool = False
    keeps_system_messages_in_place: bool = False
    tidies_system: bool = False
    adds_missing_markers: bool = False
    places_breakpoints: bool = False
    ttl_seconds: int = 0
    dropped_tools: frozenset[str] = frozenset()
    dropped_servers: frozenset[str] = frozenset()


class History(Struct, frozen=True, gc=False):
    """A request's messages as the client sent them."""

    tail: Node
    marked: tuple[tuple[Node, Marker], ...]


class _Viewed(Struct, frozen=True, gc=False):
    node: Node = ROOT
    # The same path with every thinking block left out.
    unthinking: Node = ROOT
    hoisted: tuple[Piece, ...] = ()
    # The depth, as sent, of the user's latest prompt, and the node just before the first.
    latest_prompt: int = 0
    before_first_prompt: Node | None = None


def _dropped_messages(prompt: Prompt, limit: int) -> int:
    excess, tail = prompt.counted_total - limit, prompt.tail
    if excess <= ESTIMATED_OFFSET.of(limit):
        return 0
    depth = bisect_left(range(tail.depth), excess, key=lambda depth: tail.ancestor(depth).tokens)
    return min(tail.ancestor(depth).message + 1, tail.message)


class View:
    def __init__(self, tree: Tree, profile: Profile, model: str, fixes: Fixes) -> None:
        self._tree, self._profile, self._fixes = tree, profile, fixes
        self._model = digest(model.encode())
        claude = claude_model(model) if profile.follows_claude_rules else None
        self._keeps_thinking = not claude or claude.keeps_thinking
        self._efforts: dict[Node, bytes] = {}
        self._has_message_keys = profile.follows_claude_rules or profile.settings_invalidate
        self._partitions, self._without_messages = cache(self._partition), cache(self._empty_prompt)
        self._heads: dict[object, Head] = {}
        self._rewired: dict[tuple[Piece, bytes], Piece] = {}
        self._whole = RunFold(_Viewed(), self._advance)
        self._stripped = RunFold(_Viewed(), partial(self._advance, strips_thinking=True))
        self._tool_sets, self._shown_tools = cache(self._sort_out), cache(self._as_shown)
        self._tools_below = cache(self._in_head)
        later_system = "in_place" if fixes.keeps_system_messages_in_place else profile.later_system
        self._hoists = later_system == "hoisted"
        self._moved_roles = () if later_system == "in_place" else SYSTEM_ROLES

    def prompt(self, request: Fingerprint, history: History) -> Prompt:
        profile, settings = self._profile, request.settings
        keeps_thinking = self._keeps_thinking or (settings.keeps_all_thinking and settings.is_thinking)
        states = self._whole if keeps_thinking else self._stripped
        final = states[history.tail]

        def viewed(node: Node) -> Node:
            is_bare = not keeps_thinking and (not settings.is_thinking or node.depth < final.latest_prompt)
            return states[node].unthinking if is_bare else states[node].node

        head = self._head(request, final.hoisted)
        is_marked = bool(request.head_markers or history.marked or settings.request_marker_ttl)
        effort = self._effort(request, history) if self._has_message_keys else b""
        empty = self._without_messages(head, settings, request.scope, effort, is_marked)
        prompt = structs.replace(empty, tail=viewed(history.tail))
        if limit := profile.context_limit(settings.context_tokens, head.node.tokens):
            prompt.dropped_messages = _dropped_messages(prompt, limit)
        if profile.cache == "breakpoints":
            marked = list(head.breakpoints)
            for sent, marker in history.marked:
                # A marker on a message that the backend left out falls on what precedes it.
                node = viewed(sent)
                marked.append(Breakpoint(head.node if node is ROOT else node, marker.ttl_seconds))
            prompt.breakpoints = self._breakpoints(request, prompt, marked, final)
        return prompt

    def _empty_prompt(
        self, head: Head, settings: Settings, scope: str | None, effort: bytes, is_marked: bool
    ) -> Prompt:
        profile, (partition, partition_keys, namespace) = self._profile, self._partitions(settings, scope)
        message_keys = (
            (*settings.message_keys, (settings.effort_path, effort)) if self._has_message_keys else ()
        )
        ttl = profile.ttl_seconds and (settings.retention_seconds or profile.ttl_seconds)
        ttl = (is_marked and profile.marked_ttl_seconds) or ttl
        prompt = Prompt(partition, partition_keys, head, message_keys, ROOT, (), ttl)
        prompt.namespace, prompt.is_fast = namespace, settings.is_fast
        prompt.message_namespace = digest(namespace, head.node.digest, repr(message_keys).encode())
        return prompt

    def _partition(self, settings: Settings, scope: str | None) -> tuple[bytes, Keys, bytes]:
        profile = self._profile
        keys = (
            ("model", self._model),
            ("prompt_cache_key", settings.cache_key if profile.uses_cache_key else b""),
            ("cache_salt", settings.cache_salt),
            (settings.user_id_path, settings.user_id if profile.uses_user_id else b""),
            # Ollama loads the model again for another length.
            ("options.num_ctx", b"%d" % settings.context_tokens),
        )
        namespace = digest((scope or "").encode(), *(digest(value) for _, value in keys))
        speed = b"fast" if settings.is_fast else b""
        return namespace + speed, (*keys, ("speed", speed)), namespace

    def _effort(self, request: Fingerprint, history: History) -> bytes:
        """The effort that the messages were cached under. One that a message sets leaves it as it was."""
        settings = request.settings
        if not (settings.effort or self._efforts):
            return b""
        opening = history.tail.ancestor(1)
        if settings.has_effort_message:
            return self._efforts.get(opening, b"")
        self._efforts[opening] = settings.effort
        return settings.effort

    def _breakpoints(
        self, request: Fingerprint, prompt: Prompt, marked: list[Breakpoint], final: _Viewed
    ) -> tuple[Breakpoint, ...]:
        profile, settings = self._profile, request.settings
        if settings.request_marker_ttl:
            marked.append(Breakpoint(prompt.end, settings.request_marker_ttl))
        elif profile.marks_last_message and not settings.has_explicit_markers_only:
            marked.append(Breakpoint(prompt.end, FIVE_MINUTES))
        if self._fixes.adds_missing_markers and not marked:
            marked = [Breakpoint(node, FIVE_MINUTES) for node in (prompt.head.stable_end, prompt.end)]
        if self._fixes.places_breakpoints:
            marked = self._better_breakpoints(prompt, marked, final.before_first_prompt or ROOT)
        # Only Anthropic's markers choose their own lifetime.
        fixed_ttl = 0 if profile.follows_claude_rules else prompt.ttl_seconds
        at = {each.node: Breakpoint(each.node, fixed_ttl) if fixed_ttl else each for each in marked}
        at.pop(ROOT, None)
        return tuple([at[node] for node in sorted(at, key=prompt.position)])

    def _better_breakpoints(
        self, prompt: Prompt, marked: list[Breakpoint], before_prompt: Node
    ) -> list[Breakpoint]:
        previous_turn = prompt.tail.reply
        while previous_turn is not ROOT and previous_turn.piece.role == "assistant":
            previous_turn = previous_turn.parent
        is_wide = prompt.tail.depth - previous_turn.depth >= self._profile.lookback
        by_value = [prompt.end, previous_turn if is_wide else ROOT, prompt.head.stable_end, before_prompt]
        by_value += [each.node for each in prompt.head.breakpoints]
        nodes = list(dict.fromkeys(node for node in by_value if node is not ROOT))[
            : self._profile.max_breakpoints
        ]
        ttl = min((each.ttl_seconds for each in marked), default=FIVE_MINUTES)
        return [Breakpoint(node, ttl) for node in nodes]

    def _is_dropped(self, piece: Piece) -> bool:
        fixes = self._fixes
        if piece.kind == MCP and piece.label in fixes.dropped_servers:
            return True
        if piece.form == Form.TOOL:
            return piece.tool in fixes.dropped_tools or (piece.is_deferred and self._profile.defers_tools)
        if piece.form == Form.LOADED_TOOL:
            return not self._profile.defers_tools
        return piece.form == Form.SILENT or (piece.kind == ATTRIBUTION and fixes.strips_attribution)

    def _advance(self, state: _Viewed, run: Run, *, strips_thinking: bool = False) -> _Viewed:
        node, unthinking, hoisted, latest_prompt, before_first = structs.astuple(state)
        # What is yet to be put below those two nodes, as places in the run.
        kept: list[int] = []
        bare: list[int] = []
        for at, piece in enumerate(run.pieces):
            # Most of a history is replies and tool results, which every backend keeps as they are.
            is_result = (form := piece.form) is _RESULT and piece.kind == HISTORY
            if not (is_result or (piece.role == "assistant" and form in _PLAIN_REPLY_FORMS)):
                if self._is_dropped(piece):
                    continue
                if piece.role in self._moved_roles:
                    hoisted += (piece,) if self._hoists else ()
                    continue
                if form == Form.COMPACTION:
                    node, unthinking, hoisted, latest_prompt, before_first = structs.astuple(_Viewed())
                    kept, bare = [], []
                if piece.role == "user" and piece.kind == HISTORY:
                    latest_prompt = run.start.depth + 1 + at
                    node, kept = (unthinking, bare[:]) if strips_thinking else (node, kept)
                    before_first = before_first or self._below(node, run, kept)
            kept.append(at)
            if strips_thinking and form != Form.THINKING:
                bare.append(at)
        node, unthinking = self._below(node, run, kept), self._below(unthinking, run, bare)
        return _Viewed(node, unthinking, hoisted, latest_prompt, before_first)

    def _below(self, node: Node, run: Run, kept: list[int]) -> Node:
        if not kept:
            return node
        if node is run.start and len(kept) == len(run.pieces):
            return run.end
        return self._tree.extend(node, [run.pieces[at] for at in kept], [run.messages[at] for at in kept])

    def _with_wire(self, piece: Piece, wire: bytes) -> Piece:
        if (piece, wire) not in self._rewired:
            is_dynamic = piece.is_dynamic and piece.kind != ATTRIBUTION
            self._rewired[piece, wire] = structs.replace(
                piece, wire=wire, content=wire, is_dynamic=is_dynamic
            )
        return self._rewired[piece, wire]

    def _tidied(self, piece: Piece) -> Piece:
        is_tidied = self._fixes.tidies_system and piece.form == Form.TEXT and piece.kind != ATTRIBUTION
        return self._with_wire(piece, piece.any_spacing) if is_tidied else piece

    def _kept_system(self, request: Fingerprint) -> tuple[Piece, ...]:
        system = request.system
        for piece in request.system:
            if piece.kind != ATTRIBUTION or not piece.opens_block or self._fixes.strips_attribution:
                continue
            handling = self._profile.attribution_handling(request.dialect, piece.place)
            if handling == "cch_masked":
                masked = self._with_wire(piece, piece.identity)
                system = tuple(masked if each is piece else each for each in system)
            elif handling == "line_dropped":
                system = tuple(each for each in system if each is not piece)
            elif handling == "block_dropped":
                system = tuple(each for each in system if each.place != piece.place)
        return tuple(piece for piece in system if not self._is_dropped(piece))

    def _head(self, request: Fingerprint, hoisted: tuple[Piece, ...]) -> Head:
        sent = request.tools, request.system, hoisted, request.head_markers, request.dialect
        if sent not in self._heads:
            self._heads[sent] = self._lay_out(request, self._kept_system(request) + hoisted)
        return self._heads[sent]

    def _lay_out(self, request: Fingerprint, system: tuple[Piece, ...]) -> Head:
        # Requests that differ only in what the backend strips share one head.
        key = request.tools, system, request.head_markers
        if head := self._heads.get(key):
            return head
        tool_set, tools = self._tool_sets(request.tools.members), self._shown_tools(request.tools)
        moved = [
            each
            for each in system
            if self._fixes.moves_dynamic_values and each.is_dynamic and each.kind != ATTRIBUTION
        ]
        stable = [piece for piece in system if piece not in moved]
        tidied, tools_first = list(map(self._tidied, stable)), self._profile.tools_first
        before, after = ([], tidied + moved) if tools_first else (tidied, moved)
        end = self._in_head(self._tools_below(self._in_head(ROOT, before), tools), after)
        before_tools, before_text = (0, len(tools)) if tools_first else (len(stable), 0)

        def marked(piece: Piece) -> Node:
            """A marker on something that was left out falls on the piece before it."""
            is_text, count = piece in request.system, len(tools)
            for each in reversed(request.system[: request.system.index(piece) + 1] if is_text else ()):
                if each in stable:
                    return end.ancestor(before_text + stable.index(each) + 1)
            if not is_text and not self._fixes.stabilizes_tools:
                up_to = request.tools[: request.tools.index(piece) + 1]
                count = len(up_to) - len(tool_set.dropped.intersection(up_to))
            return end.ancestor(before_tools + count) if count else ROOT

        ttls = {each.at: each.ttl_seconds for each in request.head_markers if isinstance(each.at, Piece)}
        sent = [piece for piece in ttls if piece in request.system or piece in request.tools.members]
        breakpoints = tuple([Breakpoint(marked(piece), ttls[piece]) for piece in sent])
        stable_end = end.ancestor(len(tools) + len(stable))
        head = self._heads[key] = Head(
            end, tools, system, breakpoints, stable_end, request.tools, before_tools, tool_set
        )
        return head

    def _in_head(self, node: Node, pieces: Sequence[Piece]) -> Node:
        return self._tree.extend(node, list(pieces), [HEAD] * len(pieces))

    def _as_shown(self, tools: ToolList) -> ToolList:
        tool_set = self._tool_sets(tools.members)
        if self._fixes.stabilizes_tools:
            return tool_set.stabilized
        dropped = tool_set.dropped
        return ToolList.of(filterfalse(dropped.__contains__, tools), tool_set.kept) if dropped else tools

    def _sort_out(self, tools: frozenset[Piece]) -> ToolSet:
        dropped = frozenset(filter(self._is_dropped, tools))
        rest = tools - dropped if self._fixes.stabilizes_tools else ()
        ordered = sorted(rest, key=attrgetter("label", "tool", "canonical", "wire", "place"))
        stabilized = ToolList.of([self._with_wire(tool, tool.canonical) for tool in ordered])
        kept = stabilized.members or tools - dropped
        return ToolSet(kept, dropped, len({tool.tool for tool in kept}) == len(kept), stabilized)
