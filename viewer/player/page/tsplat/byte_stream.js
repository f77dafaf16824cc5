// A download or a dropped file, read from front to back.
import { Problem, refused } from "../problem.js";

/** @typedef {Blob | {url: string, mode: RequestMode}} Source */

export class ByteStream {
  #reader;
  /** @type {Uint8Array[]} */
  #pieces = [];
  #held = 0;
  received = 0;

  /**
   * @param {ReadableStream<Uint8Array>} stream
   * @param {number} size Infinity if it is not known
   */
  constructor(stream, size) {
    this.#reader = stream.getReader();
    this.size = size;
  }

  /** @param {Source} source */
  static async open(source) {
    if (source instanceof Blob) return new ByteStream(source.stream(), source.size);
    // A scene that is published again keeps its name, so a cached copy must be checked.
    const response = await fetch(source.url, { mode: source.mode, cache: "no-cache" }).catch(() => {
      throw new Problem("The file could not be fetched. Check the connection, and reload.");
    });
    if (!response.ok) throw refused(response.status);
    // The length of a gzipped response is not the file's, and another origin hides the encoding.
    const plain = response.type === "basic" && !response.headers.has("Content-Encoding");
    const length = plain ? response.headers.get("Content-Length") : null;
    return new ByteStream(response.body ?? new Blob().stream(), Number(length ?? Infinity));
  }

  /**
   * Reads `count` bytes, or fewer at the end. Nothing is allocated for bytes that never come.
   * @param {number} count
   */
  async take(count) {
    while (this.#held < count) {
      const { value } = await this.#reader.read().catch(() => {
        const bytes = this.received.toLocaleString("en");
        throw new Problem(`The file broke off after ${bytes} bytes. Try loading it again.`);
      });
      if (!value) break;
      this.#pieces.push(value);
      this.#held += value.length;
      this.received += value.length;
    }
    const taken = new Uint8Array(Math.min(count, this.#held));
    for (let filled = 0; filled < taken.length; ) {
      const piece = this.#pieces[0];
      const used = Math.min(piece.length, taken.length - filled);
      taken.set(piece.subarray(0, used), filled);
      filled += used;
      if (used === piece.length) this.#pieces.shift();
      else this.#pieces[0] = piece.subarray(used);
    }
    this.#held -= taken.length;
    return taken;
  }

  /** @param {number} count */
  async takeAll(count) {
    const taken = await this.take(count);
    if (taken.length < count) throw cutShort(this.received);
    return taken;
  }
}

/** @param {number} size */
export function cutShort(size) {
  const bytes = size.toLocaleString("en");
  return new Problem(`The file is cut short, at ${bytes} bytes. Copy or publish it again.`);
}
