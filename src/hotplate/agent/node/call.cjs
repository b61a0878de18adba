// One call: runs the handler, and turns what it returns into frames.
"use strict";

const { isUtf8 } = require("node:buffer");
const { inspect } = require("node:util");
const { Kind, LARGEST_CHUNK, NOTHING } = require("./frames.cjs");
const { InvalidJSON, Request } = require("./request.cjs");

const JSON_TYPE = "application/json";
const READ_ONLY = "; a function's folder is read-only, so name this path in `writable`, or in `mounts` to keep it";
const LONGEST_TEXT = 70_000;
const nextTurn = () => new Promise(setImmediate);

/** An error that needs no stack: its message says it all. */
class Failure extends Error {}

function describe(error, reason) {
  const ours = (line) => /^\s+at /.test(line) && (line.includes(__dirname) || line.includes("node:"));
  let message = error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
  let detail = `${inspect(error).split("\n").filter((line) => !ours(line)).join("\n")}\n`;
  if (error?.code === "EROFS") message += READ_ONLY;
  if (error instanceof Failure) [message, detail] = [error.message, ""];
  if (error instanceof InvalidJSON) {
    [reason, message, detail] = ["bad_request", `the body is not valid JSON: ${error.message}`, ""];
  }
  if (error?.message === "Array buffer allocation failed") reason = "out_of_memory";
  // Going through a buffer replaces lone surrogates, which are not valid JSON to the server.
  const texts = [message, detail].map((text) => Buffer.from(text.slice(0, LONGEST_TEXT)).toString());
  return JSON.stringify([reason, ...texts]);
}

function encodeBody(value) {
  if (value === undefined || value === null) return [NOTHING, null];
  if (typeof value === "string") return [Buffer.from(value), "text/plain; charset=utf-8"];
  if (value instanceof ArrayBuffer) value = new Uint8Array(value);
  if (ArrayBuffer.isView(value)) {
    return [Buffer.from(value.buffer, value.byteOffset, value.byteLength), "application/octet-stream"];
  }
  const json = JSON.stringify(value);
  if (json === undefined) throw new TypeError(`the reply is a ${typeof value}, which is not a JSON value`);
  return [Buffer.from(json), JSON_TYPE];
}

function encodeHead(status, headers, type) {
  const typed = !type || headers.some(([name]) => name === "content-type");
  return JSON.stringify([status, typed ? headers : [...headers, ["Content-Type", type]]]);
}

/** A Response's header has a character for each byte, which the server takes as a surrogate escape. */
function headerValue(value, type, requestHead) {
  if (!/[\x80-\xff]/.test(value) || /[^\x00-\xff]/.test(value)) return value;
  // What a handler has written as text, like "é", goes as UTF-8, as it does from Python.
  const bytes = Buffer.from(value, "latin1");
  const isPassedOn = type !== "default" || isUtf8(bytes) || requestHead.includes(bytes);
  return isPassedOn ? value.replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(0xdc00 + byte.charCodeAt(0))) : value;
}

// By its tag, because the mere mention of `Response` has Node.js load all of fetch.
const isResponse = (value) => value?.[Symbol.toStringTag] === "Response";
const isStream = (value) => Boolean(value?.[Symbol.asyncIterator] || (value?.next && value[Symbol.iterator]));

class Call {
  #settings;
  #send;
  #credit;
  #logged = 0;
  #cancelled = false;
  #abort;
  #wake = () => {};
  #interrupt = () => {};
  #onInput = () => {};
  #addsType = true;
  #isStreaming = false;
  #onStream = () => {};

