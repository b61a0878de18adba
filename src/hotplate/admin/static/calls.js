// Lists of calls, logs, and one call in full.

import { get } from "./api.js";
import { $, empty, h, render, table } from "./dom.js";
import * as format from "./format.js";
import { link } from "./view.js";

const STAGES = [
  ["queue", "queued", "Queue"],
  ["start", "starting", "Start"],
  ["run", "running", "Run"],
];
const NONE = {
  recent: "No calls yet.",
  errors: "No errors are on record.",
  slowest: "No calls have ended in this period.",
};
const MOST_LOG_ENTRIES = 2000;

const total = (call) => call.queued + call.starting + call.running;
const isError = (call) => call.outcome !== "ok" || call.status >= 500;
const badge = (call) => h(`span.badge.${isError(call) ? "error" : "ok"}`, call.outcome === "ok" ? call.status || "ok" : call.outcome);

export function showCalls(calls, view) {
  const longest = Math.max(...calls.map(total));
  const legend = STAGES.map(([colour, , title]) => h(`span.key.${colour}`, title));
  const why = (call) => (call.cause ? h("span.bad", { title: call.cause }, call.cause) : h("span.quiet", hint(call)));
  const columns = [
    ["Time", "time", (call) => link({ call: call.id }, format.clock(call.time))],
    ["Function", "function", (call) => h("span", { title: call.function }, call.function)],
    ["Result", "result", badge],
    ["Took", "number.took", (call) => format.duration(total(call))],
    [legend, "stages", (call) => bar(call, longest)],
    ["Why", "why.medium", why],
  ];
  render($("calls"), calls.length ? table(columns, calls) : empty(NONE[view.show]));
}

export function showLogs({ logs }) {
  const source = (entry) => (entry.call ? link({ call: entry.call }, entry.function) : entry.function || entry.sandbox);
  render($("calls"), logs.length ? logLines(logs.toReversed(), source) : empty("Nothing has been logged."));
}

/** Resolves to what `render` takes. */
export async function describeCall(id) {
  try {
    const call = await get(`calls/${encodeURIComponent(id)}`);
    return [h("p.verdict", badge(call), h("strong", call.function)), details(call)];
  } catch (error) {
    return h("p.notice", error.message);
  }
}

export function details(call) {
  const facts = {
    Arrived: format.clock(call.time),
    Call: call.id,
    Trace: call.trace,
    Sandbox: call.sandbox && `${call.sandbox} (${call.start})`,
    Revision: call.revision,
  };
  const logs = call.logs.slice(-MOST_LOG_ENTRIES);
  return [
    call.cause && h("p.notice", h("strong", `The ${call.fault}'s fault. `), call.cause),
    h("h3", `Took ${format.duration(total(call))}`),
    waterfall(call),
    h("p.quiet", explanation(call)),
    call.detail && [h("h3", "Detail"), h("pre", { tabindex: 0 }, call.detail)],
    h("h3", logs.length < call.logs.length ? `Logs: the last ${format.count(logs.length)} entries` : "Logs"),
    logs.length ? logLines(logs, (entry) => entry.stream) : h("p.quiet", "It wrote nothing."),
    h("dl", Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd.code", value)])),
  ];
}

function bar(call, longest) {
  const label = STAGES.map(([name, field]) => `${name} ${format.duration(call[field])}`).join(", ");
  const parts = STAGES.filter(([, field]) => call[field] > 0).map(([colour, field]) =>
    h(`span.${colour}`, { style: `flex-grow: ${(1000 * call[field]) / total(call)}` }),
  );
  // By the square root, so that one slow call does not flatten all the others.
  const width = 100 * Math.sqrt(total(call) / longest || 0);
  return h("div.bar.fitted", { role: "img", "aria-label": label, title: label, style: `width: ${width}%` }, parts);
}

function waterfall(call) {
  const percent = (seconds) => (100 * seconds) / (total(call) || 1);
  let before = 0;
  const rows = STAGES.map(([colour, field, title]) => {
    const style = `margin-left: ${percent(before)}%; width: ${percent(call[field])}%`;
    before += call[field];
    return [h("span", title), h("div.bar", call[field] > 0 && h(`span.${colour}`, { style })), h("span.number", format.duration(call[field]))];
  });
  return h("div.waterfall", rows);
}

function longestStage(call) {
  return STAGES.reduce((a, b) => (call[b[1]] > call[a[1]] ? b : a))[0];
}

function hint(call) {
  if (call.queued > Math.max(total(call) / 4, call.starting, 0.001)) return "waited for a free slot";
  return { cold: "cold start", pool: "loaded into a spare sandbox" }[call.start] ?? "";
}

function explanation(call) {
  if (!call.sandbox) return call.running ? "This is a build or a pull, and not a call." : "It never got a sandbox.";
  return {
    queue: "Most of that was waiting for a free slot: its sandboxes were busy, or memory was short.",
    start:
      call.start === "cold"
        ? "Most of that was a cold start: no spare was ready, so a sandbox had to start and load the code."
        : "Most of that was loading the code into a spare sandbox.",
    run: "Most of that was the function running.",
  }[longestStage(call)];
}

function logLines(entries, sourceOf) {
  const line = (entry) =>
    h("div", h("time", format.clock(entry.time)), h("span", sourceOf(entry)), h(`samp.${entry.stream === "stderr" ? "bad" : ""}`, entry.text));
  return h("div.logs", { tabindex: 0 }, entries.map(line));
}
