// A turn's steps on a time axis. Bars are placed by CSS, so a growing turn redraws none of its old rows.

import { button, fill, h, sync } from "./dom.js";
import { duration, plural, stepTime } from "./format.js";
import { kindIcon } from "./marks.js";
import { versionOf } from "./steps.js";

const LONG_TURN = 60;

export const hasRow = (step) => step.kind !== "user" && step.kind !== "reply";

function bar(step, turn) {
  if (step.start == null) return null;
  const { inferred, time_to_first_chunk_s: wait } = step.event;
  const at = step.start - turn.start;
  if (step.kind === "mcp" && at < 0) return h("span.hint", "set-up");
  const pending = step.kind === "tool" && !step.result;
  const title = [
    `Starts at ${duration(Math.max(at, 0))}.`,
    wait != null && `First chunk after ${duration(wait)}.`,
    inferred && "Only its result was seen, so this is an upper bound.",
  ];
  return h(inferred || pending ? "span.bar.unsure" : "span.bar", {
    title: title.filter(Boolean).join(" "),
    "--at": Math.max(at, 0),
    "--for": pending && turn.isOpen ? 1e9 : (step.duration ?? 0),
    "--wait": wait != null && step.duration ? `${(100 * wait) / step.duration}%` : null,
  });
}

function row(step, turn, onpick) {
  const time = step.duration == null ? "" : stepTime(step);
  const cells = [
    h(
      "span.row-name",
      kindIcon(step.kind),
      h("span.name", step.name),
      step.server && h("span.hint", step.server),
    ),
    h("span.track", bar(step, turn)),
    h("span.figure", time),
  ];
  return button(cells, () => onpick(step), step.error ? ".row.failed" : ".row", {
    "data-kind": step.kind,
    "--depth": Math.min(step.depth, 8),
    title: step.error ? `${step.name}: ${step.error.type}` : step.name,
    tabindex: -1,
  });
}

/** The time that the axis covers. On a long turn it is that of the rows in sight, or each bar would be a sliver. */
function scale(rows, steps, turn) {
  const height = rows.firstChild?.offsetHeight;
  if (steps.length <= LONG_TURN || !height) return [0, turn.length];
  const first = Math.floor(rows.scrollTop / height);
  const inSight = steps
    .slice(first, first + Math.ceil(rows.clientHeight / height) + 1)
    .filter((step) => step.start != null);
  if (!inSight.length) return [0, turn.length];
  const from = Math.max(Math.min(...inSight.map((step) => step.start)) - turn.start, 0);
  return [from, Math.max(...inSight.map((step) => step.start + (step.duration ?? 0))) - turn.start - from];
}

export function waterfall(onpick) {
  const [axis, rows] = [h(".axis"), h(".rows")];
  let [turn, steps] = [null, []];

  function drawAxis() {
    if (!turn) return;
    const [from, length] = scale(rows, steps, turn);
    const ticks = length > 0 ? [from, from + length / 2, from + length] : [];
    const labels = ticks.map((tick) => h("span", tick ? duration(tick) : "0"));
    fill(axis, h("span", plural(steps.length, "step")), h("span.ticks", labels));
    rows.style.setProperty("--from", from);
    rows.style.setProperty("--length", length > 0 ? length : 1);
  }

  function draw(grown) {
    [turn, steps] = [grown, grown.steps.filter(hasRow)];
    sync(rows, steps, {
      key: (step) => step.key,
      version: (step) => versionOf(step, turn),
      draw: (step) => row(step, turn, onpick),
    });
    drawAxis();
  }

  rows.addEventListener("scroll", drawAxis);
  new ResizeObserver(drawAxis).observe(rows);
  return { axis, rows, draw };
}
