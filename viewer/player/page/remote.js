// Calling a worker's functions. Typed arrays in an argument or a result move, and are not copied.
import { explain, Problem } from "./problem.js";

/** @typedef {Record<string, (argument: any) => unknown>} Functions */

/** @template {Functions} Api */
export class Remote {
  #worker;
  #calls = 0;
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: Problem) => void}>} */
  #waiting = new Map();
  /** @type {Problem | undefined} */
  #failure;

  /** @param {URL} script */
  constructor(script) {
    this.#worker = new Worker(script, { type: "module" });
    this.#worker.onmessage = ({ data }) => {
      const call = this.#waiting.get(data.id);
      this.#waiting.delete(data.id);
      if (data.problem) call?.reject(new Problem(data.problem));
      else call?.resolve(data.result);
    };
    this.#worker.onerror = () => {
      this.#failure = new Problem(
        "A part of the player did not load. Reload the page, or publish the scene again.",
      );
      for (const call of this.#waiting.values()) call.reject(this.#failure);
    };
  }

  /**
   * @template {keyof Api} Name
   * @param {Name} name
   * @param {Parameters<Api[Name]>[0]} [argument]
   * @returns {Promise<Awaited<ReturnType<Api[Name]>>>}
   */
  call(name, argument) {
    if (this.#failure) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => {
      const id = this.#calls++;
      this.#waiting.set(id, { resolve, reject });
      this.#worker.postMessage({ id, name, argument }, buffersIn(argument));
    });
  }

  /** Calls that are under way never return. */
  close() {
    this.#worker.terminate();
    this.#waiting.clear();
  }
}

/**
 * Runs in the worker, and answers those calls.
 * @param {Functions} functions
 */
export function serve(functions) {
  self.onmessage = async ({ data: { id, name, argument } }) => {
    try {
      const result = await functions[name](argument);
      self.postMessage({ id, result }, { transfer: buffersIn(result) });
    } catch (error) {
      self.postMessage({ id, problem: explain(error) });
    }
  };
}

/** @param {unknown} record */
function buffersIn(record) {
  const arrays = Object.values(record ?? {}).filter(ArrayBuffer.isView);
  return arrays.map((array) => array.buffer);
}
