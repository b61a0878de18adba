// Puts a function's files, and links to its code, where it expects them, as ../python/loader.py does.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

function make(folder) {
  const top = `/${folder.split("/")[1]}`;
  if (fs.lstatSync(top).isSymbolicLink()) fs.mkdirSync(fs.readlinkSync(top), { recursive: true });
  fs.mkdirSync(`${folder}/`, { recursive: true });
}

function writeFiles({ code, link_code_in: folder, files, copies = {} }) {
  for (const [source, target] of Object.entries(copies)) copyWritable(source, target);
  if (folder) {
    make(folder);
    for (const name of fs.readdirSync(code)) fs.symlinkSync(`${code}/${name}`, `${folder}/${name}`);
  }
  for (const [file, content] of Object.entries(files)) {
    make(path.dirname(file));
    fs.writeFileSync(file, content, { encoding: "latin1", mode: 0o750 });
  }
}

function copyWritable(source, target) {
  fs.mkdirSync(target, { recursive: true });
  for (const entry of fs.readdirSync(source, { withFileTypes: true })) {
    const [from, to] = [source, target].map((folder) => path.join(folder, entry.name));
    if (entry.isDirectory()) copyWritable(from, to);
    else if (entry.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from), to);
    else {
      fs.copyFileSync(from, to);
      fs.chmodSync(to, fs.statSync(from).mode | 0o200);
    }
  }
}

module.exports = { writeFiles };
