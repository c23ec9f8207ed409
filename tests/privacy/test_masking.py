"""However a secret is written, revealed text does not show it. Every secret here is made up at run time."""

import base64
import random
import string
import subprocess
import sys
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures.traffic import Conversation, claude_md
from prefix_audit.privacy import samples
from prefix_audit.privacy.masking import MASK, mask_name, mask_secrets

RANDOM = random.Random(0)


def scrambled(length, alphabet=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(alphabet, k=length))


# Only the words around it can tell that this is a secret.
PLAIN = "marigold"
BY_CONTEXT = [
    "DB_PASS={}",
    "export GH_PAT={}",
    "PIN {}",
    "密\u3000码 {}",
    "export OPENAI_KEY={}",
    'os.environ["SHOP_API_KEY"] = "{}"',
    "define('DB_PASSWORD', '{}');",
    "CREATE USER app WITH PASSWORD '{}';",
    "ALTER USER app IDENTIFIED BY '{}';",
    "machine db.example login admin password {}",
    "**Password:** {}",
    "<password>{}</password>",
    '<add value="{}" key="ClientSecret"/>',
    '"secret" => "{}"',
    'dbPass := "{}"',
    "Server=db;Uid=app;Pwd={};",
    "run --password {} now",
    "curl -u admin:{} shop.example",
    "mysql -uroot -p{}",
    "redis-cli -a {} ping",
    "sshpass -p {} ssh shed",
    "Authorization: Token {}",
    "Cookie: a=b; id={}",
    "postgres://app:a/{}@db",
    "app:{}@tcp(db)/shop",
    "https://shop.example/?access_token={}",
    "https://hooks.slack.com/services/{}",
    "{} is the password for the shed.",
    "The passphrase is three wet {} leaves",
    "The key is {}",
    "user admin, pass {}",
    "Log in as admin with `{}`",
    "- name: DB_PASSWORD\n  value: {}",
    "- value: {}\n  name: DB_PASSWORD",
    "Password:\n\n```text\n{}\n```",
    "secret: |\n  one\n  two\n  three\n  {}",
    "## Credentials\n\n- one\n- two\n- admin / {}",
    "| user | password |\n| --- | --- |\n| a | b |\n| c | d |\n| admin | {} |",
    "user,password\na,b\nc,d\nadmin,{}",
    "password = \\\n    {}",
    "数据库密码\uff1a{}",
    "密码是{}",
    "管理员口令如下\n{}",
    "把 {} 填入訪問令牌",
    "密鑰 {}",
    "-----BEGIN PRIVATE" + " KEY-----\nab cd\n\nef gh\nij kl\n{}",
    "{}\n-----END PRIVATE" + " KEY-----",
    "token " + "and so on " * 60 + "{}",
    "{} " + "and so on " * 60 + "password",
]
BY_SHAPE = [
    ("sk-" + "ant-api03-{}", scrambled(40)),
    ("AKIA" + "{}", scrambled(16, string.ascii_uppercase)),
    ("ghp" + "_{}", scrambled(14, string.ascii_lowercase)),
    ("ghp" + "_" + scrambled(20) + "\n{}", scrambled(16, string.ascii_lowercase)),
    ("SG" + ".{}." + "x" * 43, scrambled(22, string.ascii_lowercase)),
    ("1234567890" + ":{}", scrambled(35, string.ascii_lowercase)),
    ("sq0csp" + "-{}", scrambled(43, string.ascii_lowercase)),
    ("eyJ" + "hbGciOiJub25lIn0.e30.{}", scrambled(12, string.ascii_lowercase)),
    ("Basic {}", base64.b64encode(b"admin:" + PLAIN.encode()).decode()),
    ('connect("db", "admin", "{}")', PLAIN.title() + "-42"),
    ("{}", str(uuid.UUID(int=RANDOM.getrandbits(128)))),
    ("{}", RANDOM.randbytes(16).hex()),
    # These straddle the place where a long line is cut for display, and the edge of a search window.
    ("so on " * 38 + "{}", scrambled(40)),
    ("so on " * 665 + "SG" + ".{}." + "x" * 43, scrambled(22, string.ascii_lowercase)),
]
WAYS = [(way, PLAIN) for way in BY_CONTEXT] + BY_SHAPE
NAMES = [f"{index} {way[:20]!a}" for index, (way, _) in enumerate(WAYS)]


