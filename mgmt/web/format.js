// The node's values, as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const number = (value) => (value >= 100 ? whole : threeDigits).format(value);

export function size(bytes) {
  const power = Math.max(0, Math.floor(Math.log2(bytes) / 10));
  return `${number(bytes / 1024 ** power)} ${UNITS[power]}`;
}

export const counted = (count, noun) => `${whole.format(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// A keyword such as "idle_or_copied".
export const words = (keyword) => capitalized(keyword.replaceAll("_", " "));

// YYMMDDHHMMSS, in the node's own time zone.
export const time = (stamp) => stamp.replace(/^(..)(..)(..)(..)(..)(..)$/, "20$1-$2-$3 $4:$5:$6");

export const clock = (date) => date.toLocaleTimeString("en-GB");

export function few(names, most = 3) {
  const shown = names.slice(0, most).join(", ");
  return names.length > most ? `${shown} and ${whole.format(names.length - most)} more` : shown;
}

export function limits(throttle) {
  if (!throttle) return "";
  const { IOPs_limit: iops, bandwidth_limit_MB: mbps } = throttle;
  return [Number(iops) && `${number(iops)} IOPS`, Number(mbps) && `${number(mbps)} MiB/s`].filter(Boolean).join(", ");
}

// [command, options, object], as it would be typed in a shell.
export function commandLine([command, options = {}, object]) {
  const quoted = (word) => (/^[\w.:,%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const given = Object.entries(options).filter(([, value]) => value !== "" && value !== false);
  const parts = given.flatMap(([name, value]) => (value === true ? [`-${name}`] : [`-${name}`, String(value)]));
  return ["svcctl", command, ...parts, ...(object === undefined ? [] : [object])].map(quoted).join(" ");
}
