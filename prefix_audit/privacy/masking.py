"""Make captured text fit to show once the user has asked for it.

A secret is known by its shape, or by the words around it. Hiding too much is the cheaper mistake.
"""

import re
from collections.abc import Iterator
from functools import cache
from unicodedata import normalize

MASK = "[secret]"

# Shapes that detect-secrets has no rule for, or knows only when whole.
_KEY_SHAPES = (
    r"(?<![A-Za-z0-9])(?:[sprx]k|xox[a-z]|gh[pousr]|github_pat|glpat|hf|npm|pypi)[-_][\w-]{12,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{4}|AIza[\w-]{8}|\beyJ[\w-]{8}",
    r"://[^\s/:@]{0,200}:\S{1,200}@|hooks\.slack\.com/|/api/webhooks/",
    # Any long run that mixes letters and digits may be a key of an unknown kind.
    r"(?<![A-Za-z0-9+])(?=[A-Za-z+]*\d)(?=[0-9+]*[A-Za-z])[A-Za-z0-9+]{28}",
)
# These would hide too many names of files and tools, so they apply to text alone.
_TEXT_SHAPES = (
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16}",
    r"(?i:[0-9a-f]{4}(?:-[0-9a-f]{4}){3})",
    r"(?<![\w+/.-])(?=[\w+/]{0,39}?[a-z][A-Z][\w+/]{0,39}?[A-Z]{2})[A-Za-z0-9+][A-Za-z0-9+/]{39}",
    # What a password policy asks for: eight characters, with both cases and a digit.
    r"(?<!W)(?=W{0,40}[a-z])(?=W{0,40}[A-Z])(?=W{0,40}\d)W{8}".replace("W", r"[A-Za-z0-9_!@#$%^&*+?~-]"),
    r"(?<![\w.-])[\w.-]{1,64}:[^\s@:]{1,200}@\w|\bBasic +(?=[A-Za-z]*[\d+/=]|\w+[a-z][A-Z])\S+",
    r"\b(?:curl|mysql\w*|mariadb|mongo\w*|redis-cli|sqlcmd|smbclient|ldap\w+|zip|unzip|7z)\b"
    r".{0,200}? (?:-[aupPUw]|--user).*",
)
# A log may have cut off either end of a key, so its body is also known from the line that closes it.
_KEY_BLOCK = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[\s\S]*?(?:-----END [A-Z0-9 ]*-----|\Z)"
    r"|(?m:^[\w+/=]+\r?\n-----END )"
)
_WORD_CHARACTERS = "".join(set(map(chr, range(0x21, 0x7F))) - set("\"'`"))
# The rest of a word, and the rest of a key that was wrapped onto lines of its own.
_REST_OF_WORD = re.compile(rf"(?m)[{re.escape(_WORD_CHARACTERS)}]*(?:\r?\n[ \t]*[\w+/=-]{{4,}}\\?\r?$)*")
# Some rules take quadratic time, so text is searched in overlapping windows.
_WINDOW, _OVERLAP = 4000, 1000

# Words that often mean something else. Alone they are a hint, and only what looks like a value is masked.
_EVERYDAY = r"keys?|pass|auth|pin|log[ -]?in|sign[ -]?in|cookies?|otp|salt|seed|signature|sig|dsn"
_CREDENTIAL = (
    r"(?i)pass[ _-]?(?:w(?:or)?d|phrase|code|key)|sshpass|pgpass|secret|credential|authorization|bearer"
    r"|mnemonic|identified\s+(?:by|with)|(?:seed|recovery|backup|access|security)[ _-](?:phrase|code|word)"
    r"|(?<![a-z])(?:pwd|pw|psk|pswd|creds?|totp)(?![a-z])|[a-z][_.-](?:pass|pwd?|pat)\b"
    r"|(?-i:[a-z](?:Pass|Pwd)\b|\b(?:PAT|PIN)\b)"
    r"|(?:api|access|private|license|licence|signing|encryption|master|ssh|app|account)[ _-]?key|_key\b"
    r"|token(?!s|i[sz]|[ _-](?:count|budget|limit|usage|cost))"
    # An everyday word counts where it is given a value.
    rf"""|(?:(?<![a-z])(?:{_EVERYDAY})|(?-i:Key|Auth))[\\"'`*\] \t]{{0,6}}(?:[:=>\uff1a是为]|\bis\b)"""
    r"|\buser(?:name)?\b.{1,60}\bpass\b|(?<![\w-])--(?:pass|key|auth)\b"
    r"|[密秘私金][钥鑰匙]|密\s?[码碼令保]|口令|令牌|[凭憑][证證据據]|(?:授权|授權|验证|驗證|访问|提取)[码碼]|助[记記][词詞]|暗[号號]"
)
_HINT = (
    rf"(?i)(?<![a-z])(?:{_EVERYDAY}|authenticat\w+)(?![a-z])"
    r"|[账帐賬帳][号號户戶]|登[录錄入陆]|鉴权|认证"
)
_VALUE = (
    r"""(?<!\w)(["'`])[^"'`\n]+\1|(?<=[=:\uff1a])(?!\d\d\b)[ \t]*\S+"""
    r"|(?<![!-~])(?!\d{4}-\d\d-\d\d|\d\d?:\d\d)(?=[!-~]*\d)[!-~]{4,}"
)
_LABEL = (
    r"""[\s"'`*#>-]*(?:export )?([A-Za-z_. -]{1,40}|[\u4e00-\u9fff]{1,8})["'`*]*"""
    r" ?(?:[:\uff1a]|=(?!=|\s*$)) ?"
)
_LINES_AFTER, _LONGEST_BLOCK = 2, 200
_CONTROL = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


