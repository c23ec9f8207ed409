"""Turn a command's options into an analysis, and its result into output."""

import signal
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from prefix_audit.cache.profiles import Providers
from prefix_audit.captures.formats.base import Fields
from prefix_audit.captures.inputs import Input, find_inputs
from prefix_audit.captures.parse import open_raw
from prefix_audit.catalogue.data import hosts
from prefix_audit.cli.command import say
from prefix_audit.cli.options import GROUPS, AuditOptions
from prefix_audit.cli.output import Output, warn_of_skipped
from prefix_audit.cli.periods import parse_moment
from prefix_audit.cli.progress import ReadingProgress
from prefix_audit.config import load_config
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.workers import Execution
from prefix_audit.pipeline import Setup, run_audit
from prefix_audit.pricing.prices import Prices
from prefix_audit.privacy.key import KEY_VARIABLE, load_key
from prefix_audit.privacy.names import Namer
from prefix_audit.tokens.architecture import load_architecture
from prefix_audit.tokens.counter import ESTIMATE, TokenizerChoice
from prefix_audit.tokens.hub import OpenTokenizer, load_tokenizer

if TYPE_CHECKING:
    from prefix_audit.results.analysis import Analysis


def require_named_fields(read: ReadOptions, requests: Sequence[Fingerprint]) -> None:
    if read.route_field and not any(each.route for each in requests):
        raise AuditError(f"--route {read.route_field} matches no header or field")
    if read.group_field and not any(each.owner.field for each in requests):
        raise AuditError(
            f"--by {read.group_field} matches no header or field", f"the groups are {', '.join(GROUPS)}"
        )


class Session:
    def __init__(self, options: AuditOptions, format: str, group_field: str = "") -> None:
        self.output = Output(options, format)
        self.options, self.config = options, load_config(options.config)
        key, is_kept = load_key()
        if not is_kept:
            say(
                "warning",
                f"the HMAC key could not be saved, so HMACs hold for this run only; set {KEY_VARIABLE}",
            )
        self.namer = Namer(
            key, options.reveal or "none", (*self.config.allow_names, *(options.allow_name or ()))
        )
        overrides = dict(self.config.providers)
        if options.slots:
            overrides["llama.cpp"] = overrides.get("llama.cpp", {}) | {"slots": options.slots}
        architecture = load_architecture(options.tokenizer or self.config.tokenizer)
        self.providers = Providers(overrides, architecture)
        provider = options.provider or self.config.provider
        scope = options.scope or self.config.scope
        keeps_records = bool(scope or options.route or group_field)
        read = ReadOptions(
            self.namer,
            Fields(options.body_field, options.usage_field, options.time_field, keeps_records),
            self._tokenizer(),
            options.ignore_usage,
            scope,
            options.strict,
            route_field=options.route,
            group_field=group_field,
            url_patterns=tuple((url, each.name) for each in self.providers.all for url in each.urls),
            aliases=tuple(
                (alias.lower(), each.name)
                for each in self.providers.all
                for alias in (each.name, *each.aliases)
            ),
            reserved_words=tuple(
                dict.fromkeys(word for each in self.providers.all for word in each.reserved_keywords)
            ),
        )
        provider = provider and self.providers.get(provider).name
        execution = Execution(options.jobs, options.scheduler, self._load_slow_parts)
        self.setup = Setup(read, self.providers, Prices(self.config.prices), provider, execution)
        self._inputs: list[Input] = []

    def _load_slow_parts(self) -> None:
        """Called while the workers read, which leaves less to do after them."""
        import_module("prefix_audit.results.analysis")
        if self.output.kind == "table":
            import_module("prefix_audit.reports.terminal")
        hosts()
        # polars takes Ctrl-C over in a way that would not end a wait for input.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))

    def _tokenizer(self) -> TokenizerChoice:
        name = self.options.tokenizer or self.config.tokenizer
        template = self.options.chat_template or (
            Path(self.config.chat_template) if self.config.chat_template else None
        )
        if name and name != ESTIMATE:
            return load_tokenizer(name, template)
        if template:
            raise AuditError("--chat-template needs the model's --tokenizer")
        return name

    def inputs(self, arguments: Sequence[str], *, are_read_twice: bool = False) -> list[Input]:
        inputs = find_inputs(arguments, self.namer)
        self._inputs += inputs
        self.output.protect(inputs)
        tokenizer = self.setup.read.tokenizer
        are_read_twice |= self.namer.reveal == "text" or (
            isinstance(tokenizer, OpenTokenizer) and bool(tokenizer.template)
        )
        return [
            structs.replace(each, content=open_raw(each).read()) if are_read_twice and each.is_pipe else each
            for each in inputs
        ]

    def profile(self, inputs: Sequence[Input], by: str | None = None) -> "Analysis":
        options = self.options
        times = parse_moment(options.since, "--since"), parse_moment(options.until, "--until")
        with ReadingProgress(inputs) as progress:

            def meanwhile() -> None:
                progress.start()
                self._load_slow_parts()

            execution = structs.replace(
                self.setup.execution, meanwhile=meanwhile, on_progress=progress.advance
            )
            audit = run_audit(inputs, structs.replace(self.setup, execution=execution))
        from prefix_audit.results.analysis import Analysis
        from prefix_audit.results.filters import Filters

        warn_of_skipped(audit.tally)
        require_named_fields(audit.setup.read, [each.request for each in audit.judged])
        if options.reveal and not audit.inputs:
            say("warning", "a redacted file has no names or text for --reveal to show")
        if by == "scope" and not audit.setup.read.scope_field:
            raise AuditError("--by scope needs --scope FIELD")
        return Analysis(audit, Filters(*times, options.model, options.session), by)

    def report(self, command: str, result: object, **report_options: Any) -> None:
        from prefix_audit.reports import writer
        from prefix_audit.reports.options import ReportOptions

        typed = tuple(source.label for source in self._inputs if source.was_typed and not source.is_pipe)
        is_stdout = self.output.destination is None
        options = ReportOptions(
            is_stdout=is_stdout, reveal=self.namer.reveal, typed_files=typed, **report_options
        )
        self.output.write(
            writer(command, self.output.kind)(result, options), private=self.namer.reveal == "text"
        )
