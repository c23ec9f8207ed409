"""Make captured text fit to show once the user has asked for it."""

import re

MASK = "[secret]"

_NAME = (
    r"(?:pass(?:w(?:or)?d|phrase|code)|(?<![a-z])(?:pass|pwd|pw|auth)(?![a-z])|secret|token(?!s)|credential"
    r"|cookie|authorization|(?:api|access|private|[_-])key(?![a-z])|密码|密钥|口令)"
)
# Each pattern masks what it matches, but for a group named `kept`.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z)",
        r"(?<![A-Za-z0-9])(?:[sprx]k|xox[a-z]|gh[pousr]|github_pat|glpat|hf|npm|pypi)[-_][\w-]{16,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(?P<kept>://)[^\s/:@]{0,200}:\S{1,200}(?=@)",
        r"(?P<kept>hooks\.slack\.com/|/api/webhooks/)\S+",
        r"(?i)(?P<kept>\bbearer +)[\w.~+/=-]{8,}",
        r"(?P<kept>\bBasic +)(?=[A-Za-z]*[\d+/=]|\w+[a-z][A-Z])[A-Za-z0-9+/=]{8,}",
        rf"(?i)(?P<kept>--[\w-]{{0,20}}{_NAME}[ =]+"
        r"|\bcurl\b.{0,200}? (?:-u|--user) *|\bmysql\b.{0,200}? -p)\S+",
        # After a secret's name: a quoted value, or else all that is left of the line.
        rf"""(?i)(?P<kept>{_NAME}\w{{0,20}}[\\"'*` \t]{{0,6}}(?:=>|:=|[:=>\uff1a]|\bis\b)[* \t]*)"""
        r"""(?:"(?:[^"\\\n]|\\.)+"|'[^'\n]+'|(?![{\[]\s*$)\S[^\n]{3,})""",
        # Any long run that mixes letters and digits may be a key of an unknown kind.
        r"(?<![A-Za-z0-9+])(?=[A-Za-z+]*\d)(?=[0-9+]*[A-Za-z])[A-Za-z0-9+]{28,}={0,2}",
        r"(?<![\w+/.-])(?=[\w+/]{0,39}?[a-z][A-Z][\w+/]{0,39}?[A-Z]{2})[A-Za-z0-9+][A-Za-z0-9+/]{39}(?![\w+/.])",
    )
]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def _masked(match: re.Match[str]) -> str:
    return (match.groupdict().get("kept") or "") + MASK + "\n" * match[0].count("\n")


def mask_secrets(text: str) -> str:
    """Lines keep their numbers: a masked value that spans lines leaves its line breaks."""
    for pattern in _SECRETS:
        text = pattern.sub(_masked, text)
    return text


def inert(text: str) -> str:
    """One line that neither a terminal nor a CI runner will take for a command."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    # Runners act on `::command` at the start of a line, which wrapping can make of any word.
    return re.sub(r"(?<!\S)::|##(?=(?:vso)?\[)", lambda match: "\\".join(match[0]), text)
