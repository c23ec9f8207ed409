"""The capture teaches the profile. A made-up backend with known rules answers the requests."""

import json
from bisect import bisect_left

import pytest

from fixtures.traffic import START, attribution, prose

GATEWAY = "https://llm.example.com/v1/chat/completions"
OPENAI = "https://api.openai.com/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": each, "description": prose(each, 90)}} for each in "ab"]


def common_length(one, other):
    return bisect_left(range(len(one)), True, key=lambda at: not other.startswith(one[: at + 1]))


class Backend:
    """Serves the longest common prefix of texts, at four characters to the token."""

    def __init__(self, url=GATEWAY, model="glm-5", tools_first=False, block=1, ttl=1e9, strips=False):
        self.url, self.model, self.tools_first = url, model, tools_first
        self.block, self.ttl, self.strips = block, ttl, strips
        self.capture, self._stored, self._time = [], [], START

    def ask(self, turns, after=5, topic="beds", opening="", ending="", forgets=False, account=""):
        self._time += after
        rules = prose("rules", 100) + ending
        messages = [{"role": "user", "content": f"About the {topic}?"}]
        for turn in range(1, turns):
            messages += [{"role": role, "content": prose((role, turn), 29)} for role in ("assistant", "user")]
        head = ["" if self.strips else opening, rules]
        head.insert(0 if self.tools_first else 2, "".join(each["function"]["description"] for each in TOOLS))
        text = "".join([*head, *(each["content"] for each in messages)])
        alive = [each for time, its, each in self._stored if self._time - time <= self.ttl and its == account]
        shared = 0 if forgets else max((common_length(text, each) for each in alive), default=0) // 4
        self._stored.append((self._time, account, text))
        read = {"cached_tokens": shared - shared % self.block}
        system = [{"type": "text", "text": each} for each in (opening, rules) if each]
        body = {
            "model": self.model,
            "tools": TOOLS,
            "messages": [{"role": "system", "content": system}, *messages],
        }
        usage = {"prompt_tokens": len(text) // 4, "completion_tokens": 9, "prompt_tokens_details": read}
        headers = {"openai-project": account} if account else {}
        self.capture.append(
            {
                "request": {"timestamp": self._time, "url": self.url, "body": body},
                "response": {"status_code": 200, "headers": headers, "body": {"usage": usage}},
            }
        )
        return self

    def conversation(self, *pauses, **details):
        for turns, pause in enumerate((5, *pauses), 1):
            self.ask(turns, pause, **details)
        return self


def learned(tool, backend, *arguments):
    return {
        k: v
        for each in tool.summary(backend.capture, *arguments)["learned"]
        for k, v in each["rules"].items()
    }


def fingerprinted(backend, turns=4):
    for turn in range(1, turns + 1):
        backend.ask(turn, opening=attribution(cch=str(turn) * 5)["text"])
    return backend


def edited(backend):
    for turn in range(1, 13):
        backend.ask(turn, ending=f"\nWater bed {'abcd'[(turn - 1) // 3]} first.")
    return backend


def pausing(backend):
    return backend.conversation(*[5, 200, 5, 5, 500] * 3)


def moving(backend):
    for turn, account in enumerate("aabbccdd", 1):
        backend.ask(turn, account=account)
    return backend


LESSONS = {
    "tools first": (lambda: fingerprinted(Backend(model="qwen3", tools_first=True)), {"tools_first": True}),
    "system first": (lambda: edited(Backend(OPENAI, "gpt-5", block=128)), {"tools_first": False}),
    "block": (lambda: Backend(block=208).conversation(5, 5, 5, 5), {"block_tokens": 208}),
    "short life": (lambda: pausing(Backend(ttl=300)), {"ttl_seconds": 300}),
    "long life": (
        lambda: Backend(OPENAI, "gpt-5", block=128).conversation(5, 2500, 5, 2500),
        {"ttl_seconds": 3600},
    ),
    "stripped": (
        lambda: fingerprinted(Backend("https://api.z.ai/v1/chat/completions", tools_first=True, strips=True)),
        {"attribution": "stripped"},
    ),
    "stripped by a gateway": (lambda: fingerprinted(Backend(strips=True)), {"attribution": "stripped"}),
    "no markers needed": (
        lambda: Backend(model="claude-sonnet-4-5").conversation(5, 5, 5),
        {"cache": "prefix"},
    ),
    "routes": (lambda: moving(Backend()), {"routes_share_cache": False}),
}


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_rule_is_learned_and_its_table_gives_the_same_records(tool, lesson):
    staged, rules = LESSONS[lesson]
    capture = tool.write(staged().capture)
    first = tool.json("profile", capture, "--reveal", "names")
    assert [each["rules"] for each in first["summary"]["learned"]] == [rules]
    assert "provider_side" not in {each["code"] for each in first["summary"]["misses"]}

    printed = tool.run("profile", capture, "--reveal", "names").stdout.partition("prefix-audit.toml:\n")[2]
    table = "".join(line[3:] + "\n" for line in printed.splitlines() if line.startswith("   "))
    assert table == first["summary"]["learned_toml"]
    tool.write(table, "prefix-audit.toml")
    again = tool.json("profile", capture, "--reveal", "names")
    assert (again["summary"]["learned"], again["records"]) == ([], first["records"])


def test_a_kept_table_predicts_a_capture_without_usage(tool):
    backend = pausing(Backend(ttl=300))
    tool.write(tool.summary(backend.capture)["learned_toml"], "prefix-audit.toml")
    assert tool.reasons(backend.capture, "--ignore-usage")[1:] == [None, None, None, None, "ttl_expired"] * 3


def test_a_healthy_capture_teaches_nothing(tool):
    assert learned(tool, pausing(Backend())) == {}


def test_one_miss_after_a_pause_is_no_lifetime(tool):
    backend = Backend(ttl=300).conversation(*[5] * 60, 500, 5)
    assert (learned(tool, backend), tool.reasons(backend.capture)[-2]) == ({}, "provider_side")


def test_a_backend_that_often_misses_is_not_excused_by_a_lifetime(tool):
    backend = Backend()
    for turn in range(1, 25):
        backend.ask(turn, 500 if turn in (6, 12, 18) else 5, forgets=turn % 2 == 0)
    assert learned(tool, backend) == {}
    assert tool.reasons(backend.capture).count("provider_side") == 12


def test_a_backend_that_never_reads_is_not_excused_by_a_lifetime(tool):
    assert learned(tool, Backend().conversation(*[500] * 12, forgets=True)) == {}


def test_a_rule_that_fits_the_sample_is_dropped_if_the_rest_of_the_capture_refutes_it(tool):
    backend = pausing(Backend(ttl=300))
    backend.ttl = 1e9
    for topic in range(50):
        backend.conversation(5, 500, 5, topic=f"bed {topic}")
    assert learned(tool, backend) == {}
    assert tool.reasons(backend.capture).count("provider_side") == 3


def test_a_rule_that_only_the_samples_gaps_suggest_is_dropped(tool):
    backend = Backend()
    for topic in range(15):
        backend.ask(1, after=20, topic=f"bed {topic}", forgets=True)
        for turns in range(2, 16):
            backend.ask(turns, after=200, topic=f"bed {topic}")
    assert learned(tool, backend) == {}


def test_a_rule_is_learned_from_the_end_of_a_long_capture(tool):
    backend = Backend(ttl=300)
    for topic in range(70):
        backend.conversation(5, 5, topic=f"bed {topic}")
    for topic in "xyz":
        backend.conversation(5, 5, 500, 5, topic=topic)
    assert learned(tool, backend) == {"ttl_seconds": 300}


def test_what_the_user_set_is_not_learned(tool):
    tool.write("[providers.openai-compatible]\nttl_seconds = 900", "prefix-audit.toml")
    assert learned(tool, pausing(Backend(ttl=300))) == {}
    assert learned(tool, moving(Backend()), "--route", "response.headers.openai-project") == {}


@pytest.mark.parametrize("block", [128, 256, 512, 1024])
def test_rounding_is_no_miss_even_in_a_single_read(tool, block):
    assert tool.reasons(Backend(block=block).conversation(5).capture) == ["cold_start", None]


def test_a_private_models_name_stays_out_of_the_table(tool):
    summary = tool.summary(pausing(Backend(model="acme-nursery-7", ttl=300)).capture)
    assert summary["learned"][0]["model_is_hidden"]
    assert "acme" not in json.dumps(summary)


@pytest.mark.parametrize(("kept", "context", "last"), [(1e9, 16384, None), (8000, 8192, "context_truncated")])
def test_ollamas_totals_show_its_context(tool, kept, context, last):
    capture, messages = [], []
    for turn in range(14):
        messages += [{"role": "assistant", "content": "Noted."}] * bool(turn)
        messages += [{"role": "user", "content": prose(turn, 60)}]
        usage = {"prompt_tokens": int(min(kept, len(json.dumps(messages)) / 4.5)), "completion_tokens": 2}
        request = {
            "url": "http://localhost:11434/v1/chat/completions",
            "body": {"model": "qwen3", "messages": messages[:]},
        }
        capture.append({"request": request, "response": {"status_code": 200, "body": {"usage": usage}}})
    assert tool.summary(capture)["learned"][0]["rules"] == {"context_tokens": context}
    reasons = tool.reasons(capture)
    assert (reasons[1:7], reasons[-1]) == ([None] * 6, last)


def test_no_saving_is_offered_where_the_model_cannot_reproduce_the_reads(tool):
    backend = Backend()
    for turn in range(1, 13):
        backend.ask(turn, forgets=turn % 2 == 0)
    result = tool.json("simulate", tool.write(backend.capture))
    assert result["scenarios"] == []
    assert any("does not reproduce" in note for note in result["summary"]["notes"])


def test_a_tokenizer_that_counts_more_is_not_taken_for_double_counting(tool):
    backend = fingerprinted(Backend(tools_first=True))
    usages = [each["response"]["body"]["usage"] for each in backend.capture]
    for usage in usages:
        usage["prompt_tokens"] = int(usage["prompt_tokens"] * 1.7)
    assert tool.summary(backend.capture)["totals"]["input_tokens"] == sum(
        each["prompt_tokens"] for each in usages
    )
