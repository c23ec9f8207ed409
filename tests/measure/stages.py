"""The CPU time of each stage of `profile`, in one process: python -m tests.measure.stages CAPTURE..."""

import gc
import io
import pickle
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from importlib import import_module

STAGES = {
    "read_shards": "reading and fingerprinting",
    "merge": "merging",
    "link": "threads",
    **dict.fromkeys(("trace_paths", "choose_destinations", "learn_rules", "replay"), "replay"),
    "judge": "verdicts",
}
REST = "options, accounts, fixes and the report"


def main():
    gc.disable()
    seconds = Counter()

    def timed(stage, function):
        def run(*arguments, **named):
            start = time.process_time()
            result = function(*arguments, **named)
            seconds[stage] += time.process_time() - start
            if stage == STAGES["read_shards"]:
                timed("sending fingerprints", lambda: [pickle.loads(pickle.dumps(each)) for each in result])()
            return result

        return run

    for module in ("prefix_audit.cli.main", "prefix_audit.cli.session"):
        import_module(module)
    seconds["starting Python, typer and the reader"] = time.process_time()
    timed("loading polars and the reports", import_module)("prefix_audit.reports.documents.profile")
    pipeline = import_module("prefix_audit.pipeline")
    for name, stage in STAGES.items():
        setattr(pipeline, name, timed(stage, getattr(pipeline, name)))
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        arguments = ["profile", *sys.argv[1:], "--jobs", "1"]
        import_module("prefix_audit.cli.main").app(arguments, standalone_mode=False)
    seconds[REST] = time.process_time() - seconds.total()
    for stage, taken in seconds.items():
        print(f"{stage:42}{taken:6.2f} s")


if __name__ == "__main__":
    main()
