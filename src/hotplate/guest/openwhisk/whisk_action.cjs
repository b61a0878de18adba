// OpenWhisk's Node.js convention: `main(params)`, in one file or in an archive of a module.
"use strict";

const fs = require("node:fs");
const { createRequire } = require("node:module");
const os = require("node:os");
const path = require("node:path");
const zlib = require("node:zlib");

let action;

/** What the agent takes for a `Response`, without the cost of loading that. */
function reply(status, value) {
  const body = Buffer.from(JSON.stringify(value) ?? "null");
  return { [Symbol.toStringTag]: "Response", type: "default", status, headers: [], body };
}

/** Node.js has no reader of its own, and a laptop need not have `unzip`. */
function unzip(zip) {
  const end = zip.lastIndexOf("PK\x05\x06", undefined, "latin1");
  if (end < 0) throw new Error("There was an error uncompressing the action archive.");
  for (let at = zip.readUInt32LE(end + 16); zip.readUInt32LE(at) === 0x02014b50; ) {
    const [nameSize, extraSize, commentSize] = [28, 30, 32].map((offset) => zip.readUInt16LE(at + offset));
    const name = path.resolve(zip.toString("utf8", at + 46, at + 46 + nameSize));
    const [mode, header] = [zip.readUInt32LE(at + 38) >>> 16, zip.readUInt32LE(at + 42)];
    const start = header + 30 + zip.readUInt16LE(header + 26) + zip.readUInt16LE(header + 28);
    const stored = zip.subarray(start, start + zip.readUInt32LE(at + 20));
    if (zip[at + 45 + nameSize] !== "/".charCodeAt(0)) {
      const data = zip.readUInt16LE(at + 10) ? zlib.inflateRawSync(stored) : stored;
      fs.mkdirSync(path.dirname(name), { recursive: true });
      if ((mode & fs.constants.S_IFMT) === fs.constants.S_IFLNK) fs.symlinkSync(data, name);
      else fs.writeFileSync(name, data, { mode: mode & 0o111 ? 0o755 : 0o644 });
    }
    at += 46 + nameSize + extraSize + commentSize;
  }
}

function load({ code, main, binary }) {
  process.chdir(fs.mkdtempSync(path.join(os.tmpdir(), "action-")));
  const folder = process.cwd();
  const ownRequire = createRequire(path.join(folder, "action.js"));
  // As the images' `--expose-gc` gives it.
  globalThis.gc ??= () => (require("node:v8").setFlagsFromString("--expose-gc"), require("node:vm").runInNewContext("gc")());
  if (!binary) {
    const module = { exports: {} };
    const found = `(() => { try { return ${main} } catch { return module.exports.${main} } })()`;
    const run = new Function("require", "module", "exports", "__dirname", "__filename", `${code}\nreturn ${found}`);
    return run(ownRequire, module, module.exports, folder, path.join(folder, "action.js"));
  }
  const archive = Buffer.from(code, "base64");
  if (archive[0] === 0x1f) require("node:child_process").execFileSync("tar", ["-xz"], { input: archive });
  else unzip(archive);
  const names = main.split(".");
  const file = names.length > 1 ? names.shift() : "";
  if (!file && !fs.existsSync("package.json") && !fs.existsSync("index.js")) {
    throw new Error("Zipped actions must contain either package.json or index.js at the root.");
  }
  return names.reduce((value, name) => value?.[name], ownRequire(path.join(folder, file)));
}

function init(value) {
  if (!value.code) return reply(403, { error: "Missing main/no code to execute." });
  try {
    Object.assign(process.env, value.env);
    action = load(value);
    if (typeof action !== "function") throw `Action entrypoint '${value.main}' is not a function.`;
    return reply(200, { OK: true });
  } catch (error) {
    console.error("Error during initialization:", error);
    return reply(502, { error: `Initialization has failed due to: ${error?.stack ?? error}` });
  }
}

const plain = (error) => (error instanceof Error ? { ...error, name: error.name, message: error.message, stack: error.stack } : error);

async function run({ value, ...context }) {
  for (const [name, text] of Object.entries(context)) process.env[`__OW_${name.toUpperCase()}`] = text;
  try {
    // A rejection is the action's own error, and a throw is its developer's.
    const result = await Promise.resolve(action(value)).catch((error) => ({ error: plain(error) || {} }));
    if (result === undefined) return reply(200, {});
    return typeof result === "object" ? reply(200, result) : reply(502, { error: "The action did not return a dictionary." });
  } catch (error) {
    console.error(error);
    return reply(502, { error: `An error has occurred: ${error}` });
  }
}

exports.handler = (request) => (request.path === "/init" ? init(request.json().value) : run(request.json()));
