import { Problem } from "../problem.js";

const PREAMBLE = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp usampler2D;
precision highp sampler2DArray;
precision highp usampler2DArray;
`;

/** A vertex shader: three vertices cover the viewport. */
export const COVER = `
void main() {
  gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1);
}`;

export class Program {
  #gl;
  #program;
  /** @type {Map<string, WebGLUniformLocation | null>} */
  #locations = new Map();

  /**
   * @param {import("./device.js").Device} device
   * @param {string} vertex
   * @param {string} fragment
   */
  constructor(device, vertex, fragment) {
    const { gl } = device;
    const program = gl.createProgram();
    this.#gl = gl;
    this.#program = program;
    const shaders = [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER].flatMap((kind) => {
      const shader = gl.createShader(kind);
      if (!shader) return []; // the context is lost, and its return starts all this again
      gl.shaderSource(shader, PREAMBLE + (kind === gl.VERTEX_SHADER ? vertex : fragment));
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      return [shader];
    });
    device.onClose(() => {
      gl.deleteProgram(program);
      for (const shader of shaders) gl.deleteShader(shader);
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) {
      console.error(gl.getProgramInfoLog(program), ...shaders.map((s) => gl.getShaderInfoLog(s)));
      throw new Problem(
        "The graphics driver refused the player's shaders. Update it, or try another browser.",
      );
    }
  }

  /** @param {Record<string, {target: number, texture: WebGLTexture}>} samplers by name */
  use(samplers) {
    const gl = this.#gl;
    gl.useProgram(this.#program);
    Object.entries(samplers).forEach(([name, { target, texture }], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(target, texture);
      gl.uniform1i(this.at(name), unit);
    });
  }

  /** @param {string} uniform */
  at(uniform) {
    if (!this.#locations.has(uniform)) {
      this.#locations.set(uniform, this.#gl.getUniformLocation(this.#program, uniform));
    }
    return this.#locations.get(uniform) ?? null;
  }
}
