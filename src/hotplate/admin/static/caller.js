// The form that calls a function.

import { address, get, send } from "./api.js";
import { details } from "./calls.js";
import { $, h, render } from "./dom.js";
import * as format from "./format.js";

const MOST_SHOWN = 256 * 1024;
/** The admin port reads these itself, so a function's own go under another name. */
const ADMIN_HEADERS = ["authorization", "host", "origin"];

let running = null;

export function openCaller(name) {
  const { target } = $("request").elements;
  target.value = name || target.value || ($("names").firstChild?.value ?? "");
  $("caller").showModal();
  target.focus();
}

export function watchCaller() {
  const form = $("request");
  const { verb, body } = form.elements;
  verb.addEventListener("change", () => (body.disabled = verb.value === "GET"));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    call(Object.fromEntries(new FormData(form)));
  });
  $("cancel").addEventListener("click", () => running?.abort());
  $("caller").addEventListener("close", () => running?.abort());
}

async function call({ target, verb, path, headers, body }) {
  running?.abort();
  const own = (running = new AbortController());
  const show = (...parts) => running === own && render($("reply"), parts);
  let soFar = () => null;
  show(h("p.quiet", "Calling…"));
  $("cancel").hidden = false;
  try {
    const url = urlFor(target.trim(), path.trim());
    const response = await send(url, { method: verb, headers: parseHeaders(headers), body, signal: own.signal });
    if (response.type === "opaqueredirect") {
      return show(h("p.notice", "The function answered with a redirect, which is not followed. Its record is under Calls."));
    }
    const reply = await read(response, (text) => {
      soFar = () => describe(response, text);
      show(soFar());
    });
    const id = response.headers.get("Hotplate-Id");
    const record = id && (await get(`calls/${encodeURIComponent(id)}`).catch(() => null));
    show(describe(response, reply), record && details(record));
  } catch (error) {
    show(soFar(), h("p.notice", own.signal.aborted ? "The call was cancelled." : error.message));
  } finally {
    if (running === own) $("cancel").hidden = true;
  }
}

function urlFor(name, path) {
  const own = `invoke/${encodeURIComponent(name)}/`;
  const url = address(own + path.replace(/^\//, "").replaceAll("#", "%23"));
  // The browser resolves `..`, which would take the token to some other route.
  if (!url.href.startsWith(address("").href + own)) throw new Error("The path must stay within the function.");
  return url;
}

function parseHeaders(text) {
  const headers = new Headers();
  for (const line of text.split("\n").filter((each) => each.trim())) {
    const [, name, value] = line.match(/^\s*([\w!#$%&'*+.^`|~-]+)\s*:([\t -~]*)$/) ?? [];
    if (!name) throw new Error(`Write each header as Name: value, in ASCII. This is not: ${line}`);
    headers.append(ADMIN_HEADERS.includes(name.toLowerCase()) ? `Hotplate-${name}` : name, value);
  }
  return headers;
}

async function read(response, onProgress) {
  const decoder = new TextDecoder();
  const reader = response.body?.getReader();
  let [text, size] = ["", 0];
  while (reader) {
    const { done, value } = await reader.read();
    if (done) break;
    text += decoder.decode(value.subarray(0, MOST_SHOWN - size), { stream: true });
    if ((size += value.length) > MOST_SHOWN) {
      await reader.cancel();
      return `${text}\n… only the first ${format.size(MOST_SHOWN)} were read`;
    }
    onProgress(text);
  }
  return text + decoder.decode();
}

function describe(response, text) {
  const headers = [...response.headers].map(([name, value]) => `${name}: ${value}`).join("\n");
  return [
    h("p.verdict", h(`span.badge.${response.status >= 400 ? "error" : "ok"}`, response.status), h("strong", response.statusText)),
    text ? h("pre", { tabindex: 0, "aria-label": "The reply" }, text) : h("p.quiet", "The reply has no body."),
    h("details", h("summary", "Headers"), h("pre", { tabindex: 0 }, headers)),
  ];
}
