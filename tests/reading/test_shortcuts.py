"""Each shortcut for speed gives the result of the plain path."""

import json
import pickle
import random
from itertools import combinations

import orjson
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fixtures.traffic import MARKER, Conversation, as_lines, server_tools, text
from prefix_audit.cache import tree
from prefix_audit.cache.prompt import Head
from prefix_audit.cache.tree import ROOT, RunFold, Tree, fork
from prefix_audit.captures import decode, splice
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.fingerprints.builder import fingerprint_exchanges
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import ToolList, unseen_piece
from prefix_audit.jsonio import common_length
from prefix_audit.prefix import dynamic
from prefix_audit.prefix.segments import HISTORY, SYSTEM
from prefix_audit.privacy.names import Namer
from prefix_audit.tokens.estimate import TO_CLASSES, ClassCounter

PIECES = [
    unseen_piece(kind, role, tokens, b"%d" % tokens)
    for tokens, (kind, role) in enumerate([(HISTORY, "user"), (HISTORY, "assistant"), (SYSTEM, "user")], 1)
]
STEPS = st.lists(st.tuples(st.sampled_from(PIECES), st.integers(0, 1)), max_size=40)


def facts(node):
    own = node.piece, node.message, node.depth, node.digest, node.tokens, node.dialogue
    return *own, node.parent.depth, node.reply.depth


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), STEPS), min_size=1, max_size=6))
def test_a_packed_branch_equals_one_made_node_by_node(branches):
    packed, loose, ends = Tree(), Tree(), [(ROOT, ROOT)]
    paths = RunFold((), lambda before, run: (*before, *zip(run.pieces, run.messages, strict=True)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "_MOST_LOOSE_NODES", 2)
        for which, depth, steps in branches:
            mine, plain = (end.ancestor(depth % (end.depth + 1)) for end in ends[which % len(ends)])
            mine = packed.extend(mine, [piece for piece, _ in steps], [message for _, message in steps])
            for step in steps:
                plain = loose.child(plain, *step)
            ends.append((mine, plain))
            assert paths[mine] == tuple((node.piece, node.message) for node in plain.below(ROOT))
    assert packed.pieces() == loose.pieces()
    for mine, plain in ends:
        assert list(map(facts, mine.below(ROOT))) == list(map(facts, plain.below(ROOT)))
        for node in reversed(mine.below(ROOT)):
            assert packed.child(node.parent, node.piece, node.message) is node
            assert paths[node] == paths[mine][: node.depth]
        for other, other_plain in ends:
            assert (mine is other) == (plain is other_plain)
            wires = ([node.piece.wire for node in end.below(ROOT)] for end in (plain, other_plain))
            assert fork(mine, other)[0].depth == fork(plain, other_plain)[0].depth == common_length(*wires)


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=6), min_size=1, max_size=8))
def test_histories_share_just_the_links_of_their_equal_openings(histories):
    bodies = [
        {"model": "m", "messages": [{"role": "user", "content": each} for each in its]} for its in histories
    ]
    exchanges = [Exchange(Source("capture", 1), "test", body) for body in bodies]
    shard = fingerprint_exchanges(exchanges, ReadOptions(Namer(b"key")))
    [requests] = shard.requests
    assert len(list(shard.links)) == len(
        {tuple(its[:end]) for its in histories for end in range(1, len(its) + 1)}
    )
    for (one, its), (other, theirs) in combinations(zip(histories, requests, strict=True), 2):
        assert (its.history == theirs.history) == (one == other)


def test_a_list_of_tools_is_hashed_anew_in_another_process():
    tools = ToolList.of(PIECES)
    assert hash(tools) == hash(tuple(PIECES))
    sent = pickle.loads(pickle.dumps(tools))
    assert (hash(sent), sent.members) == (hash(tuple(sent)), frozenset(sent))


def shuffle_tools(conversation, rng):
    rng.shuffle(conversation.tools)


def repeat_a_tool(conversation, rng):
    conversation.tools.append(rng.choice(conversation.tools))


def mark_a_tool(conversation, rng):
    conversation.tools[-1] = conversation.tools[-1] | {"cache_control": MARKER}


def edit_the_first_message(conversation, rng):
    conversation.messages[0]["content"][-1] = text(f"Try {rng.random()}.")


