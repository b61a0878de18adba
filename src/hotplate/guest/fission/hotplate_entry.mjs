// Fission's Node.js convention: `(context)` gives a promise of a reply, or `(context, callback)`.
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";

const require = createRequire(import.meta.url);
const { BadBody, Reply, requestOf } = require("./hotplate_express.cjs");

const SUFFIXES = [".js", ".mjs", ".cjs"];

function mainFile(folder) {
  const files = fs.readdirSync(folder).filter((name) => SUFFIXES.includes(path.extname(name)));
  const manifest = path.join(folder, "package.json");
  const named = files.length > 1 && fs.existsSync(manifest) ? require(manifest).main : undefined;
  const usual = [named, "index.js", "index.mjs", "index.cjs", "main.js"];
  return usual.find((name) => files.includes(name)) ?? files[0] ?? "index";
}

async function importFile(file) {
  if (path.extname(file)) return import(pathToFileURL(file));
  // With no suffix to say which kind of module it is, only trying tells.
  try {
    return { default: require(file) };
  } catch (error) {
    const source = fs.readFileSync(file);
    if (!(error instanceof SyntaxError) || !/^\s*(import|export)\b/m.test(source)) throw error;
    return import(`data:text/javascript;base64,${source.toString("base64")}`);
  }
}

async function load() {
  const isFirstVersion = fs.existsSync("user");
  let file = path.resolve(isFirstVersion ? "user" : "deployarchive");
  const entry = isFirstVersion ? "" : process.env.FISSION_ENTRYPOINT;
  const [stem, name] = entry.trim().split(".");
  if (fs.statSync(file).isDirectory()) {
    const base = path.join(file, stem || mainFile(file));
    file = [...SUFFIXES.map((suffix) => base + suffix), base].find(fs.existsSync) ?? `${base}.js`;
  }
  const module = await importFile(file);
  const found = name ? (module[name] ?? module.default?.[name]) : (module.default?.default ?? module.default);
  if (typeof found === "function") return found;
  throw new TypeError(`${path.basename(file)} exports no function ${name ? `called ${name}` : "by default"}`);
}

const userFunction = await load();

// In the image too, an error in a callback leaves the other calls running.
process.on("uncaughtException", (error) => console.error(error));

export function handler(call) {
  return new Promise((resolve) => {
    const response = new Reply(resolve);
    const callback = (status, body, headers) => status && response.status(status).set(headers ?? {}).send(body);
    const fail = (error) => {
      if (error instanceof BadBody) return callback(error.status, error.message);
      console.error(error);
      return response.headersSent ? response.end() : callback(500, "Internal server error");
    };
    const settle = (result) => {
      if (result || !response.headersSent) callback(result.status, result.body, result.headers);
    };
    try {
      const context = { request: requestOf(call), response };
      if (userFunction.length > 1) Promise.resolve(userFunction(context, callback)).catch(fail);
      else Promise.resolve(userFunction(context)).then(settle).catch(fail);
    } catch (error) {
      fail(error);
    }
  });
}
