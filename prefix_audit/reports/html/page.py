"""Put the styles, the script and the data into one file."""

import base64
import hashlib
import re
from graphlib import TopologicalSorter
from pathlib import Path
from string import Template

import msgspec

from prefix_audit.reports.html.data import page_data
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis

_HERE = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def _script() -> str:
    """The modules as one block, each after those it imports. No two may declare the same name."""
    sources = {
        path.resolve(): path.read_text(encoding="utf-8") for path in sorted(_HERE.glob("script/**/*.js"))
    }
    imports = {
        path: [(path.parent / name).resolve() for name in _IMPORT.findall(source)]
        for path, source in sources.items()
    }
    modules = (
        _EXPORT.sub("", _IMPORT.sub("", sources[path])) for path in TopologicalSorter(imports).static_order()
    )
    return '"use strict";\n{\n' + "".join(modules) + "}\n"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(analysis: Analysis, options: ReportOptions) -> list[bytes]:
    script = _script()
    style = "".join(path.read_text(encoding="utf-8") for path in sorted(_HERE.glob("style/*.css")))
    # Escaped so that no name can close the element that holds the data.
    data = msgspec.json.encode(page_data(analysis)).decode().replace("<", "\\u003c")
    # The browser runs no script but this one, and fetches nothing.
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src 'unsafe-inline'; img-src data:"
    template = Template((_HERE / "page.html").read_text(encoding="utf-8"))
    return [template.substitute(policy=policy, style=style, script=script, data=data).encode()]
