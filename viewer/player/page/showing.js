// One scene on one context. Feeds the GPU, keeps the order fresh, and knows when a frame is due.
import { Renderer } from "./gl/renderer.js";
import { total } from "./tsplat/groups.js";

const MAX_UNFINISHED = 2; // frames. More would only add to the lag of a slow GPU.
const GROWTH = 1.25; // a scene that has grown by less is not worth a frame at once,
const PATIENCE = 700; // but it is after this many milliseconds

/**
 * @typedef {import("./view.js").Camera} Camera
 *
 * @typedef {object} Listener
 * @property {() => void} wake there is something to draw
 * @property {(share: number) => void} progress
 * @property {(error: unknown) => void} fail
 */

export class Showing {
  #scene;
  #listener;
  #renderer;
  #closed = false;
  #sorting = false;
  #timer = 0;
  /** How many of the Gaussians that have come are to be drawn. Null before there is a picture. */
  #wanted = /** @type {number | null} */ (null);
  /** @type {Camera | undefined} */
  #sortedFor;
  /** @type {Camera | undefined} */
  #drawnFor;
  /** Whether the order is so far from the camera's that it would flash. */
  #unusable = true;
  loading = true;
  #drawn = 0;
  /** How many Gaussians are on the screen. */
  shown = 0;

  /**
   * @param {WebGL2RenderingContext} gl
   * @param {import("./streamed_scene.js").StreamedScene} scene
   * @param {Listener} listener
   */
  constructor(gl, scene, listener) {
    this.#scene = scene;
    this.#listener = listener;
    this.#renderer = new Renderer(gl, scene.header);
    this.#feed();
  }

  /** The camera has gone somewhere else altogether. */
  cut() {
    this.#unusable = true;
    this.#sortedFor = undefined;
  }

  /**
   * Call it on each refresh of the screen, until it is no longer busy.
   * @param {Camera} camera the same object for as long as nothing moves
   * @returns {boolean} whether it is busy
   */
  step(camera) {
    const renderer = this.#renderer;
    if (this.#wanted === null) return false;
    const unfinished = renderer.unfinished();
    if (!unfinished) this.shown = this.#drawn;
    const canDraw = unfinished < (this.loading ? 1 : MAX_UNFINISHED);
    const due = camera !== this.#drawnFor;
    if (due && canDraw && !this.#unusable) this.#draw(camera);
    const stale = camera !== this.#sortedFor || this.#wanted !== renderer.count;
    if (stale && !this.#sorting) this.#sort(camera, this.#wanted);
    return due || stale || this.#sorting || unfinished > 0;
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.#renderer.device.close();
  }

  /** @param {Camera} camera */
  #draw(camera) {
    // Only now, because a new size clears the canvas.
    const { canvas } = this.#renderer.device.gl;
    if (canvas.width !== camera.width) canvas.width = camera.width;
    if (canvas.height !== camera.height) canvas.height = camera.height;
    this.#renderer.draw(camera);
    this.#drawnFor = camera;
    this.#drawn = this.#renderer.count;
  }

  /**
   * @param {Camera} camera
   * @param {number} count
   */
  async #sort(camera, count) {
    this.#sorting = true;
    this.#sortedFor = camera;
    try {
      const order = await this.#scene.sort(camera, count);
      if (this.#closed) return;
      this.#renderer.setOrder(order, count);
      this.#drawnFor = undefined;
      if (this.#sortedFor) this.#unusable = false; // or else there was a cut meanwhile
    } catch (error) {
      this.#wanted = null;
      this.#listener.fail(error);
    }
    this.#sorting = false;
  }

  async #feed() {
    const { store, device } = this.#renderer;
    const size = total(this.#scene.header.entries, "size");
    let fed = 0;
    try {
      for await (const { chunk, entry } of this.#scene.chunks(device.sampled)) {
        if (this.#closed) return;
        store.add(chunk, entry.count);
        fed += entry.size;
        this.#listener.progress(fed / size);
        if (store.count >= GROWTH * (this.#wanted ?? 0)) this.#showAll();
        else this.#timer ||= setTimeout(() => this.#showAll(), PATIENCE);
      }
      device.checkMemory(); // drivers allocate on first use
    } catch (error) {
      if (!this.#closed) this.#listener.fail(error);
    }
    if (this.#closed) return;
    this.loading = false;
    this.#listener.progress(1);
    this.#showAll();
  }

  #showAll() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    this.#wanted = this.#renderer.store.count;
    this.#listener.wake();
  }
}
