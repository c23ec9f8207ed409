"""Turn private names into HMACs, unless they are public, allowed or revealed."""

import hmac
import re
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from prefix_audit.privacy.masking import inert, mask_name

Reveal = Literal["none", "names", "text"]

BUILTIN_TOOLS = frozenset(
    """Agent AskUserQuestion Bash BashOutput CronCreate CronDelete CronList DeferredToolPlaceholder
    DesignSync Edit EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep KillBash KillShell
    ListAgents ListMcpResourcesTool LS LSP McpTaskCheck Monitor MultiEdit NotebookEdit NotebookRead
    PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger ReportFindings ScheduleWakeup
    SendMessage Skill SlashCommand Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate
    TodoRead TodoWrite ToolSearch WebFetch WebSearch Workflow Write""".split()  # noqa: SIM905
)

# Paths, ARNs and fine-tune ids hold account and project names, so they do not match.
_FAMILY = (
    r"(?i:claude|gpt|o\d|qwen|glm|deepseek|kimi|llama|meta-llama|mistral|gemini|gemma|grok|minimax|smollm)"
)
_PUBLIC_MODEL = re.compile(
    rf"(?!ft:|arn:)(?:(?:\w[\w-]*/){{1,2}}(?={_FAMILY})(?!.*\.gguf))?[A-Za-z0-9][\w.-]*(?:[:@][\w.-]+){{0,2}}(?:\[1m\])?",
    re.ASCII,
)
_PROVIDER_ID = re.compile(r"(?:req|msg|chatcmpl|resp)[_-](?:(?:bdrk_|vrtx_)?[A-Za-z0-9]{1,64}|[0-9a-f-]{36})")


class Namer(Struct, frozen=True):
    key: bytes
    reveal: Reveal = "none"
    allow: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Namer(key_id={self.key_id!r})"

    @property
    def key_id(self) -> str:
        return self._hex(b"prefix-audit key id")[:8]

    def _hex(self, data: bytes) -> str:
        return hmac.digest(self.key, data, "sha256").hex()

    def hmac(self, data: bytes) -> str:
        return "hmac-sha256:" + self._hex(data)[:32]

    def hidden(self, name: str) -> str:
        return "hmac:" + self._hex(name.encode(errors="replace"))[:12]

    def name(self, name: str) -> str:
        if self.reveal == "none" and not any(fnmatchcase(name, pattern) for pattern in self.allow):
            return self.hidden(name)
        shown = inert(mask_name(name))[:200]
        # Two names must not become one by masking.
        return shown if shown == name else f"{shown} {self.hidden(name)}"

    def tool(self, name: str) -> str:
        return name if name in BUILTIN_TOOLS else self.name(name)

    def model(self, name: str) -> str:
        is_public = len(name) <= 80 and _PUBLIC_MODEL.fullmatch(name) and mask_name(name) == name
        return name if is_public else self.name(name)

    def request_id(self, value: str) -> str:
        return value if _PROVIDER_ID.fullmatch(value) else self.name(value)
