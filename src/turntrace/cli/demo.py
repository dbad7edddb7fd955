"""`turntrace demo`: runs an agent that has no tracing code under the real launcher, and prints its turns."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata, resources
from pathlib import Path

import click

from turntrace.cli import logs, terminal, tree
from turntrace.cli.screen import Screen
from turntrace.demo import model
from turntrace_exporters.reader.sources import default_log

_NEEDED = {"openai": (1, 109), "mcp": (2, 4)}
_LAUNCHER = "opentelemetry-instrument"


def _lack(package: str, oldest: tuple[int, int]) -> str | None:
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        return f"{package} is not installed"
    is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest
    return f"{package} {version} is older than {oldest[0]}.{oldest[1]}" if is_old else None


def _launcher() -> list[str]:
    """This environment's own, whose folder need not be on PATH. `pip install --user` puts it elsewhere."""
    if found := shutil.which(_LAUNCHER, path=Path(sys.executable).parent):
        return [found]
    return [sys.executable, "-c", "from opentelemetry.instrumentation.auto_instrumentation import run; run()"]


@contextmanager
def _model_settings(live: bool) -> Iterator[dict[str, str]]:
    """The agent's environment. With the scripted model, nothing in it leads to a real provider."""
    if live:
        yield dict(os.environ)
        return
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OPENAI_") and name != "TURNTRACE_MODEL"
    }
    direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
    with model.serving() as url:
        yield env | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "NO_PROXY": direct, "no_proxy": direct}


def _run_agent(folder: Path, live: bool) -> int:
    agent = str(resources.files("turntrace.demo") / "agent.py")
    defaults = {"OTEL_SERVICE_NAME": "turntrace-demo", "TURNTRACE_MCP_LOG_LEVEL": "info"}
    if "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        del defaults["OTEL_SERVICE_NAME"]
    click.echo(terminal.safe(f"$ {_LAUNCHER} python {shlex.quote(agent)}\n"))
    with _model_settings(live) as env:
        return subprocess.run(
            [*_launcher(), sys.executable, agent],
            env=defaults | env | {"TURNTRACE_DIR": str(folder), "TURNTRACE_TRACE": "true"},
            stdout=subprocess.DEVNULL,  # Its answers are in its turns.
            check=False,
        ).returncode


def _print_turns(files: list[Path]) -> int:
    screen, count = Screen(), 0
    for file in files:
        with logs.opened(file) as index:
            for run in index.runs():
                tree.print_turn(screen, run)
                screen.file.write("\n")
                count += 1
    screen.file.flush()
    return count


@click.command("demo")
@click.option(
    "-d",
    "--dir",
    "given",
    type=click.Path(file_okay=False),
    help="The folder to record in. [default: TURNTRACE_DIR or ./interaction_traces]",
)
@click.option("--live", is_flag=True, help="Call a real model, with your OPENAI_* settings and OPENAI_MODEL.")
def command(given: str | None, live: bool) -> None:
    """Record a small agent that has no tracing code, and print its turns.

    The agent uses the openai SDK, a calculator that is an MCP server on stdio, and a plain function.
    OTEL_* variables apply as for any program: set OTEL_EXPORTER_OTLP_ENDPOINT to send its traces.
    """
    if lacks := [lack for package, oldest in _NEEDED.items() if (lack := _lack(package, oldest))]:
        raise terminal.Failure(
            f"The demo needs its extra: {' and '.join(lacks)}. Install it with: pip install 'turntrace[demo]'"
        )
    if live and not os.environ.get("OPENAI_API_KEY"):
        raise terminal.Failure(
            "--live needs OPENAI_API_KEY. For a server that takes no key, set it to any word."
        )
    folder = Path(given).expanduser() if given else default_log()
    click.echo(
        "The model is real: these calls use your OPENAI_* settings, and may be billed."
        if live
        else "The model is a script on this machine: no key, no network, no spend.\n"
        "The costs below are what its tokens would cost on gpt-4o-mini."
    )
    before = set(folder.glob("*.jsonl"))
    status = _run_agent(folder.resolve(), live)
    files = sorted(set(folder.glob("*.jsonl")) - before)
    if files:
        turns, named = terminal.plural(_print_turns(files), "turn"), f" {shlex.quote(given)}" if given else ""
        click.echo(terminal.safe(f"Recorded {turns} in {', '.join(map(str, files))}"))
        click.echo(
            terminal.safe(f"Next: `turntrace show --full{named}`, or `turntrace view{named}` for a browser.")
        )
    if status or not files:
        raise terminal.Failure(
            f"The agent ended with status {status}." if status else f"Nothing was recorded in {folder}."
        )
