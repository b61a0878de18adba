// As much of Express's request and response as Fission's functions commonly use.
"use strict";

const querystring = require("node:querystring");
const { PassThrough, Readable } = require("node:stream");

const TYPES = {
  html: "text/html; charset=utf-8",
  json: "application/json; charset=utf-8",
  text: "text/plain; charset=utf-8",
  bin: "application/octet-stream",
};

class BadBody extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function bodyLimit() {
  const [, number, unit] = /^([\d.]+)\s*([kmg]?)/.exec((process.env.BODY_PARSER_LIMIT ?? "").toLowerCase()) ?? ["", 1, "m"];
  return number * 1024 ** ["", "k", "m", "g"].indexOf(unit);
}

function parseBody(call, type) {
  const parse = {
    "application/json": () => call.json(),
    "application/x-www-form-urlencoded": () => ({ ...querystring.parse(call.text) }),
    "application/octet-stream": () => call.body,
  }[type] ?? (type.startsWith("text/") ? () => call.text : undefined);
  if (!parse || !call.body.length) return undefined;
  if (call.body.length > bodyLimit()) throw new BadBody(413, "request entity too large");
  try {
    return parse();
  } catch (error) {
    throw new BadBody(400, error.message);
  }
}

function requestOf(call) {
  const headers = {};
  for (const [name] of call.headers) headers[name] = call.headers.getAll(name).join(name === "cookie" ? "; " : ", ");
  const type = (headers["content-type"] ?? "").split(";")[0].trim().toLowerCase();
  const url = call.queryString ? `${call.rawPath}?${call.queryString}` : call.rawPath;
  const body = parseBody(call, type);
  const get = (name) => headers[name.toLowerCase()];
  const request = new Readable({
    read() {
      if (body === undefined && call.body.length) this.push(call.body);
      this.push(null);
    },
  });
  return Object.assign(request, {
    method: call.method,
    url,
    originalUrl: url,
    path: call.rawPath,
    query: querystring.parse(call.queryString),
    params: {},
    headers,
    body,
    protocol: "http",
    hostname: headers.host?.replace(/:\d+$/, ""),
    ip: headers["x-forwarded-for"]?.split(", ").pop(),
    get,
    header: get,
    is: (wanted) => (type === wanted || type.endsWith(`/${wanted}`)) && wanted,
  });
}

/** `deliver` is given what the agent takes for a `Response`, as soon as the head is known. */
class Reply extends PassThrough {
  statusCode = 200;
  headersSent = false;
  #headers = new Map();
  #deliver;

  constructor(deliver) {
    super();
    this.#deliver = deliver;
    this.on("error", () => {});
  }

  status(code) {
    this.statusCode = code;
    return this;
  }

  setHeader(name, value) {
    this.#headers.set(name.toLowerCase(), value);
    return this;
  }

  getHeader(name) {
    return this.#headers.get(name.toLowerCase());
  }

  set(name, value) {
    for (const pair of typeof name === "string" ? [[name, value]] : Object.entries(name)) this.setHeader(...pair);
    return this;
  }

  header(name, value) {
    return this.set(name, value);
  }

  type(name) {
    return this.setHeader("content-type", TYPES[name] ?? name);
  }

  writeHead(status, ...rest) {
    return this.status(status).set(rest.find((each) => typeof each === "object") ?? {});
  }

  flushHeaders() {
    this.#begin(this);
  }

  write(...chunk) {
    this.flushHeaders();
    return super.write(...chunk);
  }

  end(...chunk) {
    this.flushHeaders();
    return super.end(...chunk);
  }

  send(body) {
    if (body instanceof Readable) return body.on("error", (error) => this.destroy(error)).pipe(this);
    if (body === undefined || body === null) return this.#begin(null);
    if (typeof body === "string") return this.#whole("html", Buffer.from(body));
    return ArrayBuffer.isView(body) ? this.#whole("bin", body) : this.json(body);
  }

  json(value) {
    return this.#whole("json", Buffer.from(JSON.stringify(value) ?? ""));
  }

  sendStatus(code) {
    return this.status(code).type("text").send(require("node:http").STATUS_CODES[code] ?? `${code}`);
  }

  redirect(...words) {
    return this.status(words.length > 1 ? words[0] : 302).set("location", words.at(-1)).send();
  }

  #whole(type, bytes) {
    if (!this.#headers.has("content-type")) this.type(type);
    return this.#begin(bytes);
  }

  #begin(body) {
    if (!this.headersSent) {
      this.headersSent = true;
      const headers = [...this.#headers].flatMap(([name, value]) => [value].flat().map((each) => [name, `${each}`]));
      this.#deliver({ [Symbol.toStringTag]: "Response", type: "default", status: Number(this.statusCode), headers, body });
    }
    return this;
  }
}

module.exports = { BadBody, Reply, requestOf };
