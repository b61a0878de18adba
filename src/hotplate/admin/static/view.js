// What is being looked at. It is kept in the address, so links and the back button work.

import { token } from "./api.js";
import { h } from "./dom.js";

const CHOICES = {
  window: ["5m", "1h"],
  sort: ["calls", "errors", "p95", "cold", "name"],
  show: ["recent", "errors", "slowest", "logs"],
};

export function current() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = Object.fromEntries(["function", "call", "search"].map((name) => [name, given.get(name) ?? ""]));
  for (const [name, values] of Object.entries(CHOICES)) {
    view[name] = values.find((value) => value === given.get(name)) ?? values[0];
  }
  view.offset = Number(given.get("offset")?.match(/^\d{1,6}$/)?.[0] ?? 0);
  return view;
}

export function href(changes) {
  const entries = Object.entries({ ...current(), ...changes });
  return `#${new URLSearchParams(entries.filter(([name, value]) => value && value !== CHOICES[name]?.[0]))}`;
}

export const go = (changes) => location.assign(href(changes));

export const replace = (changes) => location.replace(href(changes));

export const link = (changes, ...words) => h("a", { href: href(changes), "data-key": JSON.stringify(changes) }, ...words);

export function choices(name, labels) {
  return Object.entries(labels).map(([value, label]) =>
    h("a", { href: href({ [name]: value }), "aria-current": current()[name] === value }, label),
  );
}

/** Moves a token out of the address, so that it is not bookmarked or passed on with a link. */
export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) return;
  token.set(given);
  history.replaceState(null, "", location.pathname + href({}).replace(/^#$/, ""));
}
