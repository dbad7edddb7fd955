// A turn as a chat.

import { button, fold, h, sync } from "./dom.js";
import { stepTime, tokens } from "./format.js";
import { flat, listOf } from "./json.js";
import { costOf, kindIcon, stepBadges } from "./marks.js";
import { isMedia, media, mediaInMcp } from "./media.js";
import { foldedMessages, isSystem, message, messageText, part, partsOf, reasoning } from "./messages.js";
import { wholePrompt } from "./prompts.js";
import { versionOf } from "./steps.js";
import { data, failure, oneLine, prose, text } from "./text.js";

const MEDIA_LINES = /^\[(image|audio|video|document)\]$\n?/gm;
const SHOWN_ELSEWHERE = ["text", "reasoning", "tool_call"];

/** What the model said, with its images, the tools that its provider ran, and any further choices. */
export function reply(event, words = prose) {
  const [first, ...others] = listOf(event.choices);
  return [
    event.reasoning && reasoning(event.reasoning),
    partsOf(first)
      .filter(({ type }) => !SHOWN_ELSEWHERE.includes(type))
      .map(part),
    event.content && words(event.content),
    others.map((choice, at) => fold(`Choice ${at + 2}`, () => message(choice))),
  ];
}

export const argumentsOf = (ask) => ask.raw_arguments ?? ask.arguments;

const nextCall = (step, turn) =>
  turn.steps.find((each) => each.kind === "model" && Number(each.key) > Number(step.key));

/** A result's text names its images only, so they come from the MCP reply or the next prompt. */
export function resultMedia(step, turn) {
  const fromMcp = step.exchanges.flatMap((exchange) => mediaInMcp(exchange.reply?.message.result));
  if (fromMcp.length || !step.result.content.match(MEDIA_LINES)) return fromMcp.map(media);
  const parts = listOf(nextCall(step, turn)?.event.messages).flatMap(partsOf);
  const given = parts.findLast(({ type, id }) => type === "tool_call_response" && id === step.result.call_id);
  return listOf(given?.response).filter(isMedia).map(media);
}

/** The system messages that a turn starts with. */
export const systemOf = (turn) =>
  listOf(turn.steps.find((step) => step.kind === "model")?.event.messages).filter(isSystem);

function userBubble(step, turn, { withHistory = true, withSystem = true }) {
  const call = nextCall(step, turn);
  const prompt = call ? wholePrompt(call) : [];
  const since = prompt.findLastIndex((each) => each?.role === "assistant") + 1;
  const isFirst = call && !call.base;
  const system = isFirst && withSystem ? systemOf(turn) : [];
  const attached = prompt.slice(since).flatMap(partsOf).filter(isMedia);
  const words = attached.length ? step.event.content.replace(MEDIA_LINES, "").trim() : step.event.content;
  const earlier = isFirst && withHistory ? prompt.slice(0, since).filter((each) => !isSystem(each)) : [];
  return [
    system.length > 0 &&
      fold(
        [h("span.label", "System"), h("span.glimpse", oneLine(messageText(system[0])))],
        () => system.map(message),
        {
          kind: "history",
        },
      ),
    foldedMessages(earlier, "from earlier turns"),
    h(
      ".bubble",
      words ? text(words) : !attached.length && h("span.hint", "No text was recorded."),
      attached.map(media),
    ),
  ];
}

function body(step, turn) {
  const { kind, event, ask, result } = step;
  if (kind === "tool") {
    const given = ask && argumentsOf(ask);
    const short = flat(given).length <= 120;
    return [
      ask &&
        flat(given) !== "{}" &&
        (short ? h("pre.data.arguments", oneLine(given)) : h(".arguments", data(given, true))),
      result && h(".result", result.content && data(result.content, true), resultMedia(step, turn)),
    ];
  }
  if (kind === "log") return data(event.value, true);
  if (kind === "embedding") return h(".hint", oneLine(event.content));
  if (kind === "step") return !step.children.length && event.output != null && data(event.output, true);
  return step.reply && reply(step.reply);
}

function entry(step, turn, options) {
  const attributes = { "data-kind": step.kind, "--depth": Math.min(step.depth, 4) };
  if (step.kind === "user") return h(".entry", attributes, userBubble(step, turn, options));
  if (step.kind === "reply") return h(".entry", attributes, reply(step.reply));
  const { usage, cost_usd, unpriced } = step.event;
  const head = [
    kindIcon(step.kind),
    h("span.name", step.name),
    stepBadges(step, turn),
    h(
      "span.figures",
      tokens(usage) && h("span", { title: "Tokens in → out" }, tokens(usage)),
      costOf(cost_usd, Number(unpriced)),
      step.duration != null && h("span", stepTime(step)),
    ),
  ];
  // A tool's error usually repeats its result.
  const told = step.error && step.result?.content && step.result.content.includes(step.error.message ?? "");
  return h(
    step.error ? ".entry.failed" : ".entry",
    attributes,
    button(head, () => options.onpick(step), ".entry-head", { title: "Inspect this step" }),
    body(step, turn),
    !told && failure(step.error),
  );
}

/** Why the turn failed, unless its last step already says so. */
export const ownFailure = ({ metadata: { error }, steps }) =>
  flat(steps.at(-1)?.error) !== flat(error) && failure(error);

export function drawTranscript(container, turn, options) {
  const said = turn.steps.filter((step) => step.kind !== "mcp");
  sync(container, said.length ? said : turn.steps, {
    key: (step) => step.key,
    version: (step) => versionOf(step, turn) + (step.kind === "user" && nextCall(step, turn)?.key),
    draw: (step) => entry(step, turn, options),
  });
  return container;
}
