"""Turn a command's options into an analysis, and its result into output."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from prefix_audit.cache.profiles import Providers
from prefix_audit.captures.formats.base import Fields
from prefix_audit.captures.inputs import STDIN, Input, find_inputs, is_raw_body
from prefix_audit.captures.parse import open_raw
from prefix_audit.cli.command import say
from prefix_audit.cli.options import AuditOptions
from prefix_audit.cli.progress import ReadingProgress
from prefix_audit.config import FILE_NAME, load_config
from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Tally
from prefix_audit.ingest.workers import Execution
from prefix_audit.pipeline import Setup, run_audit
from prefix_audit.pricing.prices import Prices, load_price_data
from prefix_audit.privacy.key import KEY_VARIABLE, load_key
from prefix_audit.privacy.names import Namer
from prefix_audit.tokens.counter import ESTIMATE, TokenizerChoice
from prefix_audit.tokens.hub import OpenTokenizer, load_tokenizer

if TYPE_CHECKING:
    from prefix_audit.results.analysis import Analysis

_EXTENSIONS = {".md": "markdown", ".htm": "html", ".xml": "junit", ".txt": "table", ".ndjson": "jsonl"}
_MOST_WARNINGS = 10


def choose_format(given: str | None, output: Path | None, choices: Sequence[str]) -> str:
    suffix = output.suffix.lower() if output else ""
    implied = (
        "sarif" if output and output.name.endswith(".sarif.json") else _EXTENSIONS.get(suffix, suffix[1:])
    )
    if given or implied in choices:
        return given or implied
    if implied in ("json", "jsonl", "html", "csv", "parquet", "sarif", "junit", "gz", "xz", "zst"):
        raise AuditError(
            f"this command does not write {implied}", "choose a --format from " + ", ".join(choices)
        )
    return "table"


def warn_of_skipped(tally: Tally) -> None:
    for each in tally.skipped[:_MOST_WARNINGS]:
        say("warning", f"{each.source}: skipped: {each.reason}")
    if any(each.source.file.startswith("hmac:") for each in tally.skipped):
        say("  help", "--reveal names shows which files these are")
    for reason, count in tally.skip_reasons.items() if tally.skip_reasons.total() > _MOST_WARNINGS else ():
        say("warning", f"{count:,} skipped in all: {reason}")


def write_stdout(chunks: Iterable[bytes]) -> None:
    if not sys.stdout:
        raise AuditError("standard output is closed")
    try:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _import_slow_modules() -> None:
    """Called while the workers read, so that it costs no time."""
    import_module("prefix_audit.reports")
    load_price_data()
    # polars takes Ctrl-C over in a way that would not end a wait for input.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))


def _time(text: str, flag: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise AuditError(
            f"{flag} {text} is not a time", "write it like 2027-01-31 or 2027-01-31T09:00:00+08:00"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


class Session:
    def __init__(self, options: AuditOptions) -> None:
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
        self.providers = Providers(overrides)
        provider = options.provider or self.config.provider
        read = ReadOptions(
            self.namer,
            Fields(options.body_field, options.usage_field, options.time_field),
            self._tokenizer(),
            options.ignore_usage,
            options.scope or self.config.scope,
            options.strict,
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
        execution = Execution(options.jobs, options.scheduler, _import_slow_modules)
        self.setup = Setup(read, self.providers, Prices(self.config.prices), provider, execution)
        self._inputs: list[Input] = []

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
        self.refuse_overwriting(self.options.output)
        tokenizer = self.setup.read.tokenizer
        are_read_twice |= self.namer.reveal == "text" or (
            isinstance(tokenizer, OpenTokenizer) and bool(tokenizer.template)
        )
        return [
            structs.replace(each, content=open_raw(each).read()) if are_read_twice and each.is_pipe else each
            for each in inputs
        ]

    def refuse_overwriting(self, output: Path | None) -> None:
        if not (output and output.is_file()):
            return
        options = self.options
        settings = (options.config, options.chat_template, options.tokenizer, FILE_NAME, "pyproject.toml")
        if any(Path(each).is_file() and output.samefile(each) for each in settings if each):
            raise AuditError(f"{output} holds settings, and would be overwritten", "write somewhere else")
        for source in self._inputs:
            if source.is_raw_bodies:
                is_input = is_raw_body(output) and output.parent.samefile(source.path)
            else:
                is_input = os.path.samestat(
                    output.stat(), os.fstat(0) if source.path == STDIN else Path(source.path).stat()
                )
            if is_input:
                raise AuditError(
                    f"{output} is one of the inputs, and would be overwritten", "write somewhere else"
                )

    def profile(self, inputs: Sequence[Input], by: str | None = None) -> "Analysis":
        options = self.options
        times = _time(options.since, "--since"), _time(options.until, "--until")
        with ReadingProgress(inputs) as progress:

            def meanwhile() -> None:
                progress.start()
                _import_slow_modules()

            execution = structs.replace(
                self.setup.execution, meanwhile=meanwhile, on_progress=progress.advance
            )
            audit = run_audit(inputs, structs.replace(self.setup, execution=execution))
        from prefix_audit.results.analysis import Analysis, Filters

        warn_of_skipped(audit.tally)
        return Analysis(Filters(*times, options.model, options.session).apply(audit), by)

    def report(self, command: str, format: str, result: object, **report_options: Any) -> None:
        from prefix_audit.reports import WRITERS
        from prefix_audit.reports.options import ReportOptions

        typed = tuple(source.label for source in self._inputs if source.was_typed and not source.is_pipe)
        is_stdout = self.destination is None
        options = ReportOptions(
            is_stdout=is_stdout, reveal=self.namer.reveal, typed_files=typed, **report_options
        )
        self.write(WRITERS[command][format](result, options), private=self.namer.reveal == "text")

    @property
    def destination(self) -> Path | None:
        return None if str(self.options.output) == STDIN else self.options.output

    def write(self, chunks: Iterable[bytes], *, private: bool) -> None:
        if self.destination:
            write_atomically(self.destination, chunks, private=private)
        else:
            write_stdout(chunks)
