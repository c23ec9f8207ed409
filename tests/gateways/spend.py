"""Made-up rows of LiteLLM's spend logs, from deployments that each keep a cache of their own."""

import random
from collections import defaultdict
from datetime import UTC, datetime

from fixtures.traffic import START

HEAD_TOKENS = 12_000
# Each session's team, user and key alias.
OWNERS = [("beds", "sower", "beds-ci"), ("beds", "weeder", "beds-ci"), ("pots", "potter", "pots-desk")] * 2


def spend_rows(*, is_sticky, model="anthropic/claude-sonnet-4-5", turns=15, has_sessions=True):
    growth, routing = random.Random(1), random.Random(2)
    sizes = [HEAD_TOKENS + growth.randrange(500, 9000) for _ in OWNERS]
    # By deployment, how much of each session it holds.
    held = defaultdict(dict)
    rows = []
    for number in range(turns * len(OWNERS)):
        session = number % len(OWNERS)
        sizes[session] += growth.randrange(200, 1500)
        route = session % 3 if is_sticky else routing.randrange(3)
        read = held[route].get(session, HEAD_TOKENS if held[route] else 0)
        held[route][session] = sizes[session]
        team, user, key = OWNERS[session]
        counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": sizes[session] - read}
        rows.append(
            {
                "request_id": f"chatcmpl-{number:020}",
                "call_type": "anthropic_messages",
                "startTime": datetime.fromtimestamp(START + 2 * number, UTC).isoformat(),
                "spend": 0,
                "model": model,
                "custom_llm_provider": "anthropic",
                "model_id": f"deployment-{route}",
                "session_id": f"session-{session if has_sessions else number}",
                "api_key": f"{session:064}",
                "prompt_tokens": sizes[session] + 3,
                "completion_tokens": 100,
                "metadata": {
                    "additional_usage_values": counts,
                    "user_api_key_team_alias": team,
                    "user_api_key_user_id": user,
                    "user_api_key_alias": key,
                    "bench": f"bench {session % 2}",
                },
            }
        )
    return rows


def read_tokens(rows):
    return sum(row["metadata"]["additional_usage_values"]["cache_read_input_tokens"] for row in rows)


def input_tokens(rows):
    return sum(row["prompt_tokens"] for row in rows)
