"""`turntrace doctor`: says what would be recorded and where, and what stands in the way."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import click
from msgspec import Struct

from turntrace.cli import options, terminal
from turntrace.cli.screen import Screen
from turntrace.viewer import pause
from turntrace_core import settings
from turntrace_core.pricing import price_file
from turntrace_core.references import HookNotFoundError, Reference
from turntrace_exporters.index import Index
from turntrace_exporters.reader.sources import would_be_read
from turntrace_instrumentors import LIBRARIES

IMPORT_S = 120

_STYLES = {"ok": "green", "off": "dim", "problem": "bold red"}

# Each library is tried in a process of its own, so that one which fails to import hides no other.
# Collecting garbage and ending the interpreter in good order would take a third of its time.
_TRY_HOOKS = """
import gc, importlib, logging, os, sys, turntrace, turntrace_instrumentors
from contextlib import suppress
gc.disable()
library, instrumentor = sys.argv[1:]
handler = logging.StreamHandler(sys.stdout)
logging.getLogger("turntrace").addHandler(handler)
turntrace.instrument(trace=False)
importlib.import_module(library)
adapter = getattr(turntrace_instrumentors, instrumentor)()
for module in adapter.hooks():
    with suppress(ImportError):
        importlib.import_module(module)
print("turntrace: hooked" if adapter.active else "turntrace: disabled", flush=True)
os._exit(0)
"""


class Check(Struct):
    name: str
    status: Literal["ok", "off", "problem"]
    detail: str


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "unknown version"


def _launcher() -> Check:
    if not any(
        each.name == "turntrace_start" for each in metadata.entry_points(group="opentelemetry_pre_instrument")
    ):
        return Check("launcher", "problem", "turntrace's entry point is missing; install the package again")
    return Check(
        "launcher",
        "ok",
        f"opentelemetry-instrument {_version('opentelemetry-instrumentation')} starts turntrace",
    )


def _library(library: str) -> Check:
    name, instrumentor = LIBRARIES[library]
    if find_spec(library.partition(".")[0]) is None:
        return Check(name, "off", "not installed")
    version = _version(library.replace(".", "-"))
    variables = {
        key: value for key, value in os.environ.items() if not key.startswith(("TURNTRACE_", "OTEL_"))
    }
    disabled = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"
    # Without the last of these, importing litellm downloads its price table.
    variables |= {disabled: os.environ.get(disabled, ""), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    try:
        tried = subprocess.run(
            [sys.executable, "-P", "-c", _TRY_HOOKS, library, instrumentor],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=IMPORT_S,
        )
    except subprocess.TimeoutExpired:
        return Check(name, "problem", f"{version} did not import within {IMPORT_S} s")
    said = [
        line.removeprefix("turntrace: ")
        for line in tried.stdout.splitlines()
        if line.startswith("turntrace: ")
    ]
    if tried.returncode:
        return Check(name, "problem", f"{version} does not import: {''.join(tried.stderr.splitlines()[-1:])}")
    if said == ["disabled"]:
        return Check(name, "off", f"{version}, switched off by {disabled}")
    return (
        Check(name, "ok", f"{version}, hooked")
        if said == ["hooked"]
        else Check(name, "problem", f"{version}: {said[0]}")
    )


def _cannot_write(path: Path, is_folder: bool) -> str | None:
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110 - It never raises.
    if existing.is_dir() != (is_folder or existing != path):
        return f"{existing} is {'a' if existing.is_dir() else 'no'} folder"
    return None if os.access(existing, os.W_OK) else f"{existing} is not writable"


def _log(current: settings.Settings) -> Check:
    folder = current.trace_dir
    if not current.trace or folder is None:
        return Check("log", "off", "switched off by TURNTRACE_TRACE")
    if why := _cannot_write(folder, is_folder=True):
        return Check("log", "problem", f"{why}; set TURNTRACE_DIR to a writable folder")
    if not folder.exists():
        return Check("log", "ok", f"{folder}, made with the first record")
    with terminal.Bar("Indexing") as bar, Index(folder, bar.update, follows=False) as index:
        found, (problems, count) = index.overview(), index.problems(1)
    detail = f"{folder}, {terminal.plural(found.turns, 'turn')}"
    detail += f", the last at {terminal.moment(found.last_time)}" if found.last_time else ""
    if problems:
        return Check(
            "log", "problem", f"{detail}; {terminal.plural(count, 'unreadable line')}, as {problems[0]}"
        )
    return Check("log", "ok", detail)


def _settings(current: settings.Settings) -> Iterator[Check]:
    capture = current.capture_content
    places = [place for place, on in (("spans", capture.span), ("log events", capture.event)) if on]
    where = f"in the local log, and exported in {' and '.join(places)}" if places else "in the local log only"
    yield Check("content", "ok", where) if capture.local else Check("content", "off", "recorded nowhere")
    try:
        own = current.prices and price_file.load(current.prices)
        counted = (
            f"{current.prices}: {len(own.models)} priced, {len(own.aliases)} aliased; then " if own else ""
        )
        yield Check("prices", "ok", f"{counted}genai-prices {_version('genai-prices')}")
    except price_file.PriceFileError as error:
        yield Check("prices", "problem", str(error))
    sys.path.append(str(Path.cwd()))  # As under the launcher.
    for name, hook in (("redact", current.redact), ("edit", current.edit)):
        if isinstance(hook, Reference):
            try:
                hook.load()
                yield Check(f"{name} hook", "ok", os.environ[settings.VARIABLES[name][0]])
            except (HookNotFoundError, SystemExit) as error:
                why = "loading it exits the program" if isinstance(error, SystemExit) else str(error)
                yield Check(f"{name} hook", "problem", why)
    if current.model:
        yield Check("model swap", "ok", f"calls go to {current.model}")
    if current.call_log:
        blocked = _cannot_write(current.call_log, is_folder=False)
        if current.trace and current.trace_dir and would_be_read(current.call_log, current.trace_dir):
            blocked = f"{current.call_log} is in the log's folder, so each call would count twice"
        yield Check("call log", "problem" if blocked else "ok", blocked or str(current.call_log))


def _pause() -> Iterator[Check]:
    if not (url := os.environ.get(settings.PAUSE, "").strip()):
        return
    if (viewer := pause.viewer_at(url)) is None:
        yield Check("pause", "problem", "TURNTRACE_PAUSE must be the address that `turntrace view` prints")
        return
    try:
        socket.create_connection(("127.0.0.1", viewer[0]), timeout=2).close()
        yield Check("pause", "ok", f"calls wait in the viewer on port {viewer[0]}")
    except OSError:
        yield Check("pause", "problem", f"no viewer is on port {viewer[0]}; unset TURNTRACE_PAUSE")


def _collector() -> Check:
    from turntrace_exporters.otlp.processor import probe

    target, problem = probe()
    if target is None:
        return Check("collector", "off", "none; set OTEL_EXPORTER_OTLP_ENDPOINT to send spans too")
    return (
        Check("collector", "problem", f"{target}: {problem}")
        if problem
        else Check("collector", "ok", f"{target} answers")
    )


def _checks() -> Iterator[Check]:
    values, problems = settings.read_variables()
    current = settings.Settings(**values)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = pool.map(_library, LIBRARIES)
        yield Check(
            "turntrace", "ok", f"{_version('turntrace')} on Python {sys.version.split()[0]}, {sys.executable}"
        )
        yield _launcher()
        yield from (Check("settings", "problem", problem) for problem in problems)
        yield _log(current)
        with redirect_stdout(sys.stderr):  # A hook's file may print as it loads.
            loaded = list(_settings(current))
        yield from loaded
        yield from _pause()
        yield _collector()
        yield from libraries


@click.command("doctor")
@options.json_flag
def command(as_json: bool) -> None:
    """Check the settings, the log folder, the collector, and which SDKs are found and hooked.

    It exits with 1 if it finds a problem.
    """
    screen, checks = Screen(), []
    for check in _checks():
        checks.append(check)
        if not as_json:
            lead = [(f"{check.status:<9}", _STYLES[check.status]), (f"{check.name:<13}", "bold")]
            screen.print([(terminal.one_line(check.detail), "")], lead, " " * 22)
            sys.stdout.flush()
    if as_json:
        terminal.print_json(checks)
    sys.exit(int(any(check.status == "problem" for check in checks)))
