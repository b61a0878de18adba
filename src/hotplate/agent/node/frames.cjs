// The same frames as ../frames.py.
"use strict";

const Kind = {
  LOAD: 1, CALL: 2, CANCEL: 3, CREDIT: 4, INPUT: 5,
  LOADED: 16, REPLY: 17, STREAM: 18, CHUNK: 19, END: 20, FAILED: 21, REFUSED: 22, LOG: 23, LOADING: 24,
  WANT_INPUT: 25, LARGE_REPLY: 27,
};
const NO_CALL = 0;
const LARGEST_CHUNK = 64 * 1024;
const HEADER = 13;
const NOTHING = Buffer.alloc(0);

function encode(kind, number, meta = "", body = NOTHING) {
  const metaSize = Buffer.byteLength(meta);
  const frame = Buffer.allocUnsafe(HEADER + metaSize + body.length);
  frame.writeUInt8(kind, 0);
  frame.writeUInt32BE(number, 1);
  frame.writeUInt32BE(metaSize, 5);
  frame.writeUInt32BE(body.length, 9);
  frame.write(meta, HEADER);
  frame.set(body, HEADER + metaSize);
  return frame;
}

class Decoder {
  #parts = [];
  #missing = 0;

  /** The frames that `data` completes. */
  feed(data) {
    this.#parts.push(data);
    this.#missing -= data.length;
    if (this.#missing > 0) return [];
    let unread = this.#parts.length > 1 ? Buffer.concat(this.#parts) : data;
    const frames = [];
    for (;;) {
      const known = unread.length >= HEADER;
      const bodyStart = HEADER + (known ? unread.readUInt32BE(5) : 0);
      const end = bodyStart + (known ? unread.readUInt32BE(9) : 0);
      if (unread.length < end) {
        this.#parts = unread.length ? [unread] : [];
        this.#missing = end - unread.length;
        return frames;
      }
      const [meta, body] = [unread.subarray(HEADER, bodyStart), unread.subarray(bodyStart, end)];
      frames.push({ kind: unread[0], number: unread.readUInt32BE(1), meta, body });
      unread = unread.subarray(end);
    }
  }
}

module.exports = { Kind, NO_CALL, LARGEST_CHUNK, NOTHING, encode, Decoder };
