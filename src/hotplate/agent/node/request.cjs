// The `request` that a handler is given: the same fields as in Python.
"use strict";

const { isUtf8 } = require("node:buffer");
const { unescape } = require("node:querystring");

/** A body that is not JSON. Left uncaught, this is the caller's fault and not the function's. */
class InvalidJSON extends SyntaxError {}

/** `get` gives a key's first value, as does reading it as a property, and `getAll` gives all. */
function multiMap(pairs, fold = (key) => key) {
  const values = new Map();
  for (const [key, value] of pairs) values.set(fold(key), [...(values.get(fold(key)) ?? []), value]);
  const get = (key, fallback) => values.get(fold(key))?.[0] ?? fallback;
  const getAll = (key) => [...(values.get(fold(key)) ?? [])];
  const entries = () => [...values].map(([key, all]) => [key, all[0]])[Symbol.iterator]();
  const methods = { get, getAll, entries, has: (key) => values.has(fold(key)), [Symbol.iterator]: entries };
  const firsts = Object.assign(Object.create(null), Object.fromEntries(entries()));
  return new Proxy(firsts, {
    get: (_, key) => (Object.hasOwn(methods, key) ? methods[key] : typeof key === "string" ? get(key) : undefined),
  });
}

/** A header whose value is read as UTF-8, if it is that. */
function asText([name, value]) {
  const bytes = /[\x80-\xff]/.test(value) && Buffer.from(value, "latin1");
  return [name, bytes && isUtf8(bytes) ? bytes.toString() : value];
}

class Request {
  #meta;
  #signal;
  #incoming;
  #query;
  #headers;

  constructor(meta, body, signal, incoming) {
    const lines = meta.toString().split("\n", 5);
    this.#meta = meta;
    this.#signal = signal;
    this.#incoming = incoming;
    [this.id, , this.method, this.rawPath, this.queryString] = lines;
    /** When the call times out, in seconds since the epoch. */
    this.deadline = lines[1] / 1000;
    this.path = unescape(this.rawPath);
    this.body = body;
  }

  get query() {
    return (this.#query ??= multiMap(new URLSearchParams(this.queryString)));
  }

  /** With a character for each byte, as in Node.js's own `rawHeaders`. */
  get rawHeaders() {
    const split = (line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 1)];
    return this.#meta.toString("latin1").split("\n").slice(5).map(split);
  }

  get headers() {
    return (this.#headers ??= multiMap(this.rawHeaders.map(asText), (key) => key.toLowerCase()));
  }

  get text() {
    const charset = /charset="?([\w-]+)/i.exec(this.headers.get("content-type", ""))?.[1];
    try {
      return charset ? new TextDecoder(charset.replace(/^latin-/i, "latin")).decode(this.body) : this.body.toString();
    } catch {
      return this.body.toString();
    }
  }

  /** An AbortSignal that is aborted when the caller leaves. */
  get signal() {
    return this.#signal();
  }

  /** The caller's bytes, after a reply with the status 101. */
  incoming() {
    return this.#incoming();
  }

  json() {
    try {
      return JSON.parse(this.body.toString().replace(/^\uFEFF/, ""));
    } catch (error) {
      throw new InvalidJSON(error.message);
    }
  }
}

module.exports = { InvalidJSON, Request };
