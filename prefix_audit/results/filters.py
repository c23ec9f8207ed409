"""Narrow a report. The replay still sees every request, as the cache did."""

from fnmatch import fnmatchcase

from msgspec import Struct

from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.context import session_hmac
from prefix_audit.pipeline import Audit
from prefix_audit.verdicts.types import Judged


class Filters(Struct, frozen=True):
    since: float | None = None
    until: float | None = None
    model: str = ""
    # A session's own id, or the start of any id that a report prints: a session's HMAC or a thread's.
    session: str = ""

    def _is_in_period(self, time: float | None) -> bool:
        return (self.since is None or (time is not None and time >= self.since)) and (
            self.until is None or (time is not None and time < self.until)
        )

    def select(self, audit: Audit) -> tuple[Judged, ...]:
        """In the order of the input."""
        by_id, start = session_hmac(self.session, audit.namer), self.session.rpartition(":")[2]

        def is_in_session(judged: Judged) -> bool:
            request = judged.request
            ids = request.session or "", judged.turn.thread, request.session_name or ""
            return ids[0] == by_id or any(each.rpartition(":")[2].startswith(start) for each in ids)

        def is_wanted(judged: Judged) -> bool:
            model = judged.request.model
            return (
                self._is_in_period(judged.request.started)
                and (self.model in model or fnmatchcase(model, self.model))
                and (not self.session or is_in_session(judged))
            )

        wanted = audit.judged if self == Filters() else list(filter(is_wanted, audit.judged))
        if not wanted:
            raise AuditError("no request passes the filters")
        return tuple(sorted(wanted, key=lambda each: each.turn.position))

    def untimed(self, audit: Audit) -> int:
        """How many requests a filter on time leaves out only because they have none."""
        return 0 if self._is_in_period(None) else sum(each.request.started is None for each in audit.judged)