  constructor(settings, send) {
    [this.#settings, this.#send, this.#credit] = [settings, send, settings.window];
  }

  addCredit(bytes) {
    this.#credit += bytes;
    this.#wake();
  }

  addInput(data) {
    this.#onInput(data);
  }

  /** Output stops with the write that passes the limit, which the server reports. */
  mayLog(size) {
    this.#logged += size;
    return this.#logged - size <= (this.#settings.largest_log ?? Infinity);
  }

  cancel() {
    this.#cancelled = true;
    this.#abort?.abort();
    this.#wake();
    this.#interrupt();
  }

  async answer(handler, meta, body) {
    const signal = () => (this.#cancelled ? AbortSignal.abort() : (this.#abort ??= new AbortController()).signal);
    try {
      const result = await handler(new Request(meta, body, signal, () => this.#incoming()));
      if (isResponse(result)) await this.#respond(result, meta);
      else if (isStream(result)) await this.#stream(result, 200, []);
      else await this.#reply(result, result === undefined || result === null ? 204 : 200, []);
    } catch (error) {
      this.#send(Kind.FAILED, describe(error, "handler_error"));
    }
  }

  /** The server takes requests for input only while the reply is a stream. */
  async *#incoming() {
    if (!this.#isStreaming) await new Promise((resolve) => (this.#onStream = resolve));
    while (this.#isStreaming) {
      this.#send(Kind.WANT_INPUT);
      const data = await new Promise((resolve) => (this.#onInput = resolve));
      if (!data.length) return;
      yield data;
    }
  }

  async #reply(value, status, headers) {
    const [data, type] = encodeBody(value);
    const limit = this.#settings.largest_reply;
    if (data.length > limit) {
      throw new Failure(`the reply of ${data.length} bytes is over the limit of ${limit}; yield it in pieces to stream it`);
    }
    const head = encodeHead(status, headers, this.#addsType && type);
    if (data.length <= this.#settings.window || !this.#settings.hold_large_replies) return this.#send(Kind.REPLY, head, data);
    // It waits here until the server has room for it. A copy, since the function may reuse its buffer.
    this.#credit = 0;
    this.#send(Kind.LARGE_REPLY, head, Buffer.from(String(data.length)));
    await this.#write(Buffer.from(data));
    this.#send(Kind.END);
  }

  async #respond({ status, headers, body, type }, requestHead) {
    // The type "exact" is for a reply that has come through an HTTP server, and is passed on as it is.
    this.#addsType = type !== "exact";
    // What fetch returns has been decompressed, and a copied length need not be this body's.
    const stale = { exact: [], default: ["content-length"] }[type] ?? ["content-length", "content-encoding"];
    const kept = [...headers]
      .filter(([name]) => !stale.includes(name))
      .map(([name, value]) => [name, headerValue(value, type, requestHead)]);
    // The Response of another library may hold bytes, or a stream of Node.js's own.
    if (!body || ArrayBuffer.isView(body)) return this.#reply(body, status, kept);
    if (!body.getReader) return this.#stream(body, status, kept);
    const reader = body.getReader();
    const chunks = { next: () => reader.read(), return: () => reader.cancel() };
    await this.#stream({ [Symbol.asyncIterator]: () => chunks }, status, kept);
  }

  async #stream(chunks, status, headers) {
    const iterator = (chunks[Symbol.asyncIterator] ?? chunks[Symbol.iterator]).call(chunks);
    let begun = false;
    try {
      for (let step; !(step = await this.#next(iterator)).done; begun = true) {
        let [data, type] = encodeBody(step.value);
        if (type === JSON_TYPE) [data, type] = [Buffer.concat([data, Buffer.from("\n")]), "application/x-ndjson"];
        if (!begun) {
          this.#send(Kind.STREAM, encodeHead(status, headers, this.#addsType && type));
          this.#isStreaming = true;
          this.#onStream();
        }
        await this.#write(data);
      }
    } finally {
      this.#isStreaming = false;
      chunks.destroy?.();
      // A generator closes only once what it awaits has come, which may be never.
      await Promise.race([Promise.resolve(iterator.return?.()).catch(() => {}), nextTurn()]);
    }
    if (begun) this.#send(Kind.END);
    else await this.#reply(null, status, headers);
  }

  #next(iterator) {
    return new Promise((resolve, reject) => {
      this.#interrupt = () => resolve({ done: true });
      if (this.#cancelled) this.#interrupt();
      else Promise.resolve(iterator.next()).then(resolve, reject);
    });
  }

  async #write(data) {
    for (let start = 0; start < (data.length || 1); start += LARGEST_CHUNK) {
      while (this.#credit <= 0 && !this.#cancelled) await new Promise((wake) => (this.#wake = wake));
      if (this.#cancelled) return;
      const piece = data.subarray(start, start + LARGEST_CHUNK);
      this.#credit -= piece.length;
      this.#send(Kind.CHUNK, "", piece);
    }
    // An iterator that never waits would shut out the other calls, and its own cancel.
    await nextTurn();
  }
}

module.exports = { Call, Failure, describe };
