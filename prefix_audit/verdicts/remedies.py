"""Word a remedy for whoever sent the request, and for the backend that it went to."""

from prefix_audit import codes
from prefix_audit.captures.formats import FORMATS
from prefix_audit.dialects import own_path
from prefix_audit.verdicts.types import Judged

# A local engine has no accounts, regions or support desk.
_ON_LOCAL_ENGINES = {
    "provider_side": "Check whether the engine restarted or ran out of KV memory. A hybrid or sliding-window "
    "model resumes only from a checkpoint: give --tokenizer its folder, so that this is modelled.",
}
# Claude Code has a setting for these parameters. Any other comes from a gateway.
_CLAUDE_CODE_PARAMETERS = ("thinking", "output_config", "speed", "cache_control")


def marker_name(judged: Judged) -> str:
    return own_path("cache_control", judged.request.dialect)


def remedy_for(code: str, judged: Judged) -> str:
    request, verdict = judged.request, judged.verdict
    if judged.destination.profile.is_local and code in _ON_LOCAL_ENGINES:
        return _ON_LOCAL_ENGINES[code]
    if code == "route_changed" and request.gateway and (setting := FORMATS[request.gateway].sticky_setting):
        return setting
    path = verdict.first_change.path if verdict and verdict.first_change else ""
    is_clients = request.is_claude_code and not (verdict and verdict.introduced_by == "gateway")
    if code == "parameter_changed":
        is_clients = is_clients and path.startswith(_CLAUDE_CODE_PARAMETERS)
    return codes.remedy(code, is_claude_code=is_clients, marker=marker_name(judged), parameter=path)
