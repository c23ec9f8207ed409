"""A fix exists twice: on text for `stabilize` and chat templates, and on fingerprints for replays.

Both must make the same requests equal.
"""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from fixtures.traffic import Conversation, attribution, text
from prefix_audit import dialects
from prefix_audit.cache.profiles import Providers
from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import Fixes, History, View
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.dialects.base import Style
from prefix_audit.fingerprints.builder import fingerprint_exchanges
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.privacy.names import Namer
from prefix_audit.replay.templates import apply_fixes, as_the_server_takes_it

NAMER = Namer(b"key", "none", ())
PROVIDERS = Providers()
SWITCHES = (
    "strips_attribution",
    "stabilizes_tools",
    "moves_dynamic_values",
    "keeps_system_messages_in_place",
    "tidies_system",
)


def reverse_schema(conversation):
    conversation.tools[0]["input_schema"] = dict(reversed(conversation.tools[0]["input_schema"].items()))


CHANGES = {
    "cch": lambda conversation: conversation.system.__setitem__(0, attribution("aaa", cch="12345")),
    "version": lambda conversation: conversation.system.__setitem__(0, attribution("bbb", cch="00000")),
    "tool order": lambda conversation: conversation.tools.reverse(),
    "key order": reverse_schema,
    "description": lambda conversation: conversation.tools[1].update(description="Edits."),
    "server's tool": lambda conversation: conversation.tools[-1].update(description="Counts."),
    "time": lambda conversation: conversation.system[3].update(text="Current time: 2027-01-05T10:11:12Z"),
    "line ends": lambda conversation: conversation.system[2].update(
        text=conversation.system[2]["text"].replace("\n", "\r\n")
    ),
    "wording": lambda conversation: conversation.system[1].update(text="You keep a made-up greenhouse."),
    "later system": lambda conversation: conversation.messages.append(
        {"role": "system", "content": [text("Plan.")]}
    ),
}


def body_after(changes):
    conversation = Conversation(model="m")
    conversation.system[0] = attribution("aaa", cch="00000")
    conversation.system.append(text("Current time: 2027-01-04T09:00:00Z"))
    conversation.tools = conversation.tools[2:]
    for name in changes:
        CHANGES[name](conversation)
    return conversation.body()


def stable_part_by_view(bodies, profile, fixes):
    exchanges = [Exchange(source=Source("f", at), format="", body=body) for at, body in enumerate(bodies)]
    shard, tree, nodes = fingerprint_exchanges(exchanges, ReadOptions(NAMER)), Tree(), []
    for parent, piece, message in shard.links:
        nodes.append(tree.child(nodes[parent] if parent >= 0 else ROOT, piece, message))
    view = View(tree, profile, "m", fixes)
    prompts = (view.prompt(each, History(nodes[each.history], ())) for each in shard.requests[0])
    return [each.head.stable_end.digest for each in prompts]


def stable_part_by_text(body, profile, fixes):
    request = dialects.DIALECTS["anthropic"].parse(copy.deepcopy(body))
    apply_fixes(request, fixes, NAMER)
    request = as_the_server_takes_it(request, profile, profile.later_system)
    rendered = dialects.DIALECTS["chat"].render(
        structs.replace(request, messages=[]), Style("messages_system")
    )
    return repr(rendered)


@pytest.mark.parametrize(
    "profile", [PROVIDERS.get("vllm", "qwen3.5"), PROVIDERS.get("llama.cpp"), PROVIDERS.get("sglang")]
)
@given(
    changes=st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=2, unique=True),
    switches=st.sets(st.sampled_from(SWITCHES)),
    drops_server=st.booleans(),
)
def test_text_and_fingerprints_agree_on_what_a_fix_makes_equal(profile, changes, switches, drops_server):
    servers = frozenset([NAMER.name("stockroom")] * drops_server)
    fixes = Fixes(**dict.fromkeys(switches, True), dropped_servers=servers)
    bodies = [body_after([]), body_after(changes)]
    one, other = stable_part_by_view(bodies, profile, fixes)
    texts = [stable_part_by_text(body, profile, fixes) for body in bodies]
    assert (one == other) == (texts[0] == texts[1])
