"""Compare predictions with a provider's recorded usage: python -m tests.measure.accuracy CAPTURE... [OPTIONS]

Arguments that begin with -- and all after them go to `prefix-audit profile`.
"""

import json
import math
import statistics
import subprocess
import sys
from itertools import takewhile


def _records(arguments):
    command = [sys.executable, "-m", "prefix_audit", "profile", *map(str, arguments), "--format", "jsonl"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return {tuple(record["source"].values()): record for record in map(json.loads, lines)}


def measure(captures, options=()):
    """Each capture is replayed on its own, once with its usage and once without."""
    pairs = []
    for capture in captures:
        seen, blind = _records([capture, *options]), _records([capture, *options, "--ignore-usage"])
        pairs += [
            (seen[source], blind[source])
            for source in seen
            if seen[source]["tokenizer"]["count_method"] == "provider_usage"
        ]
    counted = [
        (seen["tokens"]["total_input"], blind["tokens"]["total_input"])
        for seen, blind in pairs
        if not blind["incomplete"]
    ]
    errors = sorted(100 * abs(local / recorded - 1) for recorded, local in counted) or [math.nan]
    follow_ups = [
        (seen["cache"] | seen["tokens"], blind["cache"])
        for seen, blind in pairs
        if seen["previous"] and seen["cache"]["read_tokens"] is not None
    ]
    return {
        "requests counted": len(counted),
        "median token error, %": round(statistics.median(errors), 2),
        "95th percentile token error, %": round(errors[math.ceil(0.95 * len(errors)) - 1], 2),
        "follow-ups": len(follow_ups),
        "reads predicted exactly": sum(
            seen["expected_read_tokens"] == seen["read_tokens"] for seen, _ in follow_ups
        ),
        "reads predicted within 2% of the input": sum(
            abs((seen["expected_read_tokens"] or 0) - seen["read_tokens"]) <= 0.02 * seen["total_input"]
            for seen, _ in follow_ups
        ),
        "false alarms without usage": sum(
            bool(seen["actual_hit"] and blind["miss_reason"]) for seen, blind in follow_ups
        ),
        "misses overlooked without usage": sum(
            not seen["actual_hit"] and not blind["miss_reason"] for seen, blind in follow_ups
        ),
    }


if __name__ == "__main__":
    files = list(takewhile(lambda argument: not argument.startswith("--"), sys.argv[1:])) or sys.exit(__doc__)
    for name, value in measure(files, sys.argv[1 + len(files) :]).items():
        print(f"{name:40}{value}")
