// One scene on one context: project, blend, present.
import { total } from "../tsplat/groups.js";
import { BlendPass } from "./blend_pass.js";
import { Device } from "./device.js";
import { PresentPass } from "./present_pass.js";
import { ProjectionPass } from "./projection_pass.js";
import { SceneStore } from "./scene_store.js";

export class Renderer {
  #projection;
  #blend;
  #present;
  #total;
  /** @type {import("../view.js").Camera | undefined} */
  #projectedFor;
  /** @type {WebGLSync[]} */
  #fences = [];
  /** How many Gaussians the order was made from. */
  count = 0;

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
    if (camera !== this.#projectedFor) this.#projection.run(camera, this.count);
    this.#projectedFor = camera;
    const share = this.count ? this.count / this.#total : 1;
    this.#present.run(camera, share, () => this.#blend.run(camera));
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    if (fence) this.#fences.push(fence);
    gl.flush();
  }

  /** How many frames the GPU has yet to finish. */
  unfinished() {
    const { gl } = this.device;
    const fences = this.#fences;
    while (fences.length && gl.getSyncParameter(fences[0], gl.SYNC_STATUS) !== gl.UNSIGNALED) {
      gl.deleteSync(fences.shift() ?? null);
    }
    return fences.length;
  }
}
