// A chunk's inflated bytes: arrays end to end, each stored byte plane by byte plane.

const SLICE = 16384; // a browser inflates all that it is given at once, up to a thousandfold

/** A damaged chunk. The message continues the words "chunk 3". */
export class BadChunk extends Error {}

export class Planes {
  #rest;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#rest = bytes;
  }

  /**
   * @param {Uint8Array<ArrayBuffer>} stream raw deflate
   * @param {number} size what it must inflate to
   */
  static async inflate(stream, size) {
    let given = 0;
    const slices = new ReadableStream({
      pull(queue) {
        if (given < stream.length) queue.enqueue(stream.subarray(given, given + SLICE));
        else queue.close();
        given += SLICE;
      },
    });
    const reader = slices.pipeThrough(new DecompressionStream("deflate-raw")).getReader();
    const bytes = new Uint8Array(size);
    for (let filled = 0; ; ) {
      const { value } = await reader.read().catch(() => {
        throw new BadChunk("is not a deflate stream");
      });
      if (!value && filled === size) return new Planes(bytes);
      if (!value || filled + value.length > size) {
        throw new BadChunk("does not inflate to its stated size");
      }
      bytes.set(value, filled);
      filled += value.length;
    }
  }

  /** @param {number} count */
  bytes(count) {
    if (count > this.#rest.length) throw new BadChunk("ends too soon");
    const taken = this.#rest.subarray(0, count);
    this.#rest = this.#rest.subarray(count);
    return taken;
  }

  /**
   * @param {number} count
   * @param {number} width of a number, in bytes
   */
  integers(count, width) {
    const numbers = new Int32Array(count);
    for (let shift = 0; shift < 8 * width; shift += 8) {
      const plane = this.bytes(count);
      for (let i = 0; i < count; i++) numbers[i] |= plane[i] << shift;
    }
    return numbers;
  }

  /** @param {number} count */
  floats(count) {
    return new Float32Array(this.integers(count, 4).buffer);
  }

  close() {
    if (this.#rest.length) throw new BadChunk("has bytes left over");
  }
}
