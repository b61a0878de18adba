// The admin API. The token lives in this tab's session storage, and never in a cookie.

const KEY = "hotplate-token";
const TIMEOUT = 10_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value.trim()),
  forget: () => sessionStorage.removeItem(KEY),
};

/** The server answered, but not with what was asked for. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const address = (target) => new URL(`api/v1/${target}`, location.href);

export function send(url, { headers = new Headers(), ...options } = {}) {
  // A header holds bytes, so a token that is not ASCII goes as its UTF-8.
  headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.get()))}`);
  // A function's reply must not set a cookie here, nor redirect the token to another route.
  return fetch(url, { ...options, headers, credentials: "omit", redirect: "manual", cache: "no-store" });
}

export async function get(resource, query = {}) {
  const url = address(resource);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await send(url, { signal: AbortSignal.timeout(TIMEOUT) });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The server answered ${response.status}`);
}
