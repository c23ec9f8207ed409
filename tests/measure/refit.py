"""Refit the constants in prefix_audit/tokens, and compare them with those in use.

python -m tests.measure.refit encoded               base64, against ctok on generated text
python -m tests.measure.refit estimate CAPTURE...   the mix of characters, against ctok and recorded usage
python -m tests.measure.refit framing CAPTURE...    Claude's framing, against recorded usage

Give real requests with the provider's own usage. Nothing is changed: copy a fit only where it is clearly
better, since new constants move users' counts and baselines.
"""

import base64
import json
import random
import sys
import sysconfig
from itertools import compress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec import structs
from scipy.optimize import least_squares, nnls
from typer.testing import CliRunner

from prefix_audit.cli.main import app
from prefix_audit.tokens import counter, encoded, estimate
from prefix_audit.tokens.claude import ClaudeVocabulary

# A constant that fewer requests have is left as it is.
_FEWEST_REQUESTS = 20
# A total further off than this holds what the request does not show, such as a server tool's results.
_LARGEST_FRAMING_ERROR = 0.15


def _errors(predicted, actual):
    errors = 100 * abs(np.asarray(predicted) / actual - 1)
    return "median {:.2f}%, 95th percentile {:.2f}%, worst {:.2f}%".format(
        *np.percentile(errors, [50, 95, 100])
    )


def _compare(name, features, actual, in_use, fit):
    """Fitted on the even rows, and judged on the odd ones."""
    features, actual = np.array(features, float), np.array(actual, float)
    fitted = fit(features[::2], actual[::2]).round(4)
    print(f"{name}: {len(actual)} texts")
    for label, weights in (("in use", in_use), ("refit", fitted)):
        print(f"  {label:7}{tuple(map(float, weights))}")
        print(f"  {'':7}{_errors(features[1::2] @ weights, actual[1::2])}")


def encoded_texts(seed, copies, size):
    """Base64 of random bytes, code, JSON and Chinese, on one line and wrapped."""
    chance = random.Random(seed)
    code = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    root = Path(__file__).parents[2]
    sources = code, (root / "fixtures/captures.jsonl").read_bytes(), (root / "README.zh.md").read_bytes() * 99
    for source in (None, None, None, *sources):
        for width in (10**9, 10**9, 76, 64, 44):
            for _ in range(copies):
                start = chance.randrange(len(source) - size) if source else 0
                data = source[start : start + size] if source else chance.randbytes(size)
                text = chance.choice([base64.b64encode, base64.urlsafe_b64encode])(data).decode()
                yield "\n".join(text[at : at + width] for at in range(0, len(text), width))


def refit_encoded():
    for version, in_use in encoded.WEIGHTS.items():
        counting, features, actual = encoded.EncodedTextCounter(version), [], []
        for text in encoded_texts(seed=0, copies=24, size=9000):
            rest, runs = encoded.separate(text)
            if runs and encoded.is_random(its := counting.features(runs)):
                features.append(its)
                actual.append(counting.vocabulary.count(text) - counting.vocabulary.count(rest))
        _compare(version, features, actual, in_use, lambda x, y: np.linalg.lstsq(x, y)[0])


def _records(captures, *options):
    arguments = ["profile", *captures, "--jobs", "1", "--format", "jsonl", "--reveal", "names", *options]
    result = CliRunner().invoke(app, arguments)
    if result.exit_code:
        sys.exit(result.stderr)
    return {tuple(each["source"].values()): each for each in map(json.loads, result.stdout.splitlines())}


def _totals(records, sources):
    return np.array([records[source]["tokens"]["total_input"] for source in sources], float)


def _comparable(captures):
    """The requests that have a recorded total and can be counted whole, by Claude's version."""
    seen, blind, by_version = _records(captures), _records(captures, "--ignore-usage"), {}
    for source, record in seen.items():
        if record["tokenizer"]["count_method"] == "provider_usage" and not blind.get(source, {}).get(
            "incomplete", True
        ):
            by_version.setdefault(counter.counter_for(record["model"] or "", None).version, []).append(source)
    return seen, blind, by_version


def refit_estimate(*captures):
    texts, features = set(), estimate.features
    with patch.object(estimate, "features", lambda text: texts.add(text) or features(text)):
        _records(captures, "--ignore-usage", "--tokenizer", "estimate")
    texts = sorted(text for text in texts if len(text) >= 200)
    rows = [list(features(text)) for text in texts]
    for version, in_use in (("3.0", estimate.WEIGHTS_TO_4_6), ("4.7", estimate.WEIGHTS_FROM_4_7)):
        actual = list(map(ClaudeVocabulary(version).count, texts))
        # Weighted so that neither a few huge texts nor the many small ones decide.
        _compare(version, rows, actual, in_use, lambda x, y: nnls(x / np.sqrt(y)[:, None], np.sqrt(y))[0])
    seen, blind, by_version = _comparable(captures)
    if sources := [each for each in by_version.get(None, []) if seen[each]["tokens"]["total_input"] >= 1000]:
        share = estimate.OTHERS_SHARE * np.median(_totals(seen, sources) / _totals(blind, sources))
        print(
            f"other models' share: {len(sources)} requests, in use {estimate.OTHERS_SHARE}, refit {share:.2f}"
        )


def refit_framing(*captures):
    seen, blind, by_version = _comparable(captures)
    by_version.pop(None, None)
    # Raising a constant by one shows how many times each request has it.
    raised = {}
    for name in counter.Framing.__struct_fields__:
        framings = {
            version: structs.replace(each, **{name: getattr(each, name) + 1})
            for version, each in counter.FRAMINGS.items()
        }
        with patch.dict(counter.FRAMINGS, framings):
            raised[name] = _records(captures, "--ignore-usage")
    for version, found in sorted(by_version.items()):
        errors = abs(_totals(blind, found) / _totals(seen, found) - 1)
        sources = list(compress(found, errors <= _LARGEST_FRAMING_ERROR))
        print(
            f"Claude {version}: {len(sources)} requests, and {len(found) - len(sources)} too far off to use"
        )
        if not sources:
            continue
        counted, actual = _totals(blind, sources), _totals(seen, sources)
        uses = {name: _totals(records, sources) - counted for name, records in raised.items()}
        uses = {name: times for name, times in uses.items() if np.count_nonzero(times) >= _FEWEST_REQUESTS}
        print(f"  in use {_errors(counted, actual)}")
        if uses:
            times = np.array(list(uses.values())).T
            steps = _robust_fit(times, actual - counted)
            print(f"  refit  {_errors(counted + times @ steps, actual)}")
            for name, step in zip(uses, steps, strict=True):
                in_use = getattr(counter.FRAMINGS[version], name)
                print(f"    {name:20}{in_use:4} -> {in_use + step:.0f}")


def _robust_fit(times, missing):
    """The error in counting a long text is larger than any constant, and must not pull the fit."""
    start = np.zeros(times.shape[1])
    return least_squares(lambda steps: times @ steps - missing, start, loss="cauchy", f_scale=5).x.round()


if __name__ == "__main__":
    fits = {"encoded": refit_encoded, "estimate": refit_estimate, "framing": refit_framing}
    if len(sys.argv) < 2 or sys.argv[1] not in fits:
        sys.exit(__doc__)
    fits[sys.argv[1]](*sys.argv[2:])
