// The agent for Node.js. It speaks docs/contributing/agent-protocol.md on the descriptor it is given.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { Kind, NO_CALL, LARGEST_CHUNK, encode, Decoder } = require("./frames.cjs");
const { batching } = require("./batching.cjs");
const { Call, Failure, describe } = require("./call.cjs");
const { writeFiles } = require("./files.cjs");

const ENDINGS = [Kind.REPLY, Kind.END, Kind.FAILED];
const DESCRIPTOR = Number(process.argv[2]);
const NEVER_SET = new Int32Array(new SharedArrayBuffer(4));
const currentCall = new AsyncLocalStorage();
const running = new Map();
const server = new net.Socket({ fd: DESCRIPTOR });
let settings, handler;

const send = batching((kind, ...rest) => {
  const frame = encode(kind, ...rest);
  if (kind === Kind.LOG) writeNow(frame);
  else server.write(frame);
});

/** Blocks, as a write to Node.js's own stdout does, since `process.exit` drops what is still queued. */
function writeNow(frame) {
  while (frame.length && !server.writableLength) {
    try {
      frame = frame.subarray(fs.writeSync(DESCRIPTOR, frame));
    } catch (error) {
      if (error.code !== "EAGAIN") break;
      Atomics.wait(NEVER_SET, 0, 0, 1);
    }
  }
  if (frame.length) server.write(frame);
}

function captureOutput(name) {
  process[name].write = (data, encoding, callback) => {
    const bytes = Buffer.from(data, typeof encoding === "string" ? encoding : undefined);
    const number = currentCall.getStore() ?? NO_CALL;
    for (let start = 0; start < bytes.length; start += LARGEST_CHUNK) {
      const piece = bytes.subarray(start, start + LARGEST_CHUNK);
      if (running.get(number)?.mayLog(piece.length) ?? true) send(Kind.LOG, number, name, piece);
    }
    const done = typeof encoding === "function" ? encoding : callback;
    if (done) process.nextTick(done);
    return true;
  };
}

async function findHandler(file, attribute) {
  const module = await import(pathToFileURL(file));
  const pick = (from) => attribute.split(".").reduce((value, name) => value?.[name], from);
  // What CommonJS exports is under `default`.
  const found = pick(module) ?? pick(module.default);
  if (typeof found === "function") return found;
  throw new Failure(`${path.basename(file)} exports no function called '${attribute}'`);
}

/** Prints where an ES module's syntax error is, which Node.js says only when it dies of it. */
function locateSyntaxError(file) {
  const url = JSON.stringify(pathToFileURL(file));
  const options = { encoding: "utf8", timeout: 10_000 };
  const { stderr } = require("node:child_process").spawnSync(process.execPath, ["-e", `import(${url})`], options);
  const place = /^file:.*:\d+\n.*\n.*\n/m.exec(stderr ?? "");
  if (place) process.stderr.write(place[0]);
}

async function load(body) {
  send(Kind.LOADING, NO_CALL);
  try {
    settings = JSON.parse(body);
    Object.assign(process.env, settings.variables);
    process.chdir(settings.code);
    writeFiles(settings);
    const file = path.join(settings.code, settings.file);
    // Only for compiled code, since Node.js then reads the source map of each package that it loads.
    if (fs.readFileSync(file).includes("sourceMappingURL=")) process.setSourceMapsEnabled(true);
    handler = await findHandler(file, settings.attribute);
    send(Kind.LOADED, NO_CALL);
  } catch (error) {
    // With none of the function's code on the stack, none has run, so importing again is harmless.
    const unplaced = error instanceof SyntaxError && !error.stack.includes(settings.code);
    if (unplaced) locateSyntaxError(path.join(settings.code, settings.file));
    send(Kind.FAILED, NO_CALL, describe(error, "load_failed"));
  }
}

function begin(number, meta, body) {
  if (!handler || running.size >= settings.concurrency) return send(Kind.REFUSED, number);
  const call = new Call(settings, (kind, ...parts) => {
    if (ENDINGS.includes(kind)) running.delete(number);
    send(kind, number, ...parts);
  });
  running.set(number, call);
  currentCall.run(number, () => call.answer(handler, meta, body));
}

function receive({ kind, number, meta, body }) {
  if (kind === Kind.CALL) begin(number, meta, body);
  else if (kind === Kind.LOAD) load(body);
  else if (kind === Kind.CREDIT) running.get(number)?.addCredit(Number(meta));
  else if (kind === Kind.INPUT) running.get(number)?.addInput(body);
  else if (kind === Kind.CANCEL) currentCall.run(number, () => running.get(number)?.cancel());
}

async function main() {
  // They are meant for the server, which ends its sandboxes itself once their calls have finished.
  for (const name of ["SIGTERM", "SIGHUP"]) process.on(name, () => {});
  captureOutput("stdout");
  captureOutput("stderr");
  // Node.js sets up its loaders when they are first used, which the first call should not wait for.
  for (const file of ["warmup.mjs", "frames.cjs"]) await import(pathToFileURL(path.join(__dirname, file)));
  const warmup = await findHandler(path.join(__dirname, "warmup.mjs"), "handler");
  const meta = Buffer.from("id\n0\nGET\n/\na=b\nHost:localhost");
  await new Call({ window: 1, largest_reply: 99 }, () => {}).answer(warmup, meta, Buffer.alloc(0));
  for (const name of (process.env.HOTPLATE_PRELOAD ?? "").split(",").filter(Boolean)) {
    require(name);
  }
  delete process.env.HOTPLATE_PRELOAD;

  const decoder = new Decoder();
  server.on("data", (data) => decoder.feed(data).forEach(receive));
  server.on("error", () => {});
  server.on("close", () => process.exit(0));
  server.write(`\0${process.pid}`);
}

main();
