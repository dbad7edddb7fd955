"""`turntrace run`: sets the variables, and becomes the program under OpenTelemetry's launcher."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import click

from turntrace.cli import terminal
from turntrace_core.settings import DEFAULT_DIR
from turntrace_exporters.reader.sources import default_log

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_PLAIN_FLAGS = re.compile(r"-[bBdEiIOPqRsSuvx]+")
_FIRST_LINE = re.compile(rb"#! *(?:\S*/env +)?(\S+)")
_HAS_TURNTRACE = (
    "import importlib.util, sys; sys.exit(0 if importlib.util.find_spec('turntrace_core') else 3)"
)


def _absolute(path: str | Path) -> str:
    """Child processes read the variables too, and may start in other folders."""
    return str(Path(path).expanduser().absolute())


def _hook(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    """The hook is not loaded here: it may be the app itself."""
    if text is None:
        return None
    source, _, name = text.strip().rpartition(":")
    if not source or not name.isidentifier():
        raise click.BadParameter("it must be file.py:function or module:function")
    if not source.endswith(".py"):
        return text
    if not Path(_absolute(source)).is_file():
        raise click.BadParameter(f"there is no file {source}")
    return f"{_absolute(source)}:{name}"


def _model(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name and name.startswith("-"):  # As when a shell variable was empty.
        raise click.BadParameter(f"a model's name must follow it, not {name}")
    return name


def _collector(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    from turntrace_exporters.otlp import targets

    try:
        targets.resolve("traces", url)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return url


def _send_to(url: str) -> None:
    """The option beats variables that would send the spans elsewhere, or nowhere."""
    os.environ.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url.rstrip("/").removesuffix("/v1/traces")
    named = os.environ.get("OTEL_TRACES_EXPORTER", "")
    if named and "otlp" not in named.lower():
        others = [name for name in named.split(",") if name.strip().lower() != "none"]
        os.environ["OTEL_TRACES_EXPORTER"] = ",".join([*others, "turntrace_otlp"])


def _lacks_turntrace(path: Path) -> bool:
    if not _PYTHON.fullmatch(path.name) or path.parent == Path(sys.executable).parent:
        return False
    probe = subprocess.run([path, "-c", _HAS_TURNTRACE], stdin=subprocess.DEVNULL, capture_output=True)
    return probe.returncode == 3


def _interpreter(script: Path) -> Path | None:
    with suppress(OSError, ValueError), script.open("rb") as file:
        if (named := _FIRST_LINE.match(file.read(256))) and (found := shutil.which(os.fsdecode(named[1]))):
            return Path(found).absolute()
    return None


def _check(program: str, *arguments: str) -> None:
    """Fails as a shell would; also for a Python that lacks turntrace, which would run and record nothing."""
    if (found := shutil.which(program)) is None:
        hint = f" Did you mean `turntrace run -- python {program}`?" if program.endswith(".py") else ""
        exists = os.sep in program and Path(program).exists()
        raise terminal.Failure(
            f"{program}: {'not executable' if exists else 'command not found'}.{hint}", 126 if exists else 127
        )
    path = Path(found).absolute()
    if _lacks_turntrace(path):
        raise terminal.Failure(
            f"turntrace is not installed for {path}, so nothing would be recorded."
            f" Install it there, or run the program with {sys.executable}."
        )
    # These two are no failures: the program may set turntrace up itself, or only start the real one.
    if _PYTHON.fullmatch(path.name):
        if flag := re.search("[EIS]", "".join(takewhile(_PLAIN_FLAGS.fullmatch, arguments))):
            terminal.note(
                f"turntrace: python -{flag[0]} skips the launcher; only turntrace.instrument() can record."
            )
    elif (python := _interpreter(path)) and _lacks_turntrace(python):
        terminal.note(f"turntrace: {program} is not recorded: it runs on {python}, which has no turntrace.")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "-d",
    "--dir",
    "folder",
    type=click.Path(file_okay=False),
    help=f"Where records go. [default: TURNTRACE_DIR or ./{DEFAULT_DIR}]",
)
@click.option(
    "--otlp", metavar="URL", callback=_collector, help="Also send spans there, as in http://localhost:4318."
)
@click.option(
    "--edit", metavar="FILE.py:FN", callback=_hook, help="Pass each call's messages through this function."
)
@click.option(
    "--model",
    metavar="NAME",
    callback=_model,
    help="Send each call to this model, as in gpt-5 or anthropic/claude-haiku-4-5.",
)
@click.option(
    "--call-log", type=click.Path(dir_okay=False), help="Append each model call and its answer to this file."
)
@click.option("--pause", is_flag=True, help="Hold each model call in the viewer, to read, edit and send it.")
@click.argument("program", metavar="-- COMMAND [ARGS]...", nargs=-1, type=click.UNPROCESSED)
def command(
    folder: str | None,
    otlp: str | None,
    edit: str | None,
    model: str | None,
    call_log: str | None,
    pause: bool,
    program: tuple[str, ...],
) -> None:
    """Run a Python program unchanged, and record its turns.

    The program takes this process's place, so its input, output, signals and exit code are its own.

    \b
    turntrace run -- python agent.py
    turntrace run --model gpt-5 --otlp http://localhost:4318 -- uvicorn app:api
    """
    if not program:
        raise click.UsageError("Name the program, as in `turntrace run -- python agent.py`.")
    _check(*program)
    log = _absolute(folder or default_log())
    given = {
        "TURNTRACE_DIR": log,
        "TURNTRACE_TRACE": folder and "true",
        "TURNTRACE_EDIT": edit,
        "TURNTRACE_MODEL": model,
        "TURNTRACE_CALL_LOG": call_log and _absolute(call_log),
    }
    if call_log:
        from turntrace.cli import options  # It loads the index.

        options.refuse_as_more_calls(Path(_absolute(call_log)), Path(log))
    os.environ.update({name: value for name, value in given.items() if value})
    if otlp:
        _send_to(otlp)
    try:
        if pause:
            from turntrace.viewer.launch import start_for_run

            os.environ["TURNTRACE_PAUSE"] = start_for_run(log)
        _launch(program)
    except OSError as error:
        raise terminal.Failure(f"cannot run {program[0]}: {error.strerror or error}", 126) from None


def _launch(program: tuple[str, ...]) -> None:
    """The launcher's own entry point, called here: that saves starting one more interpreter."""
    from opentelemetry.instrumentation import auto_instrumentation

    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and a shell script would inherit that.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    # Without the `--`, the launcher's parser would take the program's options for short forms of its own.
    sys.argv = ["opentelemetry-instrument", "--", *program]
    auto_instrumentation.run()
