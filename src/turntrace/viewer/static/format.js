// Numbers and times for people. What is unknown shows as a dash, never as 0.

const UNKNOWN = "–";
const formatter = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = formatter({});
const short = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const cents = formatter({ style: "currency", currency: "USD" });
const fractions = formatter({ maximumSignificantDigits: 3 });
const dater = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => (seconds == null || !(Math.abs(seconds) < 8e12) ? "" : format(seconds * 1000));
};

export const count = (value) => (value == null ? UNKNOWN : whole(value));
export const compact = (value) => (value == null ? UNKNOWN : short(value));
export const plural = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, total) => (total ? `${Math.round((100 * part) / total)}%` : UNKNOWN);

export function cost(usd) {
  if (usd == null) return UNKNOWN;
  return usd >= 0.1 ? cents(usd) : `$${fractions(usd)}`;
}

export function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  if (seconds < 0.9995)
    return `${seconds < 0.01 ? +(seconds * 1000).toFixed(1) : Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${fractions(seconds)} s`;
  const [minutes, rest] = [Math.floor(Math.round(seconds) / 60), Math.round(seconds) % 60];
  return minutes < 60 ? `${minutes} min ${rest} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function tokens({ input_tokens: input, output_tokens: output } = {}) {
  if (output == null) return input == null ? "" : `${compact(input)} in`;
  return `${compact(input)} → ${compact(output)}`;
}

export const clock = dater({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
export const exactClock = dater({ timeStyle: "medium", hourCycle: "h23" });
export const day = dater({ month: "short", day: "numeric" });
export const date = dater({ dateStyle: "medium" });
export const moment = dater({ dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const when = (seconds) =>
  date(seconds) === date(Date.now() / 1000) ? clock(seconds) : `${day(seconds)} ${clock(seconds)}`;

/** Of a run that was only inferred, just an upper bound is known. */
export const stepTime = (step) => `${step.event.inferred ? "≤ " : ""}${duration(step.duration)}`;
