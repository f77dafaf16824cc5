// Random access to a remote file. Where the host serves ranges, a window of the file is kept, and
// fetched ahead of the reading. Where it does not, one download goes to the end, and all is kept.
import { Problem, refused } from "../../problem.js";

const PAGE = 1 << 14; // bytes
const SPAN = 256; // pages in a request: enough to hide the wait for the next one
const AHEAD = 2 * SPAN;
const KEPT = 8 * SPAN; // so a short video that loops is fetched once
const NEAR = 16; // pages that a request may have left to go, and still be sooner than a new one
const RETRIES = [200, 1000, 3000]; // milliseconds before each

/** The bytes have not come by the deadline. They are on their way. */
export class NotYet extends Error {}

/** @typedef {{next: number, end: number, stop: AbortController}} Request in pages */

export class Download {
  #source;
  /** @type {Map<number, Uint8Array>} The longest unused comes first. */
  #pages = new Map();
  #kept = KEPT;
  #reading = 0; // the page last asked for
  /** @type {Request | undefined} */
  #request;
  #failures = 0;
  /** @type {Problem | undefined} */
  #failure;
  #arrived = () => {};
  #size = Infinity;
  /** @type {boolean | undefined} Known once anything has been read. */
  seekable;

  /** @param {{url: string, mode: RequestMode}} source */
  constructor(source) {
    this.#source = source;
  }

  /**
   * Reads `count` bytes, or fewer at the end. One call at a time.
   * @param {number} offset
   * @param {number} count
   * @param {number} deadline by performance.now()
   */
  async read(offset, count, deadline) {
    this.#kept = Math.max(this.#kept, 2 * Math.ceil(count / PAGE) + AHEAD + SPAN);
    const parts = [];
    let at = offset;
    while (at < Math.min(offset + count, this.#size)) {
      const page = await this.#page(Math.floor(at / PAGE), deadline);
      const part = page?.subarray(at % PAGE, (at % PAGE) + offset + count - at);
      if (!part?.length) break;
      parts.push(part);
      at += part.length;
    }
    this.#fetchAhead();
    const bytes = new Uint8Array(at - offset);
    at = 0;
    for (const part of parts) {
      bytes.set(part, at);
      at += part.length;
    }
    return bytes;
  }

  /**
   * @param {number} index
   * @param {number} deadline
   */
  async #page(index, deadline) {
    this.#reading = index;
    while (!this.#pages.has(index) && index * PAGE < this.#size) {
      const failure = this.#failure;
      this.#failure = undefined; // whoever asks again starts afresh
      if (failure) throw failure;
      const request = this.#request;
      const near = request && request.next <= index && index < request.next + NEAR;
      if (!request || (this.seekable && !(near && index < request.end))) this.#fetch(index);
      await new Promise((resolve, reject) => {
        const wait = deadline - performance.now();
        const timer = wait < Infinity ? setTimeout(() => reject(new NotYet()), wait) : undefined;
        this.#arrived = () => resolve(clearTimeout(timer));
      });
    }
    const page = this.#pages.get(index);
    if (page && this.#pages.delete(index)) this.#pages.set(index, page);
    return page;
  }

  #fetchAhead() {
    if (this.#request || this.#failure || !this.seekable) return;
    const end = Math.min(this.#reading + AHEAD, this.#size / PAGE);
    let index = this.#reading;
    while (index < end && this.#pages.has(index)) index++;
    if (index < end) this.#fetch(index);
  }

  /** @param {number} first page */
  async #fetch(first) {
    this.#request?.stop.abort();
    const request = { next: first, end: first + 1, stop: new AbortController() };
    while (request.end < first + SPAN && !this.#pages.has(request.end)) request.end++;
    this.#request = request;
    try {
      await this.#receive(request);
      this.#failures = 0;
    } catch (error) {
      if (request !== this.#request) return;
      const again = this.seekable && !(error instanceof Problem) && this.#failures < RETRIES.length;
      if (again) await new Promise((resolve) => setTimeout(resolve, RETRIES[this.#failures++]));
      else this.#fail(error);
    }
    if (request !== this.#request) return;
    this.#request = undefined;
    this.#arrived();
    this.#fetchAhead();
  }

  /** @param {unknown} error */
  #fail(error) {
    this.#failures = 0;
    const cause = "The file could not be fetched. Check the connection, and try again.";
    this.#failure = error instanceof Problem ? error : new Problem(cause);
  }

  /** @param {Request} request */
  async #receive(request) {
    const { url, mode } = this.#source;
    const first = request.next;
    const headers = { Range: `bytes=${first * PAGE}-${request.end * PAGE - 1}` };
    const { signal } = request.stop;
    // A video that is published again keeps its name, so a cached copy must be checked.
    const response = await fetch(url, { mode, headers, signal, cache: "no-cache" }).catch(
      (error) => {
        // Browsers refuse a compressed answer to a range, and some hosts know no other.
        if (this.seekable) throw error;
        return fetch(url, { mode, signal, cache: "no-cache" });
      },
    );
    if (response.status === 416) {
      this.#size = Math.min(this.#size, first * PAGE);
      return;
    }
    if (response.status >= 500 && this.seekable) throw new Error("worth another try");
    if (!response.ok) throw refused(response.status);
    this.seekable = response.status === 206;
    if (!this.seekable) Object.assign(request, { next: 0, end: Infinity });
    // Another origin may hide it.
    const total = Number(response.headers.get("Content-Range")?.split("/")[1]);
    if (total && total !== this.#size && this.#size < Infinity) {
      throw new Problem("The file has changed on the server. Reload the page.");
    }
    this.#size = total || this.#size;

    const rest = await this.#takePages(response, request);
    const reached = request.next * PAGE + rest.length;
    if (!total && request.next < request.end) this.#size = reached;
    if (reached === this.#size) this.#pages.set(request.next, rest);
    else if (request.next === first) throw new Error("the host sent too little");
  }

  /**
   * Returns what is left over after the whole pages.
   * @param {Response} response
   * @param {Request} request
   */
  async #takePages(response, request) {
    const reader = (response.body ?? new Blob().stream()).getReader();
    let [page, filled] = [new Uint8Array(PAGE), 0];
    for (let { value } = await reader.read(); value; { value } = await reader.read()) {
      for (let at = 0; at < value.length; ) {
        const part = value.subarray(at, at + PAGE - filled);
        page.set(part, filled);
        at += part.length;
        filled += part.length;
        if (filled < PAGE) break;
        this.#pages.set(request.next++, page);
        this.#failures = 0;
        [page, filled] = [new Uint8Array(PAGE), 0];
      }
      for (const index of this.#pages.keys()) {
        if (!this.seekable || this.#pages.size <= this.#kept) break;
        this.#pages.delete(index);
      }
      this.#arrived();
    }
    return page.subarray(0, filled);
  }
}
