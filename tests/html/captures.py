"""Made-up traffic for the report's tests."""

from fixtures.make import Billed
from fixtures.traffic import Conversation, text
from tests.support import FIXTURES

# Its requests are in time order, so a request's number is its line.
DEMO, TRANSCRIPTS = FIXTURES / "captures.jsonl", FIXTURES / "projects"
BY_ROUTE_AND_TEAM = "--route", "x-deployment", "--by", "x-team"


def two_teams():
    """Four conversations on two days, two models and two routes. Each moves to the other route once."""
    records = []
    for number in range(4):
        model = ("claude-opus-5-5", "claude-sonnet-4-6")[number % 2]
        conversation = Conversation(f"Sow bed {number}.", name=f"bed{number}", model=model)
        conversation.time += number * 40_000
        billed = Billed(conversation)
        for turn in range(3 + number):
            conversation.headers = {
                "x-team": "roots" if number else "leaves",
                "x-deployment": "ab"[turn >= 2],
            }
            records.append(billed.send("nothing" if turn in (0, 2) else "all"))
            conversation.call()
    return records


def short_conversations(count):
    """Each costs more than the one before."""
    records = []
    for number in range(count):
        conversation = Conversation(name=str(number))
        conversation.tools, conversation.system = [], []
        conversation.messages = [{"role": "user", "content": [text(f"Label pot {number}.")]}]
        records.append(conversation.request(after=60 * number, usage=(100 + number, 0, 0)))
    return records


def without_cache_counts():
    """A transcript whose usage says nothing of the cache."""
    return [
        {
            "type": "assistant",
            "sessionId": "s",
            "uuid": f"a{turn}",
            "parentUuid": f"a{turn - 1}" if turn else None,
            "timestamp": f"2027-01-04T09:0{turn}:00Z",
            "message": {
                "id": f"msg_{turn}",
                "model": "claude-opus-5-5",
                "content": [text("Done.")],
                "usage": {"input_tokens": 5000 + 100 * turn, "output_tokens": 10},
            },
        }
        for turn in range(3)
    ]
