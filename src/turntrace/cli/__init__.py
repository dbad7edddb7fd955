"""The `turntrace` command. Each subcommand is `command` in the module of its name, and loads when it is run."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

import click

_COMMANDS = {
    "demo": "Record a small agent, with no key and no network.",
    "run": "Run a program and record its turns.",
    "show": "Print the latest turns, or one by its id.",
    "view": "Browse the log in a local web page.",
    "stats": "Sum calls, tokens, cost and time.",
    "export": "Write turns as JSONL, CSV, HTML or a fine-tuning file.",
    "send": "Replay stored turns to an OTLP endpoint.",
    "doctor": "Check the set-up.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (
            args[0] not in _COMMANDS
            and not ctx.resilient_parsing
            and (like := get_close_matches(args[0], _COMMANDS, 1))
        ):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {like[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly.
            raise
        except OSError as error:
            from turntrace.cli.terminal import Failure

            cause = error.strerror or str(error)
            raise Failure(f"{error.filename}: {cause}" if error.filename else cause) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="turntrace", prog_name="turntrace")
def main() -> None:
    """A flight recorder for LLM agents, on OpenTelemetry."""
