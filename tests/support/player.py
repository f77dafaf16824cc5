"""The player in a browser, behind a static host of the tests' own."""

import gzip
import io
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image

from tilesplat.codec.formats import open_scene
from tilesplat.splat.framing import field_of_view
from tilesplat.splat.painter import Painter, find_easel
from tilesplat.viewer.player.server import media_type
from tilesplat.viewer.player.site import page_files

from support.browser import PATIENCE

S3TC, BPTC = "WEBGL_compressed_texture_s3tc", "EXT_texture_compression_bptc"
FOLDER = "/some/sub path/"

# Hides extensions, lowers limits, and counts what the page asks of the GPU.
_SPY = """
const proto = WebGL2RenderingContext.prototype;
const { getExtension, getParameter } = proto;
proto.getExtension = function (name) {
  return HIDDEN.includes(name) ? null : getExtension.call(this, name);
};
proto.getParameter = function (name) {
  return (name === this.MAX_TEXTURE_SIZE && MAX_SIDE) || getParameter.call(this, name);
};
window.spied = { compressed: [], frames: 0, layers: 0 };
const spy = (owner, name, see) => {
  const real = owner[name];
  owner[name] = function (...all) { see(all); return real.apply(this, all); };
};
spy(proto, "compressedTexSubImage3D", (all) => spied.compressed.push(all[8]));
spy(proto, "texStorage3D", (all) => (spied.layers = Math.max(spied.layers, all[5])));
spy(window, "requestAnimationFrame", () => spied.frames++);
"""


class Host(ThreadingHTTPServer):
    """Has the page in a sub-folder, and whatever is put in `files`. Sets no special header."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = page_files("A scene")
        self.asked = []
        self.manner = "plain"  # or gzip, no length, hang up, or a URL to redirect to
        self.held_at = None  # a scene stops after this many bytes, until `released`
        self.released = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}{FOLDER.replace(' ', '%20')}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        name = urlsplit(self.path).path.replace("%20", " ").removeprefix(FOLDER) or "index.html"
        host.asked.append(name)
        is_scene = name.endswith(".tsplat")
        body, manner = host.files.get(name), host.manner if is_scene else "plain"
        if manner.startswith("http"):
            self.send_response(302)
            self.send_header("Location", manner)
            return self.end_headers()
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", media_type(name))
        if manner == "gzip":
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        if manner != "no length":
            self.send_header("Content-Length", str(len(body) + (manner == "hang up")))
        self.end_headers()
        with suppress(OSError):
            if is_scene and host.held_at:
                self.wfile.write(body[: host.held_at])
                body = body[host.held_at :]
                host.released.wait()
            self.wfile.write(body)
        return None

    def log_message(self, *_):
        pass


@contextmanager
def hosting():
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.released.set()
        host.shutdown()


@contextmanager
def tab(browser, width=128, height=96, hidden=(), max_side=0, **options):
    """Fails on leaving if the page threw, or if WebGL refused a call."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(3 * PATIENCE * 1000)
        context.add_init_script(
            f"{{ const HIDDEN = {list(hidden)}, MAX_SIDE = {max_side}; {_SPY} }}"
        )
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "INVALID_" in said.text and faults.append(said.text))
        yield page
        assert not faults


def settle(page, gaussians=None):
    """Waits until nothing more is due. Without a count, for the whole scene."""
    drawn = f"[data-gaussians='{gaussians}']" if gaussians else ":has(+ progress[hidden])"
    page.wait_for_selector(f"canvas[aria-busy=false]{drawn}", state="attached")


def message(page):
    page.wait_for_selector("#message")
    return page.text_content("#message-text")


def picture(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255


def hash_of(camera):
    """Of a camera that is wider than it is tall."""
    _, down, forward = camera.rotation
    vectors = {"eye": camera.position, "at": camera.position + forward, "up": -down}
    fields = [f"{name}={','.join(f'{n:.12f}' for n in v)}" for name, v in vectors.items()]
    return f"#{'&'.join(fields)}&fov={math.degrees(field_of_view(camera))}"


def view_in(url):
    fields = parse_qs(urlsplit(url).fragment)
    return {name: np.array(text.split(","), float) for name, (text,) in fields.items()}


def rasterized(scene, camera):
    scene = scene if hasattr(scene, "means") else open_scene(scene)
    return Painter(scene, find_easel("cpu")).draw(camera).color.clamp(0, 1).numpy()


def psnr(one, other):
    return -10 * math.log10(max(np.square(one - other).mean(), 1e-10))
