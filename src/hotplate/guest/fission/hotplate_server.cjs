// Serves a function through Express and ws, as Fission's Node.js image does. The agent preloads this.
"use strict";

const http = require("node:http");
const { Duplex, Readable, pipeline } = require("node:stream");

const express = installed("express");

const LARGEST_HEAD = 1024 * 1024;
const LARGEST_BUFFERED = 1024 * 1024;
const WITH_A_BODY = ["POST", "PUT", "PATCH"];
const CONNECTION_HEADERS = ["connection", "content-length", "expect", "transfer-encoding", "upgrade"];
const OF_EXPRESS_REQUEST = "body query params path originalUrl baseUrl host hostname ip protocol get header is".split(" ");
const OF_EXPRESS_RESPONSE = "status send json set header type redirect cookie locals".split(" ");

// Node.js holds the bytes of a message's head as Latin-1, and the agent holds them as UTF-8.
const toLatin1 = (text) => Buffer.from(text).toString("latin1");

function installed(name) {
  try {
    return require(name);
  } catch (error) {
    if (error.code !== "MODULE_NOT_FOUND") throw error;
    return undefined;
  }
}

function expressApp(userFunction) {
  const limit = process.env.BODY_PARSER_LIMIT || "1mb";
  const parsers = [
    express.urlencoded({ limit, extended: false }),
    express.json({ limit }),
    express.raw({ limit }),
    express.text({ limit, type: "text/*" }),
  ];
  const begin = (response, status, headers) => response.set(headers).status(status);
  return express().use(parsers, caller(userFunction, begin, (response, body) => response.send(body)));
}

/** Without Express, a function has Node's own request and response, and Express's members throw. */
function plainApp(userFunction) {
  const begin = (response, status, headers) => {
    response.statusCode = status;
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
  };
  const call = caller(userFunction, begin, sendPlainly);
  return (request, response) => call(lacking(request, OF_EXPRESS_REQUEST), lacking(response, OF_EXPRESS_RESPONSE));
}

function sendPlainly(response, body) {
  if (body === undefined || body === null) return response.end();
  const isBytes = ArrayBuffer.isView(body);
  const isText = typeof body === "string";
  const type = isBytes ? "application/octet-stream" : `${isText ? "text/html" : "application/json"}; charset=utf-8`;
  if (!response.hasHeader("Content-Type")) response.setHeader("Content-Type", type);
  response.end(isBytes || isText ? body : JSON.stringify(body));
}

function lacking(object, names) {
  for (const name of names) {
    const get = () => {
      throw new Error(`${name} needs Express, which could not be installed; see the server's log`);
    };
    Object.defineProperty(object, name, { get, configurable: true });
  }
  return object;
}

function caller(userFunction, begin, send) {
  return (request, response) => {
    const reply = (status, body, headers) => {
      if (!status) return;
      begin(response, status, headers ?? {});
      if (body instanceof Readable) pipeline(body, response, (error) => error && console.error(error));
      else send(response, body);
    };
    const fail = (error) => {
      console.error(error);
      if (!response.headersSent) reply(500, "Internal server error");
    };
    const settle = (result) => {
      if (result || !response.headersSent) reply(result.status, result.body, result.headers);
    };
    const context = { request, response };
    if (userFunction.length > 1) (async () => userFunction(context, reply))().catch(fail);
    else if (express) Promise.resolve(userFunction(context)).then(settle).catch(fail);
    else (async () => userFunction(context))().then(settle).catch(fail);
  };
}

function httpServer(userFunction) {
  let webSockets;
  return http.createServer((express ? expressApp : plainApp)(userFunction)).on("upgrade", (request, socket, head) => {
    const ws = installed("ws");
    if (!ws) return socket.end("HTTP/1.1 501 \r\n\r\nWebSockets need the package ws, which could not be installed");
    webSockets ??= new ws.WebSocketServer({ noServer: true });
    webSockets.handleUpgrade(request, socket, head, (webSocket) => {
      try {
        userFunction(webSocket, webSockets.clients);
      } catch (error) {
        console.error(error);
        webSocket.close();
      }
    });
  });
}

/**
 * One end of a connection in memory. A port would be open to all on the machine, and a sandbox
 * without namespaces may not make Unix sockets.
 */
