// OpenWhisk's Node.js convention: `main(params)`, in one file or in an archive of a module.
"use strict";

const fs = require("node:fs");
const { createRequire } = require("node:module");
const os = require("node:os");
const path = require("node:path");

const ARCHIVE = path.join(__dirname, "action");

let action;

/** What the agent takes for a `Response`, without the cost of loading that. */
function reply(status, value) {
  const body = Buffer.from(JSON.stringify(value) ?? "null");
  return { [Symbol.toStringTag]: "Response", type: "default", status, headers: [], body };
}

/** Copies a read-only tree, since an action may write to its files. */
function copy(source, target) {
  for (const entry of fs.readdirSync(source, { withFileTypes: true })) {
    const [from, to] = [source, target].map((folder) => path.join(folder, entry.name));
    if (entry.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from), to);
    else if (entry.isDirectory()) fs.mkdirSync(to), copy(from, to);
    else fs.copyFileSync(from, to), fs.chmodSync(to, fs.statSync(from).mode | fs.constants.S_IWUSR);
  }
}

function load({ code, main }) {
  process.chdir(fs.mkdtempSync(path.join(os.tmpdir(), "action-")));
  // `import` ignores NODE_PATH, and looks in each folder above the action, the nearest first.
  for (const packages of process.env.NODE_PATH?.split(":").reverse() ?? []) {
    fs.symlinkSync(packages, "node_modules");
    fs.mkdirSync("action");
    process.chdir("action");
  }
  const folder = process.cwd();
  const file = path.join(folder, "action.cjs");
  const ownRequire = createRequire(file);
  // As the images' `--expose-gc` gives it.
  globalThis.gc ??= () => (require("node:v8").setFlagsFromString("--expose-gc"), require("node:vm").runInNewContext("gc")());
  if (code) {
    // The images evaluate the code where `fs` and `path` are in scope, and actions rely on that.
    const found = `(() => { try { return ${main} } catch { return module.exports.${main} || exports.${main} } })()`;
    fs.writeFileSync(file, `const fs = require("fs"), path = require("path"); module.exports = { found: (function () {${code}\nreturn ${found}})() };`);
    return ownRequire(file).found;
  }
  copy(ARCHIVE, folder);
  const names = main.split(".");
  const entry = names.length > 1 ? names.shift() : "";
  if (!entry && !fs.existsSync("package.json") && !fs.existsSync("index.js")) {
    throw new Error("Zipped actions must contain either package.json or index.js at the root.");
  }
  return names.reduce((value, name) => value?.[name], ownRequire(path.join(folder, entry)));
}

function init(value) {
  if (!value.code && !fs.existsSync(ARCHIVE)) return reply(403, { error: "Missing main/no code to execute." });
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

function isJson(value) {
  try {
    return JSON.stringify(value), true;
  } catch {
    return false;
  }
}

/** A rejection without the fields that JSON cannot hold, such as those with a cycle. */
function plain(error) {
  const fields = error instanceof Error ? { ...error, name: error.name, message: error.message, stack: error.stack } : error;
  return isJson(fields) ? fields : Object.fromEntries(Object.entries(fields).filter(([, value]) => isJson(value)));
}

async function rejected(error) {
  if (!error) return { error: {} };
  const library = await import("serialize-error").catch(() => null); // it is missing without a network
  if (!library) return { error: plain(error) };
  try {
    return { error: library.serializeError(error) };
  } catch (failure) {
    return { error: failure.message };
  }
}

async function run({ value, ...context }) {
  for (const [name, text] of Object.entries(context)) process.env[`__OW_${name.toUpperCase()}`] = text;
  try {
    // A rejection is the action's own error, and a throw is its developer's.
    const result = await Promise.resolve(action(value)).catch(rejected);
    if (result === undefined) return reply(200, {});
    return typeof result === "object" ? reply(200, result) : reply(502, { error: "The action did not return a dictionary." });
  } catch (error) {
    console.error(error);
    return reply(502, { error: `An error has occurred: ${error}` });
  }
}

exports.handler = (request) => (request.path === "/init" ? init(request.json().value) : run(request.json()));
