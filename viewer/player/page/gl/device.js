// What a WebGL2 context can do, and the objects that one scene has made on it.
import { Problem, tooLarge } from "../problem.js";

/**
 * @typedef {object} Format
 * @property {number} internal
 * @property {number} bytes for each texel
 * @property {number} [layout] of the data. A compressed format has none.
 * @property {number} [type]
 */

/** @param {HTMLCanvasElement} canvas */
export function contextOf(canvas) {
  const gl = canvas.getContext("webgl2", {
    alpha: false,
    antialias: false,
    depth: false,
    powerPreference: "high-performance",
  });
  if (gl) return gl;
  throw new Problem(
    "This page needs WebGL2, and the browser does not offer it. " +
      "Turn on hardware acceleration, or try another browser.",
  );
}

export class Device {
  /** @type {(() => void)[]} */
  #deletions = [];

  /** @param {WebGL2RenderingContext} gl */
  constructor(gl) {
    this.gl = gl;
    /** @type {number} */
    this.maxSide = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    /** @type {number} */
    this.maxLayers = gl.getParameter(gl.MAX_ARRAY_TEXTURE_LAYERS);
    const s3tc = gl.getExtension("WEBGL_compressed_texture_s3tc");
    const bptc = gl.getExtension("EXT_texture_compression_bptc");
    const floats =
      gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float");
    this.sampled = { bc1: s3tc !== null, bc7: bptc !== null };

    const decoded = { internal: gl.RGBA8, bytes: 4, layout: gl.RGBA, type: gl.UNSIGNED_BYTE };
    const type = gl.UNSIGNED_INT;
    /** @satisfies {Record<string, Format>} */
    this.formats = {
      bc1: s3tc ? { internal: s3tc.COMPRESSED_RGB_S3TC_DXT1_EXT, bytes: 0.5 } : decoded,
      bc7: bptc ? { internal: bptc.COMPRESSED_RGBA_BPTC_UNORM_EXT, bytes: 1 } : decoded,
      oneWord: { internal: gl.R32UI, bytes: 4, layout: gl.RED_INTEGER, type },
      twoWords: { internal: gl.RG32UI, bytes: 8, layout: gl.RG_INTEGER, type },
      fourWords: { internal: gl.RGBA32UI, bytes: 16, layout: gl.RGBA_INTEGER, type },
      // Eight bits round faint Gaussians away, and clip bright ones before they are covered.
      picture: floats ? { internal: gl.RGBA16F, bytes: 8 } : decoded,
    };
  }

  /**
   * Creates a texture and leaves it bound to `target`, with no storage yet.
   * @param {number} target
   */
  texture(target) {
    const { gl } = this;
    const texture = gl.createTexture();
    gl.bindTexture(target, texture);
    gl.texParameteri(target, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(target, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    this.onClose(() => gl.deleteTexture(texture));
    return texture;
  }

  framebuffer() {
    const framebuffer = this.gl.createFramebuffer();
    this.onClose(() => this.gl.deleteFramebuffer(framebuffer));
    return framebuffer;
  }

  /** It waits for the GPU, so call it once after many allocations. */
  checkMemory() {
    if (this.gl.getError() === this.gl.OUT_OF_MEMORY) throw tooLarge();
  }

  /** @param {() => void} deletion */
  onClose(deletion) {
    this.#deletions.push(deletion);
  }

  close() {
    for (const deletion of this.#deletions.splice(0)) deletion();
  }
}