class Socket extends Duplex {
  remoteAddress = "127.0.0.1";
  remoteFamily = "IPv4";
  remotePort = 0;
  localAddress = "127.0.0.1";
  localFamily = "IPv4";
  localPort = 8888;
  #peer;
  #onRead;

  static pair() {
    const [one, other] = [new Socket(), new Socket()];
    [one.#peer, other.#peer] = [other, one];
    return [one, other];
  }

  _read() {
    const done = this.#onRead;
    this.#onRead = undefined;
    done?.();
  }

  _write(chunk, _encoding, done) {
    if (!chunk.length || this.#peer.destroyed) return done();
    this.#peer.#onRead = done;
    this.#peer.push(chunk);
  }

  _final(done) {
    this.#peer.push(null);
    done();
  }

  _destroy(error, done) {
    this.#peer.push(null);
    this._read();
    done(error);
  }

  address = () => ({ address: this.localAddress, family: this.localFamily, port: this.localPort });
  destroySoon = () => void this.end(() => this.destroy());
  resetAndDestroy = () => this.destroy();
  ref = () => this;
  unref = () => this;
  setTimeout = () => this;
  setNoDelay = () => this;
  setKeepAlive = () => this;
}

function headersOf(call) {
  const headers = call.rawHeaders.filter(([name]) => !CONNECTION_HEADERS.includes(name.toLowerCase()));
  if (call.body.length || WITH_A_BODY.includes(call.method)) headers.push(["Content-Length", `${call.body.length}`]);
  const isUpgrade = call.method === "GET" && /^websocket$/i.test(call.headers.get("upgrade", ""));
  headers.push(["Connection", isUpgrade ? "Upgrade" : "keep-alive"]);
  if (isUpgrade) headers.push(["Upgrade", "websocket"]);
  return headers.flat();
}

/** What the agent takes for a `Response`. */
function responseOf({ statusCode, rawHeaders }, body) {
  const headers = rawHeaders.flatMap((name, n) => (n % 2 ? [] : [[name.toLowerCase(), rawHeaders[n + 1]]]));
  return { [Symbol.toStringTag]: "Response", type: "exact", status: statusCode, headers, body };
}

async function bodyOf(response) {
  if (!(response.headers["content-length"] <= LARGEST_BUFFERED)) return streamOf(response);
  const chunks = [];
  for await (const chunk of response) chunks.push(chunk);
  const body = Buffer.concat(chunks);
  return body.length ? body : null;
}

/** The first item is nothing, which sends the head at once. */
async function* streamOf(source) {
  yield null;
  yield* source;
}

function relay(server, call) {
  const [ours, theirs] = Socket.pair();
  server.emit("connection", theirs);
  return new Promise((resolve, reject) => {
    const path = toLatin1(call.queryString ? `${call.rawPath}?${call.queryString}` : call.rawPath);
    const options = { method: call.method, path, headers: headersOf(call), maxHeaderSize: LARGEST_HEAD };
    const request = http.request({ ...options, createConnection: () => ours });
    call.signal.addEventListener("abort", () => {
      resolve(null);
      ours.destroy();
    });
    request.on("error", reject);
    request.on("response", (response) => {
      response.on("close", () => ours.destroy());
      bodyOf(response).then((body) => resolve(responseOf(response, body)), reject);
    });
    request.on("upgrade", (response, socket, head) => {
      socket.unshift(head);
      socket.on("error", () => {});
      Readable.from(call.incoming()).pipe(socket);
      resolve(responseOf(response, streamOf(socket)));
    });
    request.end(call.body);
  });
}

/** Returns the agent's handler for a function. */
function serve(userFunction) {
  const server = httpServer(userFunction);
  return (call) => relay(server, call);
}

/** Express loads and compiles much at its first request, which no caller should wait for. */
function warmUp() {
  const rawHeaders = [["Host", "localhost"], ["Content-Type", "application/json"]];
  const call = { method: "POST", rawPath: "/", queryString: "a=b", body: Buffer.from("{}"), rawHeaders };
  call.signal = new AbortController().signal;
  return serve(({ request }) => ({ status: 200, body: express && request.query }))(call);
}

// The entry is delivered with the function's code, and cannot know this file's path.
globalThis[Symbol.for("hotplate.fission")] = serve;
warmUp();
