// The records of a .tsvideo, and finding the next one after damage.
import { crc32 } from "../../tsplat/crc32.js";
import { Download } from "./download.js";

const HEAD = 24; // bytes
const SEARCH = 1 << 16;
const [T, S, V] = new TextEncoder().encode("TSV");

/**
 * @typedef {object} Head
 * @property {string} kind D, K, P or I
 * @property {number} number
 * @property {number} count
 * @property {number} size
 * @property {number} checksum
 * @property {number} offset
 */

export class Records {
  #file;
  /** The last search found nothing between these, so one that had to wait does not start again. */
  #searched = { from: 0, to: 0 };
  /** By performance.now(). After it, what would have to wait throws NotYet. */
  deadline = Infinity;

  /** @param {import("../../tsplat/byte_stream.js").Source} source */
  constructor(source) {
    this.#file = source instanceof Blob ? source : new Download(source);
  }

  /** Whether the end can be read before the middle has come. */
  get seekable() {
    return this.#file instanceof Blob || this.#file.seekable;
  }

  /**
   * @param {number} offset
   * @param {number} count
   */
  async bytes(offset, count) {
    if (this.#file instanceof Download) return this.#file.read(offset, count, this.deadline);
    return new Uint8Array(await this.#file.slice(offset, offset + count).arrayBuffer());
  }

  /** @param {number} offset */
  async at(offset) {
    return headIn(await this.bytes(offset, HEAD), 0, offset);
  }

  /**
   * Finds the first record at `offset` or after it.
   * @param {number} offset
   */
  async from(offset) {
    if (this.#searched.from !== offset) this.#searched = { from: offset, to: offset };
    for (; ; this.#searched.to += SEARCH) {
      const start = this.#searched.to;
      const bytes = await this.bytes(start, SEARCH + HEAD);
      for (let at = bytes.indexOf(T); at >= 0; at = bytes.indexOf(T, at + 1)) {
        const head = headIn(bytes, at, start + at);
        if (head) return head;
      }
      if (bytes.length < SEARCH + HEAD) return undefined;
    }
  }

  /**
   * If it is not where it should be, bytes may be missing from the payload before it.
   * @param {Head} head
   */
  async after({ offset, size }) {
    return (await this.at(offset + HEAD + size)) ?? this.from(offset + HEAD);
  }

  /**
   * Reads the payload, or returns nothing if it is cut short or damaged.
   * @param {Head} head
   */
  async payload({ offset, size, checksum }) {
    const bytes = await this.bytes(offset + HEAD, size);
    return bytes.length === size && crc32(bytes) === checksum ? bytes : undefined;
  }
}

/**
 * @param {Uint8Array} bytes
 * @param {number} at
 * @param {number} offset in the file
 * @returns {Head | undefined}
 */
function headIn(bytes, at, offset) {
  if (at + HEAD > bytes.length || bytes[at] !== T || bytes[at + 1] !== S || bytes[at + 2] !== V) {
    return undefined;
  }
  const [, number, count, size, checksum, own] = new Uint32Array(bytes.slice(at, at + HEAD).buffer);
  if (crc32(bytes.subarray(at, at + HEAD - 4)) !== own) return undefined;
  return { kind: String.fromCharCode(bytes[at + 3]), number, count, size, checksum, offset };
}