@cache
def _maintained_rules() -> tuple[re.Pattern[str], ...]:
    """Only the plugins' patterns are used: a plugin itself can send a key to its issuer to verify it."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    plugins: dict[str, type] = get_mapping_from_secret_type_to_class()
    return tuple(
        pattern
        for kind, plugin in plugins.items()
        if not kind.startswith("Public IP")
        for pattern in getattr(plugin(), "denylist", ())
    )


def _spans(text: str, rules: tuple[str | re.Pattern[str], ...]) -> Iterator[tuple[int, int]]:
    for rule in rules:
        pattern = re.compile(rule) if isinstance(rule, str) else rule
        for at in range(0, len(text), _WINDOW - _OVERLAP):
            for match in pattern.finditer(text, at, at + _WINDOW):
                start = match.end() - len(match[0].lstrip())
                yield start, start + len(match[0].strip())


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    """A rule may match only part of a secret, so every word that a span touches goes."""
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if end <= done:
            continue
        kept = text[done:start].rstrip(_WORD_CHARACTERS)
        rest = _REST_OF_WORD.match(text, end)
        assert rest
        parts += [
            kept,
            MASK * bool(kept or not parts),
            f"\n{MASK}" * text.count("\n", done + len(kept), rest.end()),
        ]
        done = rest.end()
    return "".join(parts) + text[done:]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _governed(lines: list[str], at: int) -> Iterator[int]:
    """The lines that may hold this line's value: the next few, and the block or table that it heads."""
    head = lines[at]
    is_heading = head.lstrip().startswith("#") or head.rstrip(" *\r").endswith((":", "\uff1a", "[", "{", "("))
    is_columns = re.fullmatch(r"\s*\|.*|[\w\"]+(?:[,;\t][\w\"]+(?: \w+)?)+\s*", head)
    taken, is_same_paragraph = 0, True
    for index in range(at + 1, min(len(lines), at + _LONGEST_BLOCK)):
        line = lines[index]
        if not line.strip():
            is_same_paragraph &= not taken
        elif re.search(r"\w", line) and not re.fullmatch(r"\s*```\w*\s*", line):
            is_inside = _indent(line) > _indent(head) or (is_same_paragraph and (is_heading or is_columns))
            if taken >= _LINES_AFTER and not is_inside:
                return
            taken += 1
            yield index


def _withheld(line: str, *, keeps_label: bool) -> str:
    """A password may be any word, so nothing stays but the label in `LABEL: value`."""
    label = re.match(_LABEL, line)
    if not (label and keeps_label and re.search(_CREDENTIAL, label[0]) and len(label[1].split()) <= 2):
        return line[: _indent(line)] + MASK
    return label[0] + MASK * (label.end() < len(line))


def mask_name(name: str) -> str:
    """A name such as `reset_password` is no secret, so only keys and assigned values are masked."""
    if re.search("[:=]", name) and (word := re.search(_CREDENTIAL, name)):
        name = name[: word.start()] + re.sub(r"([:=]).+", rf"\1{MASK}", name[word.start() :], flags=re.DOTALL)
    return _without(name, [*_spans(name, _KEY_SHAPES)])


def mask_secrets(text: str) -> str:
    """Lines keep their numbers. Give the whole text and cut it afterwards, since context reveals a secret."""
    spans = [*_spans(text, (*_maintained_rules(), *_KEY_SHAPES, *_TEXT_SHAPES))]
    spans += [match.span() for match in re.finditer(_KEY_BLOCK, text)]
    lines, masked = text.split("\n"), _without(text, spans).split("\n")
    # Chinese keyboards type Latin letters at full width.
    plain = [normalize("NFKC", line) for line in lines]
    speaking = {at for at, line in enumerate(plain) if re.search(_CREDENTIAL, line)}
    hinted = {at for at, line in enumerate(plain) if re.search(_HINT, line)}
    for at in hinted | {at + 1 for at in hinted} | {at - 1 for at in speaking}:
        if 0 <= at < len(lines):
            masked[at] = _without(masked[at], [match.span() for match in re.finditer(_VALUE, masked[at])])
    governed: set[int] = set()
    for at in speaking:
        governed.update(_governed(lines, at))
    for at in speaking | governed:
        masked[at] = _withheld(lines[at], keeps_label=at in speaking)
    return "\n".join(masked)


def inert(text: str) -> str:
    """One line that neither a terminal nor a CI runner will take for a command."""
    text = re.sub(_CONTROL, lambda match: match[0].encode("unicode_escape").decode(), text)
    # Runners act on `::command` at the start of a line, which wrapping can make of any word.
    return re.sub(r"(?<!\S)::|##(?=(?:vso)?\[)", lambda match: "\\".join(match[0]), text)
