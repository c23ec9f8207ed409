"""What the capture's usage showed of its backends' rules, and the same as configuration to keep."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prefix_audit.accounts.ledger import Ledger
from prefix_audit.replay.destinations import Destination
from prefix_audit.results.summary import Lesson

_PATTERN_SIGNS = re.compile(r"[\\.^$*+?{}\[\]|()]")


def lessons(ledger: Ledger) -> list[Lesson]:
    audit = ledger.audit
    groups: defaultdict[tuple[str, str], list[Destination]] = defaultdict(list)
    for each in dict.fromkeys(judged.destination for judged in ledger.judged):
        groups[each.provider, each.model].append(each)
    found = []
    for (provider, model), (first, *others) in groups.items():
        uncertain = audit.setup.providers.get(provider, model).uncertain
        rules: dict[str, object] = {
            field: value
            for field, value in first.learned
            if field in uncertain and all((field, value) in each.learned for each in others)
            # With --route it is the user's word.
            if not (field == "routes_share_cache" and audit.setup.read.route_field)
        }
        if rules:
            shown = audit.namer.model(model)
            found.append(Lesson(provider, shown, shown != model, rules))
    return found


def _lines(lesson: Lesson) -> Iterator[str]:
    # JSON's strings, numbers and booleans are TOML's too.
    yield f"[[providers.{json.dumps(lesson.provider, ensure_ascii=False)}.models]]"
    if lesson.model_is_hidden:
        yield "# Put the model's name here, or run again with --reveal names."
    pattern = _PATTERN_SIGNS.sub(r"\\\g<0>", lesson.model)
    for field, value in {"match": f"^{pattern}$", **lesson.rules}.items():
        yield f"{field} = {json.dumps(value, ensure_ascii=False)}"


def as_configuration(learned: Sequence[Lesson]) -> str:
    return "\n".join("".join(f"{line}\n" for line in _lines(each)) for each in learned)
