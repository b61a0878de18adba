// Merges the output and the streamed pieces of a function that writes very often, as ../python/batching.py does.
"use strict";

const { Kind, LARGEST_CHUNK } = require("./frames.cjs");

const BURST = 1000;
const RATE_PER_MS = 0.25;
const HELD_FOR_MS = 5;
const FOR_EACH_OTHER_FRAME = 2;

/** Wraps `send` in a function that merges frequent writes. */
function batching(send) {
  const held = new Map();
  let [allowance, countedAt, size, heldSince, timer] = [BURST, Date.now(), 0, 0, null];

  function flush() {
    clearTimeout(timer);
    for (const { head, pieces } of held.values()) send(...head, Buffer.concat(pieces));
    held.clear();
    size = 0;
  }

  function hold(head, body, now) {
    // No piece is split: a frame may begin only where there was credit left.
    if (size + body.length > LARGEST_CHUNK) flush();
    if (!held.size) [heldSince, timer] = [now, setTimeout(flush, HELD_FOR_MS)];
    const key = head.join();
    if (!held.has(key)) held.set(key, { head, pieces: [] });
    held.get(key).pieces.push(Buffer.from(body)); // a copy, since the function may reuse its buffer
    size += body.length || 1;
    // The timer cannot fire while a handler prints without awaiting.
    if (size >= LARGEST_CHUNK || now - heldSince > HELD_FOR_MS) flush();
  }

  process.on("exit", flush);
  return (kind, number, meta, body) => {
    if (kind === Kind.LOG || kind === Kind.CHUNK) {
      const now = Date.now();
      [allowance, countedAt] = [Math.min(allowance + Math.max(now - countedAt, 0) * RATE_PER_MS, BURST), now];
      if (held.size || allowance < 1) return hold([kind, number, meta], body, now);
      allowance -= 1;
    } else {
      allowance += FOR_EACH_OTHER_FRAME;
      if (held.size) flush();
    }
    send(kind, number, meta, body);
  };
}

module.exports = { batching };
