// Signs in, keeps the page up to date, and listens to the keyboard.

import { Refusal, get, token } from "./api.js";
import { openCaller, watchCaller } from "./caller.js";
import { describeCall, showCalls, showLogs } from "./calls.js";
import { showCharts, watchCharts } from "./charts.js";
import { $, h, render } from "./dom.js";
import { PAGE, showFunctions, showMemory, showSandboxes, showSubject } from "./fleet.js";
import * as format from "./format.js";
import { choices, current, go, replace, takeToken } from "./view.js";

const EVERY = 2000;
const CALLS = 15;
const LOG_ENTRIES = 50;
const LOG_BYTES = 256 * 1024;
const THEMES = ["auto", "light", "dark"];

let timer = 0;
let turn = 0;
let paused = false;
let about = null;
let heardAt = null;
let openCall = "";
let listed = "";

async function refresh() {
  clearTimeout(timer);
  const own = ++turn;
  if (!token.get()) return signOut();
  const view = current();
  try {
    const answers = await read(view);
    if (own !== turn) return;
    show(view, answers);
    heardAt = Date.now() / 1000;
    report(paused ? "Paused" : "Live");
  } catch (error) {
    if (own !== turn) return;
    if (error.status === 401) return signOut("The server does not accept that token.");
    about = null; // it may come back as another version
    const since = heardAt ? ` This is how things were at ${format.clock(heardAt)}.` : "";
    const cause = error instanceof Refusal ? `${error.message}.` : "The server cannot be reached.";
    report("Disconnected", `${cause}${since}${paused ? "" : " Trying again…"}`);
  }
  $("app").hidden = false;
  $("sign-in").hidden = true;
  if (!paused && !document.hidden) timer = setTimeout(refresh, EVERY);
  await showOpenCall(view.call);
}

function read({ function: name, window, search, sort, offset, show }) {
  const list =
    show === "logs"
      ? get("logs", { function: name, limit: LOG_ENTRIES, size: LOG_BYTES })
      : get("overview/calls", { function: name, window, show, limit: CALLS });
  return Promise.all([
    get("overview", { function: name, window, search, sort, offset, limit: PAGE }),
    // Only the list needs the store, so the rest goes on while that is away.
    list.catch((error) => (error.status === 503 ? error : Promise.reject(error))),
    about ?? get("status"),
  ]);
}

function show(view, [overview, calls, status]) {
  about = status;
  render($("about"), [status.version, status.url].filter(Boolean).join(" · "));
  render($("windows"), choices("window", { "5m": "5 min", "1h": "1 hour" }));
  render($("shows"), choices("show", { recent: "Recent", errors: "Errors", slowest: "Slowest", logs: "Logs" }));
  if (document.activeElement !== $("search")) $("search").value = view.search;
  for (const part of [showSubject, showCharts, showFunctions, showMemory, showSandboxes]) part(overview, view);
  // Rows must not move from under the pointer or the keyboard, nor from behind their own dialog.
  const isRead = $("calls").querySelector("tbody:hover, .logs:hover, :focus-visible") || $("call").open;
  const wanted = JSON.stringify([view.function, view.show, view.window]);
  const isHeld = Boolean(isRead) && listed === wanted;
  $("held").hidden = !isHeld;
  if (isHeld) return;
  listed = wanted;
  if (calls instanceof Refusal) render($("calls"), h("p.notice", calls.message));
  else (view.show === "logs" ? showLogs : showCalls)(calls, view);
}

async function showOpenCall(id) {
  if (id === openCall) return;
  openCall = id;
  if (!id) return $("call").close();
  const content = await describeCall(id);
  if (id !== openCall) return;
  render($("call-body"), content);
  $("call").showModal();
}

function report(state, trouble = "") {
  $("app").dataset.state = state;
  render($("connection"), state);
  render($("trouble"), trouble);
  $("trouble").hidden = !trouble;
}

function signOut(problem = "") {
  clearTimeout(timer);
  turn++;
  token.forget();
  about = heardAt = null;
  for (const id of ["call", "caller"]) $(id).close();
  $("app").hidden = true;
  $("sign-in").hidden = false;
  render($("sign-in-problem"), problem);
  $("token").focus();
}

function togglePause() {
  paused = !paused;
  render($("pause"), paused ? "Resume" : "Pause");
  refresh();
}

function useTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("hotplate-theme", theme);
  render($("theme"), `Theme: ${theme}`);
}

function onKey(event) {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("app").hidden) return;
  if (key === "Escape" && target === $("search") && !target.value) return target.blur();
  if (document.querySelector("dialog[open]") || target.matches("input")) return;
  const row = target.closest("tbody tr");
  const action = {
    "/": () => $("search").focus(),
    c: () => openCaller(current().function),
    p: togglePause,
    Escape: () => go({ function: "" }),
    ArrowDown: row && (() => row.nextElementSibling?.querySelector("a")?.focus()),
    ArrowUp: row && (() => row.previousElementSibling?.querySelector("a")?.focus()),
  }[key];
  if (!action) return;
  event.preventDefault();
  action();
}

function onAddress() {
  takeToken();
  refresh();
}

const on = (id, type, listener) => $(id).addEventListener(type, listener);

on("sign-in", "submit", (event) => {
  event.preventDefault();
  token.set($("token").value);
  $("token").value = "";
  refresh();
});
on("sign-out", "click", () => {
  token.forget();
  location.reload(); // which also drops all that the page has shown
});
on("pause", "click", togglePause);
on("theme", "click", () => useTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]));
on("open-caller", "click", () => openCaller(current().function));
on("search", "input", () => replace({ search: $("search").value, offset: 0 }));
on("search", "keydown", (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  $("functions").querySelector("tbody a")?.focus();
});
on("call", "close", () => {
  openCall = "";
  if (token.get()) replace({ call: "" });
});
on("call", "click", ({ target }) => target === $("call") && target.close());
for (const id of ["functions", "calls"]) {
  on(id, "click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tbody tr")?.querySelector("a")?.click();
  });
}
addEventListener("keydown", onKey);
addEventListener("hashchange", onAddress);
document.addEventListener("visibilitychange", () => !document.hidden && !paused && token.get() && refresh());

useTheme(THEMES.find((theme) => theme === localStorage.getItem("hotplate-theme")) ?? THEMES[0]);
watchCharts();
watchCaller();
onAddress();
