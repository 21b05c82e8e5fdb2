// Numbers as `relay status` writes them.

const NOTHING = "–";
const SIZES = [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["KB", 1e3], ["B", 1]];
const DURATIONS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3]];
const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const count = (value) => wholeNumbers.format(value);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rounded = (value) => (Math.abs(value) >= 100 ? count(value) : `${+(+value.toFixed(3)).toPrecision(3)}`);

function scaled(value, units) {
  if (value == null) return NOTHING;
  const [unit, step] = units.find(([, step]) => Math.abs(value) >= step * 0.9995) ?? units.at(-1);
  return `${rounded(value / step)} ${unit}`;
}

export const size = (bytes) => scaled(bytes == null ? null : Math.round(bytes), SIZES);
export const rate = (bytes) => (bytes ? `${size(bytes)}/s` : NOTHING);
export const duration = (seconds) => scaled(seconds, DURATIONS);

export function ago(moment, now) {
  if (moment == null) return NOTHING;
  return now - moment < 1 ? "now" : `${duration(Math.round(now - moment))} ago`;
}

const iso = (moment) => new Date(moment * 1000).toISOString();
export const clock = (moment) => iso(moment).slice(11, 19);
export const date = (moment) => iso(moment).slice(0, 10);

/** With whatever could hide or reorder text written as an escape. */
export const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, (each) => `\\u${each.codePointAt(0).toString(16).padStart(4, "0")}`);
