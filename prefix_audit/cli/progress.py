"""A progress bar on standard error, for long reads at a terminal."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from prefix_audit.captures.inputs import Input
from prefix_audit.captures.spans import split

_LONG_BYTES, _MANY_FILES = 64 * 2**20, 200


class ReadingProgress(ExitStack):
    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__()
        self._inputs = inputs
        self._advance: Callable[[int], None] | None = None

    def start(self) -> None:
        """Called once the workers exist, since they must not be forked beside the bar's thread."""
        total = sum(source.size for source in self._inputs)
        if not sys.stderr.isatty() or (total < _LONG_BYTES and len(self._inputs) < _MANY_FILES):
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
        bar = self.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
        # An input that is read in one step gets a bar that pulses.
        task = bar.add_task(
            "Reading", total=total if len(self._inputs) > 1 or len(split(self._inputs[0])) > 1 else None
        )
        self._advance = lambda size: bar.advance(task, size)

    def advance(self, size: int) -> None:
        if self._advance:
            self._advance(size)
