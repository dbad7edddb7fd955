"""Prints a turn as a tree of its steps."""

from collections.abc import Iterator

from turntrace.cli.nodes import Node, Steps, ending, heading, server_logs
from turntrace.cli.screen import Screen
from turntrace.cli.terminal import one_line
from turntrace_exporters.index import Run

BRIEF_STEPS = 40
MAX_NESTING = 24


def _nested(nodes: list[Node]) -> list[Node]:
    """A step is recorded when it ends, but takes the place of its first child."""
    by_span = {node.span: node for node in nodes if node.span}
    top: list[Node] = []
    placed: set[int] = set()
    for node in nodes:
        chain: list[Node] = []
        above: Node | None = node
        while above is not None and id(above) not in placed:
            placed.add(id(above))
            chain.append(above)
            above = by_span.get(above.parent or "")
        siblings = top if above is None or any(above is each for each in chain) else above.children
        for each in reversed(chain):
            siblings.append(each)
            siblings = each.children
    return top


def print_node(screen: Screen, node: Node, margin: str = "", is_last: bool = False) -> None:
    bar = margin + ("   " if is_last else "│  ") + ("│ " if node.children else "  ")
    screen.print(node.title, [(margin + ("└─ " if is_last else "├─ "), "dim")], bar)
    for detail in node.details:
        screen.print(detail, [(bar, "dim")], f"{bar}  ")


def _walk(nodes: list[Node]) -> Iterator[tuple[Node, str, bool]]:
    waiting = [(node, "", number == 0) for number, node in enumerate(reversed(nodes))]
    while waiting:
        node, margin, is_last = entry = waiting.pop()
        yield entry
        inner = (margin + ("   " if is_last else "│  "))[: 3 * MAX_NESTING]
        waiting += [(child, inner, number == 0) for number, child in enumerate(reversed(node.children))]


def print_turn(screen: Screen, run: Run, full: bool = False, prompts: bool = False) -> None:
    """Without `full`, long texts are cut, and so is the middle of a turn of many steps."""
    steps, turn = Steps(run, full, prompts), run.summary()
    screen.print(heading(turn))
    nodes = _nested([*steps.flat(), *server_logs(steps, run.record["mcp_traces"])])
    entries = list(_walk([*nodes, ending(steps, run, turn)]))
    if not full and len(entries) > BRIEF_STEPS + 2:
        half = BRIEF_STEPS // 2
        gap = f"… {len(entries) - BRIEF_STEPS:,} more steps: turntrace show {one_line(turn.run_id)}"
        entries[half:-half] = [(Node([(gap, "dim")]), "", False)]
    for entry in entries:
        print_node(screen, *entry)