def shows(output, secret):
    return any(secret[at : at + 6] in output for at in range(len(secret) - 5))


@pytest.mark.parametrize(("way", "secret"), WAYS, ids=NAMES)
def test_no_part_of_a_secret_comes_through(way, secret):
    for newline in ("\n", "\r\n"):
        assert not shows(mask_secrets(way.format(secret).replace("\n", newline)), secret)


def revealed(tool, before, after):
    """Every place that shows changed lines."""
    path = tool.write([before, after])
    runs = [("diff", f"{path}:1", f"{path}:2", "--format", each) for each in ("table", "json", "markdown")]
    runs += [("profile", path, "--format", "html"), ("profile", path, "--samples", 1)]
    for run in runs:
        output = tool.run(*run, "--reveal", "text", "--tokenizer", "estimate").stdout
        yield output.partition("</script>\n<script>")[0]
    yield "".join(each.read_text() for each in samples.folder().iterdir())


@pytest.mark.parametrize(("way", "secret"), WAYS, ids=NAMES)
def test_a_changed_secret_is_masked_wherever_lines_are_shown(tool, way, secret):
    """Only the secret changes, so the lines that give it away are not among those shown."""
    conversation, requests = Conversation(), []
    for value, trays in ((secret[::-1], "few"), (secret, "many")):
        conversation.messages[0]["content"][0] = claude_md(
            f"Water {trays} trays.\n\nThen rest.\n{way.format(value)}"
        )
        requests.append(conversation.request())
        conversation.call()
    for output in revealed(tool, *requests):
        assert "Water many trays." in output
        assert not shows(output, secret)
        assert not shows(output, secret[::-1])


@pytest.mark.parametrize(
    "line",
    [
        "Current time: 2027-01-04T09:00:00Z",
        "Keep the token count under 4096 tokens.",
        "The tests must pass before you commit.",
        "Working directory: /home/gardener/nursery",
        "You are powered by claude-sonnet-4-5-20250929.",
        "每天给花浇水两次。",
    ],
)
def test_ordinary_lines_are_shown(line):
    assert mask_secrets(line) == line
    assert mask_secrets(f"API_KEY={PLAIN}\none\ntwo\n{line}") == f"API_KEY={MASK}\n{MASK}\n{MASK}\n{line}"


@given(st.lists(st.sampled_from([way.format(secret) for way, secret in WAYS]) | st.text(max_size=9)))
def test_lines_keep_their_numbers(lines):
    text = "\n".join(lines)
    assert mask_secrets(text).count("\n") == text.count("\n")


def test_a_name_may_speak_of_a_credential():
    for name in ("mcp__vault__reset_password", "/home/Bob2027x/secrets/CLAUDE.md"):
        assert mask_name(name) == name
    assert mask_name(f"password={PLAIN}") == f"password={MASK}"


def test_the_rule_set_is_loaded_late_and_verifies_nothing():
    script = """
import sys
from prefix_audit.privacy.masking import mask_name, mask_secrets

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event)
        raise RuntimeError

sys.addaudithook(refuse)
mask_name("claude-opus-5-5")
print("detect_secrets" in sys.modules)
mask_secrets(sys.stdin.read())
print("detect_secrets" in sys.modules)
"""
    text = "\n".join(way.format(secret) for way, secret in WAYS)
    result = subprocess.run(
        [sys.executable, "-c", script], input=text.encode(), capture_output=True, check=True
    )
    assert result.stdout.split() == [b"False", b"True"]


def test_a_word_typed_at_full_width_speaks_of_a_credential_too():
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "password:")
    assert "basil" not in mask_secrets(f"{wide} basil trays")
