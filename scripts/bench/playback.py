"""How fast the player's workers decode splat video, in headless Chromium."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from ...viewer.access import AccessPolicy, Address
from ...viewer.player.publishing import Site
from ...viewer.player.server import serving
from ..console.progress import say
from ..console.tables import Row
from .player import chromium

if TYPE_CHECKING:
    from playwright.sync_api import Browser

PASSES = 3  # the first also downloads the file and warms the compiler up, and is not counted
MOST_FRAMES = 60
# Through the page's own workers, so checksums and messages are counted too. Nothing is drawn.
_DECODE = """async ([workers, passes, most]) => {
  const { Frames } = await import("./player/video/frames.js");
  const url = new URL("scene.tsvideo", location).href, times = [];
  const frames = await Frames.open({ url, mode: "same-origin" }, workers);
  for (let pass = 0; pass < passes; pass++) {
    for (let number = 0; number < Math.min(frames.header.frames, most); number++) {
      const began = performance.now();
      let lost;
      do ({ lost } = await frames.step(number));
      while (frames.held !== number && !lost);
      if (lost) continue;
      const { whole, count, degree } = await frames.take(false);
      if (pass) times.push({ key: whole, count, degree, ms: performance.now() - began });
    }
  }
  frames.close();
  return times;
}"""


def playback_tables(videos: Sequence[Path]) -> Iterator[tuple[str, Sequence[Row]]]:
    """Each is a .tsvideo, or a folder of frames."""
    with chromium() as browser:
        yield "Decoding in the player", [row for video in videos for row in _rows(browser, video)]


def _rows(browser: "Browser", video: Path) -> Iterator[Row]:
    say(f"Decoding {video.name} in the browser")
    with (
        Site(video, video.name).files() as files,
        serving(files, access := AccessPolicy(Address(port=0))),
        browser.new_page() as page,
    ):
        page.goto(access.url + "?scene=none")
        for workers in sorted({1, min(os.cpu_count() or 1, 4)}):
            frames = page.evaluate(_DECODE, [workers, PASSES, MOST_FRAMES])
            keys, predicted = ([f["ms"] for f in frames if f["key"] == k] for k in (True, False))
            yield {
                "video": video.name,
                "Gaussians": max(frame["count"] for frame in frames),
                "SH degree": max(frame["degree"] for frame in frames),
                "workers": workers,
                "key frame (ms)": float(median(keys)),
                "predicted (ms)": float(median(predicted)) if predicted else "none",
                "frames a second": 1000 * len(frames) / sum(keys + predicted),
            }