def slide(conversation, rng):
    del conversation.messages[2:4]


def think(conversation, rng):
    conversation.messages[-2]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "s"})


def ask(conversation, rng):
    conversation.ask()


def set_the_effort(conversation, rng):
    conversation.settings["output_config"] = {"effort": rng.choice(["low", "high", "max"])}


def say_the_effort(conversation, rng):
    set_the_effort(conversation, rng)
    message = {"role": "system", "content": [text("Go.")]}
    conversation.messages.append(message | {"output_config": conversation.settings["output_config"]})


def rewind(conversation, rng):
    del conversation.messages[max(3, len(conversation.messages) - 5) :]


FAULTS = [shuffle_tools, repeat_a_tool, mark_a_tool, edit_the_first_message, slide, think, ask]
FAULTS += [set_the_effort, say_the_effort, rewind]


@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(FAULTS), min_size=2, max_size=8), st.sampled_from(["opus-5-5", "haiku-4-5"]))
def test_traffic_that_misbehaves_has_the_same_records_without_shortcuts(tool, faults, model):
    conversation, rng, lines = Conversation(model=f"claude-{model}").call().call(), random.Random(0), []
    for fault in faults:
        fault(conversation.call(), rng)
        lines.append(conversation.request())
    path = tool.write(as_lines(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "_MOST_LOOSE_NODES", 1)
        patch.setattr(RunFold, "_LONGEST_LAST_RUN", 10**9)
        patch.setattr(splice, "_MOST_APPENDED_ITEMS", 0)
        with_shortcuts = tool.records(path)
        patch.setattr(tree, "_MOST_LOOSE_NODES", 10**9)
        patch.setattr(decode, "_SMALLEST_SPLICED_BYTES", 10**9)
        patch.setattr(Head, "moved_tools", lambda self, other: None)
        assert tool.records(path) == with_shortcuts


@given(st.lists(st.lists(st.integers(0, 11), max_size=14), max_size=6), st.sampled_from([None, 1]))
def test_items_that_move_are_parsed_exactly(orders, indent):
    # Some open alike for longer than the splicer looks, and one is the start of another.
    items = [*server_tools("shed", "abcde"), *({"a": "x" * 200, "n": n} for n in range(3))]
    items += [{}, {"n": 1}, 1, 12]
    decoder, padding = decode.Decoder(), "x" * decode._SMALLEST_SPLICED_BYTES
    for order in orders:
        line = json.dumps(
            {"tools": [{}, *(items[each] for each in order)], "system": padding}, indent=indent
        ).encode()
        assert orjson.dumps(decoder.loads(line)) == orjson.dumps(orjson.loads(line))


VALUES = ["2027-01-04 09:30", "/tmp/a1/b", "session_id: ab12", "0f3a9c1e77", "now", " 9:30"]


@given(st.lists(st.sampled_from([*VALUES, "\n", "\n```", "<example>", "</example>", " ", "x"]), max_size=20))
def test_values_are_found_line_by_line_as_in_the_whole_text(parts):
    whole = "".join(parts)
    edges = [0, *(edge for code in dynamic._CODE.finditer(whole) for edge in code.span()), len(whole)]
    for pattern in (dynamic._VALUE, dynamic._RANDOM_ID):
        prose = zip(edges[::2], edges[1::2], strict=True)
        expected = [each.span() for span in prose for each in pattern.finditer(whole, *span)]
        assert [each.span() for each in dynamic._outside_code(pattern, whole)] == expected


@given(st.text("abAB01+/ \n\xe9").map(str.encode))
def test_classes_are_counted_by_their_bits_as_by_their_bytes(data):
    expected = map(data.translate(TO_CLASSES).count, [b"a", b"A", b"0", b".", b"\n", b"u", b" a", b"0A"])
    assert ClassCounter(b"aA0.\nu", b" a", b"0A").count(data) == list(expected)


def test_a_change_names_the_place_of_the_tool_in_its_own_request(tool):
    conversation = Conversation()
    first = conversation.request()
    conversation.tools.insert(2, conversation.tools.pop())
    second = conversation.call().request()
    del conversation.tools[4]
    records = tool.records(tool.write(as_lines([first, second, conversation.call().request()])))
    assert [each["cache"]["first_change"]["path"] for each in records[1:]] == ["tools[2]", "tools[4]"]
