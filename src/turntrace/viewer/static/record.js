// In another tool's record any key may be missing, or of any type. The rest of the front end sees it tidied.

import { asText, isObject, listOf } from "./json.js";

export const STATUSES = ["ok", "error", "open", "unanswered", "interrupted"];

const number = (value) => (Number.isFinite(value) ? value : undefined);
const object = (value) => (isObject(value) ? value : undefined);
const objects = (value) => listOf(value).filter(isObject);
const seconds = (value) => number(typeof value === "string" ? Date.parse(value) / 1000 : value);

function failure(value) {
  if (!value) return undefined;
  const isOurs = typeof value.type === "string";
  return { type: isOurs ? value.type : "error", message: asText(isOurs ? (value.message ?? "") : value) };
}

const READERS = [
  [asText, "content reasoning model tool_name name call_id span_id parent_span_id server direction"],
  [number, "duration_s cost_usd time_to_first_chunk_s messages_from unpriced_calls retries"],
  [seconds, "timestamp start_time"],
  [object, "usage parameters original messages_replaced app"],
  [objects, "messages tools choices"],
  [failure, "error"],
].flatMap(([read, keys]) => keys.split(" ").map((key) => [key, read]));

function tidied(recorded) {
  const copy = { ...recorded, recorded };
  for (const [key, read] of READERS)
    if (key in copy) copy[key] = copy[key] === null ? undefined : read(copy[key]);
  return copy;
}

export function tidy(record) {
  const metadata = tidied(record.metadata);
  if (!STATUSES.includes(metadata.status)) metadata.status = "ok";
  if (!Number.isInteger(metadata.format)) metadata.app = record.metadata;
  const traces = objects(record.mcp_traces).map((trace) => ({
    server: "server",
    direction: "sent",
    ...tidied(trace),
    message: object(trace.message) ?? trace,
  }));
  return {
    metadata,
    traces,
    events: record.events.map((event) => ({ ...tidied(event), content: asText(event.content ?? "") })),
  };
}
