// Everything that is known of one step, or of the whole turn, in tabs.

import { edit } from "./diff.js";
import { batches, button, copyButton, h, tabs } from "./dom.js";
import { cost, count, duration, moment, plural } from "./format.js";
import { pretty } from "./json.js";
import { kindIcon, stepBadges } from "./marks.js";
import { exchangeList, logList } from "./mcp.js";
import { foldedMessages, message, part, toolDefinition } from "./messages.js";
import { changedSince, repeated, wholeOriginal, wholePrompt } from "./prompts.js";
import { data, facts, failure, json, text } from "./text.js";
import { argumentsOf, reply, resultMedia } from "./transcript.js";

const COST_SOURCES = { provider: ", as the provider reported", local: "" };

const lastTabs = {};

const section = (title, ...body) => h("section", h("h3", title), body);
const caption = (words, value) =>
  h(
    ".caption",
    h("span.hint", words),
    copyButton("Copy as JSON", () => pretty(value)),
  );
const rawJson = (value) => [caption("As recorded", value), json(value)];
const usageRows = (usage) =>
  Object.entries(usage ?? {}).map(([name, value]) => [
    name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase()),
    count(value),
  ]);

function prompt(call) {
  const messages = wholePrompt(call);
  if (!messages.length) {
    if (call.event.content) return text(call.event.content);
    return h("p.hint", "The prompt was not recorded: content capture was off.");
  }
  const [known, sent] = [repeated(call, messages), call.event.usage?.input_tokens];
  const changed = changedSince(call.base, messages.slice(0, known)).length;
  return [
    caption(
      plural(messages.length, "message") + (sent == null ? "" : `, ${plural(sent, "token")}`),
      messages,
    ),
    foldedMessages(messages.slice(0, known), changed ? `of history, ${changed} changed` : "of history"),
    batches(messages.slice(known), message),
  ];
}

const asked = (ask) =>
  part({ type: "tool_call", name: ask.tool_name, id: ask.call_id, arguments: argumentsOf(ask) });

function details({ event, start }) {
  const price =
    event.cost_usd == null ? null : cost(event.cost_usd) + (COST_SOURCES[event.cost_source] ?? "");
  return facts([
    ["Provider", event.provider],
    ["Model", event.model],
    ["Answered by", event.response_model !== event.model ? event.response_model : null],
    ["Started", moment(start)],
    [
      event.inferred ? "Duration, at most" : "Duration",
      event.duration_s == null ? null : duration(event.duration_s),
    ],
    ["First chunk", event.time_to_first_chunk_s && duration(event.time_to_first_chunk_s)],
    ...usageRows(event.usage),
    ["Token counts", event.usage_estimated ? "estimated" : null],
    ["Cost", event.unpriced ? "unknown: no usage or no price (see TURNTRACE_PRICES)" : price],
    ["Finish reason", event.finish_reason],
    ["Retries", event.retries || null],
    ["Dimensions", event.dimensions],
    ...Object.entries(event.parameters ?? {}),
    ["Kind", event.kind],
    ["Call id", event.call_id],
    ["Response id", event.response_id],
    ["Span id", event.span_id],
  ]);
}

const PANELS = {
  model: (step) => ({
    Prompt: () => prompt(step),
    Reply:
      (step.reply || step.asks.length) &&
      (() => [step.reply && reply(step.reply, text), step.asks.map(asked)]),
    Edit:
      step.event.original &&
      (() => edit(wholeOriginal(step), { ...step.event, messages: wholePrompt(step), tools: step.tools })),
    Tools: step.tools.length && (() => batches(step.tools, toolDefinition)),
  }),
  tool: (step, turn) => ({
    Run: () => [
      step.ask && section("Arguments", data(argumentsOf(step.ask))),
      step.result && section("Result", data(step.result.content), resultMedia(step, turn)),
    ],
  }),
  step: ({ event: { input, output } }) => ({
    Run:
      (input != null || output != null) &&
      (() => [
        input != null && section("Input", data(input)),
        output != null && section("Output", data(output)),
      ]),
  }),
  embedding: ({ event }) => ({ Input: () => text(event.content) }),
  log: ({ event }) => ({ Value: () => data(event.value) }),
};

function stepPanels(step, turn) {
  const logs = step.id ? turn.logs.filter((log) => log.span_id === step.id) : [];
  const events = new Set(
    [step.ask, step.event, step.reply, ...(step.asks ?? [])].filter(Boolean).map((each) => each.recorded),
  );
  return {
    ...PANELS[step.kind]?.(step, turn),
    MCP: step.exchanges.length && (() => exchangeList(step.exchanges, true)),
    "Server logs": logs.length && (() => logList(logs, turn.start)),
    Details: () => details(step),
    JSON: step.kind !== "mcp" && (() => rawJson([...events])),
  };
}

function turnPanels({ record, metadata, exchanges, logs, start }) {
  const rows = [
    ["Turn id", record.turn_id],
    ["Conversation", record.conversation_id + (metadata.conversation_inferred ? " (inferred)" : "")],
    ["Trace id", metadata.trace_id],
    ["Name", metadata.name],
    ["Started", moment(metadata.start_time)],
    ...usageRows(metadata.usage),
    ["Cost", metadata.cost_usd == null ? null : cost(metadata.cost_usd)],
    ["Unpriced calls", metadata.unpriced_calls || null],
  ];
  const app = Object.entries(metadata.app ?? {});
  return {
    Details: () => [facts(rows), app.length > 0 && section("App metadata", facts(app))],
    MCP: exchanges.length && (() => exchangeList(exchanges)),
    "Server logs": logs.length && (() => logList(logs, start)),
    JSON: () => rawJson(record),
  };
}

/** Each kind of step opens on the tab that was last chosen for its kind. */
export function inspector(step, turn, { onclose, onexpand }) {
  const kind = step?.kind ?? "turn";
  const title = step
    ? [
        kindIcon(kind),
        h("span.name", step.name),
        stepBadges(step, turn),
        button("Whole turn", onclose, ".quiet"),
      ]
    : [h("span.name", "Whole turn"), h("span.hint", "Choose a step to see its prompt or result.")];
  return [
    h(
      ".inspector-head",
      title,
      button("", onexpand, ".quiet.expand", {
        "aria-label": "Expand or shrink",
        title: "Expand or shrink (f)",
      }),
    ),
    step && failure(step.error),
    tabs(
      step ? stepPanels(step, turn) : turnPanels(turn),
      lastTabs[kind],
      (label) => (lastTabs[kind] = label),
    ),
  ];
}
