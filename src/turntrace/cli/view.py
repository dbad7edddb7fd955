"""`turntrace view`: the log in a local web page."""

import os
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import click

from turntrace.cli import logs, options, terminal
from turntrace.viewer.listener import DEFAULT_PORT, listen


def _link_to(log: Path, run_id: str) -> str:
    with logs.opened(log) as index:
        return f"#/runs/{quote(logs.find_run(index, run_id).run_id, safe='')}"


@click.command("view")
@options.log_path
@click.option("-r", "--run", "run_id", metavar="RUN_ID", help="Print the link to this turn.")
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The port on 127.0.0.1. [default: {DEFAULT_PORT}, or any free one if that is taken]",
)
@click.option("--open", "opens", is_flag=True, help="Open the page in your browser.")
def command(log: Path, run_id: str | None, port: int | None, opens: bool) -> None:
    """Browse the log in a local web page, which follows running programs.

    It prints the page's address, with a token that changes at each start.
    """
    fragment = _link_to(log, run_id) if run_id else ""
    try:
        listener = listen(port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise terminal.Failure(
            f"Cannot listen on port {port or 0}: {cause}. Choose another with --port."
        ) from None
    shown = (
        f"Showing {options.without_copy(log)}."
        if log.exists()
        else f"There is no log at {log} yet; the page will wait for it."
    )
    terminal.note(f"{shown} Press Ctrl-C to stop.")
    with suppress(KeyboardInterrupt):
        click.echo(url := listener.url + fragment)
        if opens:  # In a thread, since a browser in the terminal returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

        from turntrace.viewer.server import serve

        serve(log, listener)
