"""Writing to the terminal: recorded text stays text, and numbers are easy to read."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click
import msgspec

from turntrace_core import codec

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

T = TypeVar("T")

# Control characters, line separators, and the marks that turn the direction of the text after them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_S = 0.3


def safe(text: str) -> str:
    """`text` with all that a terminal would obey spelled out, as in `\\x1b`. Newlines and tabs stay."""
    if text.isascii() and text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(safe(text).split())


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(safe(message))
        self.exit_code = exit_code  # type: ignore[misc]


def console(stderr: bool = False) -> "Console":
    """It takes no markup from strings, and shows what its stream cannot encode as `?`."""
    from rich.console import Console

    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    """Say something that is no part of the output."""
    click.echo(safe(message), err=True)


def json_text(data: bytes) -> bytes:
    """For a terminal, JSON gets escapes for the control characters that it allows in strings."""
    if not sys.stdout.isatty():
        return data
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def print_json(value: Any) -> None:
    click.echo(json_text(msgspec.json.format(codec.encode(value))))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float) -> str:
    """Three digits that count, and cents at least."""
    if abs(amount) >= 1 or not amount:
        return f"${amount:,.2f}"
    whole, _, fraction = f"{float(f'{amount:.3g}'):.12f}".rstrip("0").partition(".")
    return f"${whole}.{fraction:0<2}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"


def moment(epoch_s: float) -> str:
    return f"{datetime.fromtimestamp(epoch_s):%Y-%m-%d %H:%M:%S}"


class Bar:
    """A progress bar on stderr. It shows only within `with`, on a terminal, and once the work proves slow."""

    def __init__(self, label: str, quiet: bool = False) -> None:
        self._label, self._quiet = label, quiet
        self._due: float | None = None
        self._shown: Progress | None = None

    def __enter__(self) -> Self:
        self._due = time.monotonic() + _QUIET_S if sys.stderr.isatty() and not self._quiet else None
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown is not None:
            self._shown.stop()
        self._due = self._shown = None

    def update(self, done: int, total: int | None) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        if self._shown is None:
            from rich.progress import Progress

            self._shown = Progress(console=console(stderr=True), transient=True, redirect_stdout=False)
            self._shown.add_task(self._label, total=total)
            self._shown.start()
        self._shown.update(self._shown.task_ids[0], completed=done)

    def over(self, items: Iterable[T], total: int | None) -> Iterator[T]:
        for done, item in enumerate(items):
            self.update(done, total)
            yield item
