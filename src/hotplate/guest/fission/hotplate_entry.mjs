// Finds a function as Fission's Node.js image does, and gives it to hotplate_server.cjs.
import fs from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { pathToFileURL } from "node:url";

const require = createRequire(import.meta.url);
const serve = globalThis[Symbol.for("hotplate.fission")];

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
  // In the image, the working folder is the server's own, and is writable.
  process.chdir(fs.mkdtempSync(path.join(os.tmpdir(), "app-")));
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

export const handler = serve(userFunction);
