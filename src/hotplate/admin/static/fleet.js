// Functions, memory, pools and sandboxes.

import { trend } from "./charts.js";
import { $, empty, h, render, table } from "./dom.js";
import * as format from "./format.js";
import { link } from "./view.js";

export const PAGE = 10;

const USES = { busy: "Busy", idle: "Warm and idle", pool: "Spare, in a pool", changing: "Starting or stopping" };

export function showSubject({ function: found }, view) {
  document.title = view.function ? `${view.function} · hotplate` : "hotplate";
  const facts = found
    ? `${found.entry} · ${found.environment} · revision ${found.revision.slice(0, 12)}`
    : "There is no function of this name now";
  render(
    $("subject"),
    view.function
      ? [h("h1", link({ function: "" }, "All functions"), h("span.quiet", " / "), view.function), h("p.quiet", facts)]
      : h("h1", "All functions"),
  );
  render($("calls-title"), "Calls", view.function && ` to ${view.function}`);
  render($("sandboxes-title"), "Sandboxes", view.function && ` of ${view.function}`);
  render($("problem"), found?.problem && h("p.notice", h("strong", "It has a problem: "), found.problem));
}

let order = [];

export function showFunctions({ functions: { rows, found, defined } }, view) {
  // Rows must not change places just as one is about to be clicked.
  if ($("functions").querySelector("tbody:hover") && rows.every((row) => order.includes(row.name))) {
    rows.sort((a, b) => order.indexOf(a.name) - order.indexOf(b.name));
  }
  order = rows.map((row) => row.name);
  const sortable = (title, sort, classes, cell) => {
    const order = view.sort === sort && (sort === "name" ? "ascending" : "descending");
    return [link({ sort, offset: 0 }, title), classes, cell, order];
  };
  const name = (row) => [link({ function: row.name }, h("span", { title: row.name }, row.name)), row.problem && h("small.bad", { title: row.problem }, row.problem)];
  const load = (row) => [row.running, row.waiting > 0 && h("span.waiting", ` +${format.count(row.waiting)} queued`)];
  const columns = [
    sortable("Name", "name", "name", name),
    ["Trend", "wide", (row) => trend(row.trend)],
    ["Calls/s", "number", (row) => format.rate(row.rate)],
    sortable("Calls", "calls", "number.medium", (row) => format.count(row.calls)),
    sortable("Errors", "errors", "number", (row) => h(row.errors ? "span.bad" : "span", format.share(row.errors, row.calls))),
    ["Median", "number.wide", (row) => format.latency(row.p50)],
    sortable("p95", "p95", "number", (row) => format.latency(row.p95)),
    sortable("Cold", "cold", "number.medium", (row) => format.share(row.cold + row.pool, row.calls)),
    ["Running", "number.medium.load", load],
    ["Sandboxes", "number.wide", (row) => row.sandboxes],
  ];
  const none = defined ? "No function matches." : "There are no functions yet.";
  render(
    $("functions"),
    rows.length ? table(columns, rows, (row) => ({ "aria-current": row.name === view.function })) : empty(none),
    (found > PAGE || view.offset > 0) && pages(view.offset, rows.length, found),
  );
  render($("names"), rows.map((row) => h("option", { value: row.name })));
}

function pages(offset, shown, found) {
  return h(
    "nav.more",
    { "aria-label": "Pages of functions" },
    h("span", shown > 0 && `${format.count(offset + 1)}–${format.count(offset + shown)} of ${format.count(found)}`),
    offset > 0 && h("span", turn("Previous", Math.max(Math.min(offset, found) - PAGE, 0))),
    offset + shown < found && h("span", turn("Next", offset + PAGE)),
  );
}

function turn(label, offset) {
  const element = link({ offset }, label);
  element.dataset.key = label;
  return element;
}

export function showMemory({ memory: { used, budget }, sandboxes: { uses }, pools }) {
  // Every use has its line at all times, so that the page below does not jump.
  const parts = Object.keys(USES).map((use) => ({ use, count: 0, memory: 0, ...uses[use] }));
  const whole = Math.max(budget ?? 0, used, 1);
  const line = (left, ...right) => h("li", left, right.map((each) => h("span.number", each)));
  const networkNote = (network) => (network === "none" ? " no network" : ` network: ${network}`);
  const pool = ({ environment, network, ready, size, problem }) => [
    line(h("span", environment, network !== "outbound" && h("span.quiet", networkNote(network))), `${ready} of ${size} ready`),
    problem && h("li.bad", problem),
  ];
  render(
    $("memory"),
    h("div.reading", h("strong", format.size(used)), h("span.quiet", budget ? `of a budget of ${format.size(budget)}` : "with no budget")),
    h(
      "div.bar.large",
      { role: "img", "aria-label": `${format.share(used, whole)} in use` },
      parts.map(({ use, memory }) => memory > 0 && h(`span.${use}`, { style: `width: ${(100 * memory) / whole}%` })),
    ),
    h("ul.lines", parts.map((part) => line(h(`span.key.${part.use}`, USES[part.use]), format.count(part.count), format.size(part.memory)))),
    h("h3", "Pools"),
    pools.length ? h("ul.lines", pools.map(pool)) : h("p.quiet", "There are none."),
  );
}

export function showSandboxes({ sandboxes: { rows, found } }) {
  const columns = [
    ["Sandbox", "code", (row) => row.id],
    ["Function", "", (row) => (row.function ? link({ function: row.function }, row.function) : h("span.quiet", "none yet"))],
    ["State", "", (row) => h(`span.key.${row.running ? "busy" : row.state}`, row.state)],
    ["Environment", "wide", (row) => row.environment],
    ["Running", "number.medium", (row) => row.running],
    ["Calls", "number", (row) => format.count(row.calls)],
    ["Limit", "number.medium", (row) => format.size(row.memory)],
    ["Age", "number.medium", (row) => format.duration(Math.ceil(row.age))],
    ["Idle", "number.wide", (row) => format.duration(row.idle >= 1 ? Math.round(row.idle) : null)],
    ["Where", "code.wide", (row) => row.location],
  ];
  render(
    $("sandboxes"),
    rows.length ? table(columns, rows) : empty("There are none. The next call starts one."),
    found > rows.length && h("p.more", `The busiest ${rows.length} of ${format.count(found)}`),
  );
}
