"""Turn private names into HMACs, unless they are public, allowed or revealed."""

import hmac
import re
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from prefix_audit.catalogue.spellings import is_public_model
from prefix_audit.privacy.masking import inert, mask_name

Reveal = Literal["none", "names", "text"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Only exact names are public: anybody can call a private thing `Bash_acme`.
_CLAUDE_CODE_TOOLS = """Agent AskUserQuestion Bash BashOutput CronCreate CronDelete CronList
    DeferredToolPlaceholder DesignSync Edit EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep
    KillBash KillShell ListAgents ListMcpResourcesTool LS LSP McpTaskCheck Monitor MultiEdit NotebookEdit
    NotebookRead PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger ReportFindings
    ScheduleWakeup SendMessage Skill SlashCommand StructuredOutput Task TaskCreate TaskGet TaskList TaskOutput
    TaskStop TaskUpdate TeamCreate TeamDelete TodoRead TodoWrite ToolSearch WebFetch WebSearch Workflow
    Write"""
_CODEX_TOOLS = "apply_patch exec_command shell shell_command spawn_agent update_plan view_image write_stdin"
_PROVIDERS_TOOLS = """advisor code_execution str_replace_based_edit_tool tool_search_tool_bm25
    tool_search_tool_regex web_fetch web_search"""
BUILTIN_TOOLS = _words(f"{_CLAUDE_CODE_TOOLS} {_CODEX_TOOLS} {_PROVIDERS_TOOLS}")
_BUILTIN_AGENTS = _words(
    "Bash claude-code-guide Explore general-purpose output-style-setup Plan statusline-setup"
)
_BUILTIN_SKILLS = _words(
    """batch claude-api code-review debug init keybindings-help loop review security-review simplify
    update-config"""
)
PUBLIC_NAMES = BUILTIN_TOOLS | _BUILTIN_AGENTS | _BUILTIN_SKILLS
# A client may choose its own id, so a prefix is not enough: the rest must be a number or look random.
_PROVIDER_ID = re.compile(
    r"(?:req|msg|chatcmpl|resp|gen-\d{10})[_-](?:bdrk_|vrtx_)?(?:[0-9a-f-]{1,64}|(?=\D*\d)[A-Za-z0-9]{20,64})",
    re.ASCII,
)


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

    def agent(self, name: str) -> str:
        return name if name in _BUILTIN_AGENTS else self.name(name)

    def skill(self, name: str) -> str:
        return name if name in _BUILTIN_SKILLS else self.name(name)

    def model(self, name: str) -> str:
        return name if not name or is_public_model(name) else self.name(name)

    def request_id(self, value: str) -> str:
        return value if _PROVIDER_ID.fullmatch(value) else self.name(value)
