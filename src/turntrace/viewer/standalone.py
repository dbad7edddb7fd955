"""Writes turns as one HTML file: the viewer's front end, with its data and blobs inside."""

import base64
import hashlib
import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from turntrace.viewer import answers, front_end
from turntrace_core import codec
from turntrace_core.records import Json
from turntrace_core.sinks import BLOB_FOLDER
from turntrace_exporters.index import EVERYTHING, Index
from turntrace_exporters.reader.blobs import blob_path

_REFERENCE = re.compile(rb'"(?:uri|data)":"(%b/[0-9a-f]{64})"' % BLOB_FOLDER.encode())
_STYLESHEET = re.compile(r' *<link rel="stylesheet" href="static/(.+?)" />\n')
_ENTRY = '<script type="module" src="static/app.js"></script>'


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _page() -> str:
    """The modules go in unchanged but for their imports, which an import map resolves to `data:` URLs."""
    files = front_end.files()
    modules = {
        name: "data:text/javascript;base64,"
        + base64.b64encode(text.replace(' from "./', ' from "').encode()).decode()
        for name, text in sorted(files.items())
        if name.endswith(".js")
    }
    imports, start = codec.encode({"imports": modules}).decode(), 'import "app.js";'
    style = "".join(files[name] for name in _STYLESHEET.findall(files["index.html"]))
    policy = (
        f"{front_end.LOCKED_DOWN}; script-src data: {_allowed(imports)} {_allowed(start)}; "
        f"style-src {_allowed(style)}; img-src data:; media-src data:"
    )
    inline = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}" />\n<style>{style}</style>\n'
        f'<script type="importmap">{imports}</script>\n<script type="module">{start}</script>'
    )
    return _STYLESHEET.sub("", files["index.html"]).replace(_ENTRY, inline)


def _block(name: str, data: bytes) -> bytes:
    """With no `<` in it, recorded text cannot end its block."""
    return b'<script type="text/plain" id="%b">%b</script>\n' % (
        name.encode(),
        data.replace(b"<", b"\\u003c"),
    )


def _write_data(index: Index, out: IO[bytes], folder: Path) -> None:
    summaries, references = [], set()
    for position, run in enumerate(index.runs(newest_first=True)):
        summaries.append(run.summary())
        out.write(_block(f"run-{position}", data := codec.encode(run.record)))
        references.update(_REFERENCE.findall(data))
    for reference in sorted(references):
        if path := blob_path(folder, reference.decode()):
            with suppress(FileNotFoundError, PermissionError):  # The page then says that it is missing.
                out.write(_block(f"blob-{path.name}", base64.b64encode(path.read_bytes())))
    prepared = {
        "turns": summaries,
        "conversations": index.conversations(EVERYTHING, sys.maxsize),
        "overview": answers.overview(index),
        "usage": answers.usage(index),
    }
    out.write(_block("answers", codec.encode(prepared)))


def write(records: Iterable[Json], out: IO[bytes], folder: Path) -> None:
    """`records` are taken one at a time. `folder` is where their `blobs/<sha256>` references start from."""
    # The records get an index of their own, so that the file's lists and sums are those that the server gives.
    with tempfile.TemporaryDirectory(prefix="turntrace-") as scratch, Index(Path(scratch)) as index:
        with Path(scratch, "export.jsonl").open("wb") as copy:
            copy.writelines(map(codec.line, records))
        head, end, tail = _page().rpartition("</body>")
        out.write(head.encode())
        _write_data(index, out, folder)
        out.write((end + tail).encode())
