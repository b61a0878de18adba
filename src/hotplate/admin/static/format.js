// Numbers as people read them.

const NONE = "–";

const significant = (value, digits) => Number(value.toPrecision(digits)).toLocaleString("en", { maximumFractionDigits: 4 });

export const count = (value) => value.toLocaleString("en");

export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

export const rate = (value) => (value >= 100 ? count(Math.round(value)) : significant(value, 2));

export const share = (part, whole) => {
  if (!whole) return NONE;
  return part && part / whole < 0.001 ? "<0.1%" : `${Number(((100 * part) / whole).toFixed(1))}%`;
};

export function duration(seconds, digits = 3) {
  if (seconds === null) return NONE;
  if (seconds < 0.9995) return `${significant(Number((seconds * 1000).toFixed(2)), digits)} ms`;
  if (seconds < 120) return `${significant(seconds, digits)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** Two figures, which is all that a histogram's bucket knows. */
export const latency = (seconds) => duration(seconds, 2);

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function clock(time) {
  const date = new Date(time * 1000);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString()} `;
  return day + date.toTimeString().slice(0, 8);
}
