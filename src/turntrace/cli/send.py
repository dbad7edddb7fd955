"""`turntrace send`: replays stored turns to an OTLP endpoint."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turntrace.cli import logs, options, terminal
from turntrace_core import settings
from turntrace_core.references import HookNotFoundError, Reference
from turntrace_exporters.index import EVERYTHING, Filter, Run
from turntrace_exporters.otlp import targets
from turntrace_exporters.otlp.targets import GRPC, HTTP, Target

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

LISTED_TURNS = 10


def _resource(service: str | None) -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if service or str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service or "turntrace"}))
    return resource


def _load(redact: object) -> None:
    """A hook that fails later would send turns without their content, and a backend cannot take them back."""
    if isinstance(redact, Reference):
        sys.path.append(str(Path.cwd()))  # As under the launcher.
        try:
            with redirect_stdout(sys.stderr):  # A hook's file may print as it loads.
                redact.load()
        except HookNotFoundError as error:
            raise terminal.Failure(f"Nothing was sent. {error}") from None


def _send(runs: Iterable[Run], target: Target, resource: "Resource") -> tuple[dict[str, str], int]:
    """The trace id of each turn that was sent, by run id; and the number of spans."""
    from turntrace_exporters.otlp import fitting
    from turntrace_exporters.otlp.link import DOWN, Link, batches
    from turntrace_exporters.replay import Replay

    link, traces, sent = Link(target), {}, 0

    def spans() -> Iterable[tuple[object, int]]:
        for run in runs:
            replay = Replay(run.run_id, run.record, resource)
            for span in replay.spans():
                traces[run.run_id] = f"{replay.trace_id:032x}"
                yield fitting.outgoing(span)

    try:
        for batch, _ in batches(spans()):
            if problem := DOWN if link.is_down() else link.send(batch):
                done = f" {terminal.plural(sent, 'span')} had been accepted." if sent else ""
                raise terminal.Failure(f"Could not send to {target}: {problem.rstrip('.')}.{done}")
            sent += len(batch)
    finally:
        link.close()
    return traces, sent


@click.command("send")
@options.log_path
@options.filters
@click.option(
    "-r", "--run", "run_ids", metavar="RUN_ID", multiple=True, help="Only this turn. May be repeated."
)
@click.option(
    "--otlp",
    "endpoint",
    metavar="URL",
    help="[default: OTEL_EXPORTER_OTLP_ENDPOINT or http://localhost:4318]",
)
@click.option("--protocol", type=click.Choice([GRPC, HTTP]), help="[default: gRPC for port 4317, else HTTP]")
@click.option(
    "--content", is_flag=True, help="Send prompts, replies, arguments, results and error texts too."
)
@click.option(
    "--service",
    metavar="NAME",
    help="The service to file them under. [default: OTEL_SERVICE_NAME or turntrace]",
)
@options.json_flag
def command(
    log: Path,
    only: Filter,
    run_ids: tuple[str, ...],
    endpoint: str | None,
    protocol: str | None,
    content: bool,
    service: str | None,
    as_json: bool,
) -> None:
    """Replay stored turns to an OTLP endpoint, with their own ids and times.

    \b
    turntrace send --otlp http://localhost:4318 --since today
    turntrace send --run 91b7 --content
    """
    if run_ids and only != EVERYTHING:
        raise click.UsageError("--run names the turns, so it goes with no filter.")
    try:
        target = targets.resolve("traces", endpoint, protocol)
    except ValueError as error:
        raise click.UsageError(f"{error}.".replace("the endpoint", "--otlp")) from None
    settings.configure(capture_content="SPAN_ONLY" if content else None)
    if content:
        _load(settings.current.redact)
    with logs.opened(log) as index, terminal.Bar("Sending") as bar:
        named = {run.run_id: run for run in (logs.find_run(index, each) for each in run_ids)}
        # An open turn would arrive again when it has ended, so it is sent only if asked for.
        found = (run for run in index.runs(only) if only.status or run.outline.status != "open")
        runs = named.values() or bar.over(found, None if only.text else index.overview(only).turns)
        traces, spans = _send(runs, target, _resource(service))
        if not spans:
            raise terminal.Failure(f"Nothing was sent. {logs.nothing_found(index, only)}")
    if as_json:
        terminal.print_json({"target": str(target), "spans": spans, "traces": traces})
        return
    for run_id, trace_id in list(traces.items())[-LISTED_TURNS:]:
        click.echo(terminal.one_line(f"{run_id} is trace {trace_id}"))
    detail = f"{terminal.plural(spans, 'span')}, {'with' if content else 'no'} content"
    click.echo(terminal.safe(f"Sent {terminal.plural(len(traces), 'turn')} ({detail}) to {target}."))
