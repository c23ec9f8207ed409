"""Make captured text fit to show once the user has asked for it."""

import re

MASK = "[secret]"

_SECRET_NAME = r"(?:passw(?:or)?d|passphrase|secret|token|api[_-]?key|access[_-]?key|credential|cookie)"
_SECRET = re.compile(
    "|".join(
        [
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
            r"(?<![A-Za-z0-9])(?:[sprx]k|xox[a-z]|gh[pousr]|github_pat|glpat|hf|npm|pypi)[-_][\w-]{16,}",
            r"(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}",
            r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
            r"(?<=://)[^\s/:@]{0,200}:[^\s/@]{1,200}(?=@)",
            r"(?i:(?P<scheme>\b(?:bearer|basic) +)(?=[\w.~+/=-]*[\d=])[\w.~+/=-]{8,})",
            rf"""(?i:(?P<name>{_SECRET_NAME}\w{{0,20}}\\?["']?[ \t]*(?:[:=]| is )[ \t]*)"""
            r"""(?:"[^"\n]{4,}"|'[^'\n]{4,}'|[^\s,;]{6,}))""",
            # Any long run that mixes letters and digits may be a key of an unknown kind.
            r"(?<![A-Za-z0-9+])(?=[A-Za-z+]*\d)(?=[0-9+]*[A-Za-z])[A-Za-z0-9+]{28,}={0,2}",
        ]
    )
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def mask_secrets(text: str) -> str:
    """Lines keep their numbers: a masked value that spans lines leaves its line breaks."""
    return _SECRET.sub(
        lambda match: (match["scheme"] or match["name"] or "") + MASK + "\n" * match[0].count("\n"), text
    )


def inert(text: str) -> str:
    """One line that neither a terminal nor a CI runner will take for a command."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    # Runners act on `::command` at the start of a line, which wrapping can make of any word.
    return re.sub(r"(?<!\S)::|##(?=(?:vso)?\[)", lambda match: "\\".join(match[0]), text)
