// The server's answers, from the data blocks of an exported file. A record is parsed only when it is needed.

import { parse } from "./json.js";

const block = (id) => document.getElementById(id)?.textContent;

// The server's search, from `reader/search.py`.
const NOT_SEARCHED = "type messages messages_replaced tools original span_id parent_span_id".split(" ");

const folded = (text) => text.toLowerCase().replaceAll("ς", "σ");

function holds(value, text) {
  if (typeof value === "string" || Number.isInteger(value)) return folded(String(value)).includes(text);
  return Object.values(value ?? {}).some((item) => holds(item, text));
}

const searched = ({ conversation_id, turn_id, metadata, events, mcp_traces }) => [
  conversation_id,
  turn_id,
  "format" in metadata ? [metadata.name, metadata.error, metadata.app, metadata.trace_id] : metadata,
  events.map((event) => Object.keys(event).map((key) => !NOT_SEARCHED.includes(key) && event[key])),
  mcp_traces,
];

export function embedded() {
  const { turns, conversations, overview, usage } = parse(block("answers"));
  const positions = new Map(turns.map((turn, at) => [turn.run_id, at]));
  const recordOf = (id) => parse(block(`run-${positions.get(id)}`));
  const matching = ({ conversation, model, tool, status, since, text }) =>
    turns.filter(
      (turn) =>
        (!conversation || turn.conversation_id === conversation) &&
        (!model || turn.models.includes(model)) &&
        (!tool || turn.tools.includes(tool)) &&
        (!status || turn.status === status) &&
        (!since || turn.start_time >= since) &&
        (!text || holds(searched(recordOf(turn.run_id)), folded(text))),
    );
  const paged = (items, { cursor, limit = 50 }) => {
    const [from, to] = [Number(cursor ?? 0), Number(cursor ?? 0) + limit];
    return { items: items.slice(from, to), next: to < items.length ? String(to) : null };
  };
  return {
    isLive: false,
    state: async () => ({ version: "exported", log: "Exported file" }),
    overview: async () => overview,
    usage: async () => usage,
    turns: async (query) => paged(matching(query), query),
    async conversations(query) {
      const wanted = new Set(matching(query).map((turn) => turn.conversation_id));
      return paged(
        conversations.filter((each) => wanted.has(each.conversation_id)),
        query,
      );
    },
    async thread(query) {
      const { items, next } = paged(matching(query).reverse(), query);
      return { items: items.map(({ run_id }) => ({ run_id, record: recordOf(run_id) })), next };
    },
    async run(id) {
      if (!positions.has(id)) throw new Error(`This file holds no run with the id ${id}.`);
      return recordOf(id);
    },
    blobUrl: (name, type) => block(`blob-${name}`) && `data:${type};base64,${block(`blob-${name}`)}`,
  };
}
