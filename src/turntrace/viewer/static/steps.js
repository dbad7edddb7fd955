// Reads a turn's record as a tree of steps. It draws nothing.
//
// A step is `{key, kind, name, event, start, duration, depth, error}` and what its kind adds. Its key is the
// position of its first event, so it stays the same while an open turn grows.

import { flat } from "./json.js";
import { tidy } from "./record.js";

const KINDS = { user_input: "user", llm_prompt: "model", embedding: "embedding", log: "log", step: "step" };

function stepOf(event, key, kind) {
  const name = event.model ?? event.tool_name ?? event.name ?? kind;
  return { key: String(key), kind, name: name || kind, ...spanOf(event), exchanges: [], children: [] };
}

const spanOf = (event) => ({
  event,
  id: event.span_id,
  parent: event.parent_span_id,
  start: event.start_time ?? event.timestamp,
  duration: event.duration_s,
  error: event.error,
});

function takeAsk(unanswered, result) {
  const sameId = ({ ask }) => ask.call_id === result.call_id;
  const sameName = ({ ask }) => ask.tool_name === result.tool_name;
  const tests = [
    (step) => sameId(step) && sameName(step),
    (step) => (step.ask.call_id && result.call_id ? sameId(step) : sameName(step)),
  ];
  const at = tests.map((test) => unanswered.findIndex(test)).find((position) => position >= 0);
  return at === undefined ? undefined : unanswered.splice(at, 1)[0];
}

function readEvents(events) {
  const [steps, unanswered, calls] = [[], [], new Map()];
  let lastCall;
  const add = (event, key, kind, more) => steps[steps.push({ ...stepOf(event, key, kind), ...more }) - 1];
  events.forEach((event, key) => {
    const call = event.parent_span_id ? calls.get(event.parent_span_id) : lastCall;
    if (event.type === "llm_response") {
      if (call && !call.reply) call.reply = event;
      else add(event, key, "reply", { reply: event });
    } else if (event.type === "tool_call") {
      call?.asks.push(event);
      unanswered.push(
        add(event, key, "tool", { ask: event, parent: call ? call.parent : event.parent_span_id }),
      );
    } else if (event.type === "tool_result") {
      const step = takeAsk(unanswered, event) ?? add(event, key, "tool");
      Object.assign(step, spanOf(event), { result: event });
    } else if (event.type === "llm_prompt") {
      const base = event.messages_base ? calls.get(event.messages_base) : lastCall;
      lastCall = add(event, key, "model", { base, asks: [], tools: event.tools ?? base?.tools ?? [] });
      calls.set(event.span_id, lastCall);
    } else add(event, key, KINDS[event.type] ?? "step");
  });
  return steps;
}

/** Pairs each request with its reply. Both sides number their own requests, so direction is part of the match. */
function readMcp(traces) {
  const [exchanges, logs, waiting] = [[], [], new Map()];
  for (const [position, trace] of traces.entries()) {
    const { method, id } = trace.message;
    const asker = (trace.direction === "sent") === Boolean(method);
    const name = flat([trace.server, asker, id]);
    const queue = waiting.get(name) ?? waiting.set(name, []).get(name);
    if (method === "notifications/message") logs.push(trace);
    if (!method && queue.length) {
      const at = queue.findIndex(({ request }) => request.span_id === trace.span_id);
      queue.splice(Math.max(at, 0), 1)[0].reply = trace;
      continue;
    }
    const exchange = {
      position,
      request: trace,
      method: String(method ?? "reply"),
      asks: !!method && id != null,
    };
    exchanges.push(exchange);
    if (exchange.asks) queue.push(exchange);
  }
  for (const exchange of exchanges) {
    const { error, result } = exchange.reply?.message ?? {};
    exchange.failed = Boolean(error || result?.isError);
    const elapsed = exchange.reply?.timestamp - exchange.request.timestamp;
    exchange.duration = elapsed >= 0 ? elapsed : undefined;
  }
  return { exchanges, logs };
}

/** Gives each MCP message to its step. A request that has none, such as the handshake, becomes one. */
function placeMcp(steps, exchanges) {
  const owners = new Map(steps.filter((step) => step.id).map((step) => [step.id, step]));
  for (const exchange of exchanges) {
    const { request, method, duration } = exchange;
    let owner = owners.get(request.span_id);
    if (!owner && exchange.asks) {
      const event = {
        name: method,
        span_id: request.span_id,
        timestamp: request.timestamp,
        duration_s: duration,
      };
      steps.push((owner = stepOf(event, `m${exchange.position}`, "mcp")));
      if (exchange.failed) owner.error = { type: "failed" };
      if (owner.id) owners.set(owner.id, owner);
    }
    owner?.exchanges.push(exchange);
    if (owner) owner.server ??= request.server;
  }
  return owners;
}

function inTreeOrder(steps, owners) {
  if (steps.every((step) => step.start != null)) steps.sort((a, b) => a.start - b.start);
  const opening = steps.find((step) => step.key === "0" && step.kind === "user");
  const roots = opening ? [opening] : [];
  for (const step of steps) if (step !== opening) (owners.get(step.parent)?.children ?? roots).push(step);
  const ordered = new Set();
  // The second pass takes in steps whose parents form a loop, which only a damaged record has.
  const stack = [...roots, ...steps].reverse().map((step) => [step, 0]);
  while (stack.length) {
    const [step, depth] = stack.pop();
    if (ordered.has(step)) continue;
    ordered.add(Object.assign(step, { depth }));
    for (const child of step.children.toReversed()) stack.push([child, depth + 1]);
  }
  return [...ordered];
}

export function readTurn(record) {
  const { metadata, events, traces } = tidy(record);
  const found = readEvents(events);
  const { exchanges, logs } = readMcp(traces);
  const steps = inTreeOrder(found, placeMcp(found, exchanges));
  const timed = steps.filter((step) => step.start != null);
  const start = metadata.start_time ?? timed.reduce((first, step) => Math.min(first, step.start), Infinity);
  const length = timed.reduce(
    (longest, step) => Math.max(longest, step.start + (step.duration ?? 0) - start),
    metadata.duration_s ?? 0,
  );
  return { record, metadata, steps, exchanges, logs, start, length, isOpen: metadata.status === "open" };
}

/** Changes when anything that is drawn of `step` does. Only a stream's events are ever amended. */
export const versionOf = (step, turn) =>
  flat([
    step.depth,
    step.children.length > 0,
    step.duration,
    step.event.incomplete && [step.reply, step.asks],
    step.reply?.content.length,
    step.kind === "tool" && (step.result ? "done" : turn.isOpen),
    step.exchanges.map((exchange) => !exchange.reply),
  ]);
