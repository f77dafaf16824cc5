// Joins the parts: the address, the player, the overlay and the input devices.
import { frameAt, hashOf, sceneAt, viewIn } from "./address.js";
import { listenToDrops } from "./input/drops.js";
import { listenToKeys } from "./input/keys.js";
import { listenToPointers } from "./input/pointers.js";
import * as overlay from "./overlay.js";
import { Player } from "./player.js";
import { explain } from "./problem.js";
import { StreamedScene } from "./streamed_scene.js";
import { homeView } from "./view.js";

const LOST = "The graphics card was reset. The scene will return; if it does not, reload the page.";

const { element } = overlay;
const canvas = /** @type {HTMLCanvasElement} */ (element("scene"));
const address = new URL(location.href);
/** @type {Player} */
let player;
/** @type {{name: string, notes: import("./tsplat/notes.js").Notes, linked: boolean} | undefined} */
let current;
/** Files are numbered as they are asked for, so that a slow one cannot displace a later one. */
const openings = { asked: 0, shown: 0 };

/**
 * Opens a file. The earlier scene stays until this one's header proves good.
 * @param {import("./tsplat/byte_stream.js").Source} source
 * @param {string} name
 * @param {string} title
 */
async function open(source, name, title) {
  const opening = ++openings.asked;
  try {
    const scene = await load(source, name);
    if (opening < openings.shown) return scene.close();
    openings.shown = opening;
    const { notes } = scene.header;
    current = { name, notes, linked: !(source instanceof Blob) };
    element("link").hidden = !current.linked;
    overlay.showTitle(title);
    overlay.showMessage("");
    player.show(scene, viewOf(notes, current.linked ? location.hash : ""));
  } catch (error) {
    if (opening >= openings.shown) fail(error, name);
  }
}

/**
 * @param {import("./tsplat/byte_stream.js").Source} source
 * @param {string} name
 */
async function load(source, name) {
  const dropped = source instanceof Blob;
  const signed = dropped && (await source.slice(1, 8).text()) === "TSVIDEO";
  if (!signed && !/\.tsvideo($|[?#])/i.test(name)) return StreamedScene.open(source);
  const { Video } = await import("./video/video.js");
  return Video.open(source, dropped ? undefined : frameAt(address));
}

/**
 * @param {unknown} error
 * @param {string} [name] of the file
 */
function fail(error, name) {
  overlay.showProgress(1);
  overlay.showMessage(name ? `${name}: ${explain(error)}` : explain(error));
}

/**
 * @param {import("./tsplat/notes.js").Notes} notes
 * @param {string} hash
 */
function viewOf(notes, hash) {
  return viewIn(hash, homeView(notes, canvas.clientHeight > canvas.clientWidth), notes.up);
}

/** @param {import("./view.js").View} [view] none for the home view */
function linkTo(view) {
  const link = new URL(location.href);
  link.hash = view && current ? hashOf(view, current.notes.up) : "";
  return link.href;
}

/** @param {import("./view.js").View} [view] */
function remember(view) {
  if (current?.linked) history.replaceState(null, "", linkTo(view));
}

function goHome() {
  if (current) player.jump(viewOf(current.notes, ""));
  remember();
}

function toggleFlying() {
  player.flying = !player.flying;
  overlay.showMode(player.flying);
}

function dismiss() {
  overlay.showMessage("");
  overlay.showHelp(false);
}

function listen() {
  const help = () => overlay.showHelp();
  const link = () => overlay.copyLink(linkTo(player.view));
  const buttons = { home: goHome, fly: toggleFlying, full: overlay.toggleFullscreen, link, help };
  for (const [id, action] of Object.entries(buttons)) element(id).onclick = action;
  element("full").hidden = !document.fullscreenEnabled;
  element("buttons").hidden = false;
  listenToKeys(player, { h: goHome, home: goHome, f: toggleFlying, "?": help, escape: dismiss });
  listenToPointers(canvas, player);
  listenToDrops((file) => open(file, file.name, file.name));
  addEventListener("hashchange", () => {
    if (current) player.jump(viewOf(current.notes, location.hash));
  });
}

try {
  document.body.classList.toggle("bare", address.searchParams.has("bare"));
  element("dismiss").onclick = dismiss;
  player = new Player(canvas, {
    progress: overlay.showProgress,
    rest: remember,
    context: (lost) => overlay.showMessage(lost ? LOST : ""),
    fail: (error) => fail(error, current?.name),
  });
  listen();
  const { source, name, own } = sceneAt(address, canvas.dataset.scene ?? "");
  open(source, name, own ? document.title : name);
} catch (error) {
  fail(error);
}
