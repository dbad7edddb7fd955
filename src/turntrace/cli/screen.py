"""Prints styled lines. They are plain data up to here, since rich's own text is slow to build."""

from rich.segment import Segments
from rich.text import Text

from turntrace.cli import terminal

Line = list[tuple[str, str]]
"""Pieces of text that `terminal.safe` has seen, each with its rich style."""

_ASCII = str.maketrans("├└│─·→…", "|`|-|>~")


def joined(joint: str, *lines: Line) -> Line:
    """Leaves out those with no text."""
    found: Line = []
    for line in lines:
        if line and line[0][0]:
            found += [(joint, "dim"), *line] if found else line
    return found


class Screen:
    """Standard output. On a terminal, long lines wrap. In a pipe they stay whole, for `grep`."""

    def __init__(self) -> None:
        self._console = console = terminal.console()
        self._is_terminal, self._is_utf = console.is_terminal, console.encoding.startswith("utf")
        self.file = console.file

    def print(self, line: Line, lead: Line | None = None, indent: str = "", wrap: bool = True) -> None:
        """`lead` goes before the first row, and `indent` before each of the others."""
        lead = lead or []
        if self._is_terminal:
            self._draw(Text.assemble(*line), lead, indent, wrap)
            return
        plain = "".join([text for text, _ in lead + line]).rstrip()
        if "\n" in plain:
            first, *others = plain.split("\n")
            plain = "\n".join([first.rstrip(), *[(indent + row).rstrip() for row in others]])
        self.file.write(f"{plain if self._is_utf else plain.translate(_ASCII)}\n")

    def print_cut(self, line: Line) -> None:
        """On a terminal, as much as fits in one row."""
        if not self._is_terminal:
            return self.print(line)
        text = Text.assemble(*line)
        text.truncate(self._console.width, overflow="ellipsis")
        return self._draw(text, [], "", wrap=False)

    def _draw(self, text: Text, lead: Line, indent: str, wrap: bool) -> None:
        console, shown = self._console, Text.assemble(*lead)
        text.rstrip()
        width = max(console.width - len(indent), 20)
        for number, row in enumerate(text.wrap(console, width) if wrap else text.split(allow_blank=True)):
            row.rstrip()
            shown.append(f"\n{indent}" if number else "", "dim").append_text(row)
        if not self._is_utf:
            shown.plain = shown.plain.translate(_ASCII)
        console.print(Segments(shown.render(console, end="\n")), crop=False)
