// A model call's whole prompt. A record holds only what each prompt adds to an earlier one.
//
// `reader/prompts.py` does the same for the commands. It is done here too, since an exported file has no server,
// and the whole prompts of a long turn would be hundreds of times the size of its record.

import { flat, listOf } from "./json.js";

function rebuilt(call, unedited) {
  const [pieces, replaced] = [[], new Map()];
  for (let [step, wanted] = [call, Infinity]; step && wanted > 0; step = step.base) {
    unedited &&= Boolean(step.event.original?.messages);
    const part = unedited ? step.event.original : step.event;
    const from = part.messages_from ?? 0;
    if (from < wanted) pieces.push(listOf(part.messages).slice(0, wanted - from));
    wanted = Math.min(wanted, from);
    for (const [key, message] of Object.entries(part.messages_replaced ?? {}))
      if (Number(key) < wanted && !replaced.has(key)) replaced.set(key, message);
  }
  return pieces
    .reverse()
    .flat()
    .map((message, at) => replaced.get(String(at)) ?? message);
}

export const wholePrompt = (call) => rebuilt(call, false);

/** What the program gave, where a hook changed it. */
export function wholeOriginal(call) {
  const { original } = call.event;
  return { ...original, messages: original.messages && rebuilt(call, true) };
}

/** How many of a prompt's first messages the model has been sent before, or wrote itself. */
export function repeated(call, messages) {
  const throughLastReply = messages.findLastIndex((message) => message?.role === "assistant") + 1;
  return Math.min(
    Math.max(call.event.messages_from ?? 0, throughLastReply),
    Math.max(messages.length - 1, 0),
  );
}

/** The messages that the base's prompt had otherwise, such as a system prompt with the time in it. */
export function changedSince(base, messages) {
  const before = base ? wholePrompt(base) : [];
  const differs = (message, at) => message !== before[at] && flat(message) !== flat(before[at]);
  const both = messages.slice(0, before.length);
  const changed = both.filter(differs);
  return changed.length < both.length ? changed : []; // Else the base is another history's.
}
