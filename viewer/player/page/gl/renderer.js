// One scene on one context: project, blend, present.
import { total } from "../tsplat/groups.js";
import { BlendPass } from "./blend_pass.js";
import { Device } from "./device.js";
import { PresentPass } from "./present_pass.js";
import { ProjectionPass } from "./projection_pass.js";
import { SceneStore } from "./scene_store.js";

// The important Gaussians come first, so a picture fills in this much faster than its count.
const IMPORTANCE_FALLOFF = 8;

export class Renderer {
  #projection;
  #blend;
  #present;
  #total;
  /** @type {import("../view.js").Camera | undefined} */
  #projectedFor;
  /** @type {{fence: WebGLSync, count: number}[]} */
  #frames = [];
  /** How many Gaussians the order was made from. */
  count = 0;
  /** The same, for the last frame that the GPU has finished. */
  finishedCount = 0;

  /**
   * @param {WebGL2RenderingContext} gl
   * @param {import("../tsplat/header.js").Header} header
   */
  constructor(gl, header) {
    this.device = new Device(gl);
    this.#total = total(header.entries, "count");
    try {
      this.store = new SceneStore(this.device, header);
      this.#projection = new ProjectionPass(this.device, this.store, header);
      this.#blend = new BlendPass(this.device, this.#projection, this.store.groups);
      this.#present = new PresentPass(this.device, header.notes.background);
      this.device.checkMemory();
    } catch (error) {
      this.device.close();
      throw error;
    }
  }

  /**
   * @param {Uint32Array} order
   * @param {number} count how many Gaussians it was made from
   */
  setOrder(order, count) {
    this.#blend.setOrder(order);
    if (count !== this.count) this.#projectedFor = undefined;
    this.count = count;
  }

  /** @param {import("../view.js").Camera} camera */
  draw(camera) {
    const { gl } = this.device;
    const missing = this.count ? (1 - this.count / this.#total) ** IMPORTANCE_FALLOFF : 0;
    if (camera !== this.#projectedFor) this.#projection.run(camera, this.count, missing);
    this.#projectedFor = camera;
    this.#present.run(camera, missing, () => this.#blend.run(camera));
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    if (fence) this.#frames.push({ fence, count: this.count });
    gl.flush();
  }

  /** How many frames the GPU has yet to finish. */
  unfinished() {
    const { gl } = this.device;
    while (this.#frames.length) {
      const { fence, count } = this.#frames[0];
      if (gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED) break;
      gl.deleteSync(fence);
      this.#frames.shift();
      this.finishedCount = count;
    }
    return this.#frames.length;
  }
}
