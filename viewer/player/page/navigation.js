// Turns the visitor's input into a smoothly damped camera motion.
import { along, scaled } from "./vector.js";
import { downOf, targetOf, turn } from "./view.js";

const GLIDE_SECONDS = 0.06; // the damping's time constant
const UNSEEN = 2e-4; // a motion this small is finished at once
const ZOOM_RANGE = 1000; // times nearer or farther than the subject's radius

/**
 * Angles are in radians, and lengths in units of the view's distance.
 * @typedef {object} Motion
 * @property {number} [yaw] the view turns to its right
 * @property {number} [pitch] the view turns upwards
 * @property {number} [right]
 * @property {number} [down] on the screen
 * @property {number} [ahead]
 * @property {number} [rise] along the scene's up
 * @property {number} [zoom] inwards, as a logarithm
 *
 * @typedef {import("./view.js").View} View
 */

const STILL = { yaw: 0, pitch: 0, right: 0, down: 0, ahead: 0, rise: 0, zoom: 0 };
const PARTS = /** @type {(keyof Motion)[]} */ (Object.keys(STILL));

export class Navigation {
  #notes;
  #owed = { ...STILL };

  /**
   * @param {import("./tsplat/notes.js").Notes} notes
   * @param {View} view
   */
  constructor(notes, view) {
    this.#notes = notes;
    this.view = view;
  }

  get moving() {
    return PARTS.some((part) => this.#owed[part] !== 0);
  }

  /** @param {View} view */
  jump(view) {
    this.view = view;
    this.#owed = { ...STILL };
  }

  /**
   * @param {Motion} motion
   * @param {number} [times]
   */
  push(motion, times = 1) {
    for (const part of PARTS) this.#owed[part] += (motion[part] ?? 0) * times;
  }

  /**
   * Slides sideways until a point is in the middle, and orbits it from then on.
   * @param {number} right the point's x / z in the camera
   * @param {number} down its y / z
   * @param {number} depth its z
   */
  centreOn(right, down, depth) {
    this.jump({ ...this.view, distance: depth });
    this.push({ right, down });
  }

  /**
   * @param {number} seconds
   * @param {boolean} flying whether it turns about the eye, and not about the target
   */
  advance(seconds, flying) {
    if (!this.moving) return;
    const last = PARTS.every((part) => Math.abs(this.#owed[part]) < UNSEEN);
    const share = last ? 1 : 1 - Math.exp(-seconds / GLIDE_SECONDS);
    const step = { ...STILL };
    for (const part of PARTS) step[part] = this.#owed[part] * share;
    this.push(step, -1);

    const { up, radius } = this.#notes;
    const before = this.view;
    const view = step.yaw || step.pitch ? turn(before, up, step.yaw, step.pitch) : before;
    let { eye, distance } = view;
    if (!flying) {
      const nearest = Math.min(distance, radius / ZOOM_RANGE);
      const farthest = Math.max(distance, radius * ZOOM_RANGE);
      distance = Math.min(Math.max(distance * Math.exp(-step.zoom), nearest), farthest);
      eye = along(targetOf(before), view.forward, -distance);
    }
    let move = scaled(view.forward, step.ahead + (flying ? step.zoom : 0));
    move = along(along(move, view.right, step.right), downOf(view), step.down);
    move = along(move, up, step.rise);
    this.view = { ...view, eye: along(eye, move, distance), distance };
  }
}
