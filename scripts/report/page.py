"""The report's HTML. Every piece of text passes through `escape` where it is placed."""

from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from statistics import fmean
from typing import Any

from ...codec.run.chart import chart
from ...splat.datasets.coordinates import ORIGIN_NOTE
from ...splat.io.shell import command_line
from ..console.progress import duration
from ..training.capture import describe_solve
from .gallery import Gallery, data_url
from .layout import COLORS, camera_layout
from .redaction import Redact, redactor
from .result import Result
from .run import Run
from .verdict import Verdict

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2329; background: #fff; margin: 0 auto;
  max-width: 72rem; padding: 1.5rem 1rem 3rem; overflow-wrap: anywhere }
h1 { margin: 0 0 1rem } h2 { margin: 2.2rem 0 .6rem; border-bottom: 1px solid #dde2e6 }
h3 { margin: 1rem 0 .4rem } figure, dd { margin: 0 }
dt, figcaption, .aside { color: #5a6670 }
.tiles { display: flex; flex-wrap: wrap; gap: .6rem }
.tiles div { background: #f1f4f6; border-radius: .4rem; padding: .6rem 1rem; flex: 1 1 7rem;
  display: flex; flex-direction: column; justify-content: space-between }
.tiles dd { font-size: 1.4rem; font-weight: 600 }
.facts { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.5rem }
.grid { display: grid; gap: 1rem 1.5rem;
  grid-template-columns: repeat(auto-fit, minmax(min(100%, var(--least, 26rem)), 1fr)) }
.curves { --least: 20rem } .curves svg { max-width: 36rem }
.verdict { font-size: 1.25rem; font-weight: 600; padding: .7rem .9rem; background: #f1f4f6;
  border-left: 4px solid #5a6670 }
.good { border-color: #1a7f4b; background: #eaf6ef }
.poor, .failed { border-color: #c4161c; background: #fcecec }
.warning { border-left: 4px solid #e69f00; background: #fdf6e7; padding: .5rem .9rem }
.warning b { display: block; font-weight: 600 }
svg, img { display: block; width: 100%; height: auto } img { margin-top: .8rem }
.layout { border: 1px solid #dde2e6 }
</style>
"""


def report_page(run: Run, metrics: Mapping[str, Any], result: Result, output: Path) -> str:
    name = Path(run.options.capture or "The demo").name
    redact = redactor(run.trainer.capture, [run.options.capture, run.options.init, output])
    here = Path()
    words = result.next_command(here)
    command = command_line("PHOTOS" if isinstance(w, Path) and w != here else w for w in words)
    facts = {term: redact(fact) for term, fact in _facts(run, metrics).items()}
    # A survey's coordinates say where it was made.
    notes = [n for n in result.notes if not n.remedy and not n.startswith(ORIGIN_NOTE)]
    parts = [
        f"{_HEAD}<title>{escape(name)}: training report</title>",
        f"<h1>{escape(name)}</h1>",
        *_verdict(result.verdict, command, redact),
        _terms("tiles", _headlines(metrics, result.trained)),
        f'<p class="aside">{escape(result.verdict.meaning)}</p>',
        *_views(result.shown, result.shown is not result.trained, redact),
        *_curves(run),
        *_cameras(run, result.shown, redact),
        "<h2>The run</h2>",
        _terms("facts", facts),
        *(f'<p class="aside">{escape(redact(note))}</p>' for note in notes),
        "</html>\n",
    ]
    return "\n".join(parts)


def _headlines(metrics: Mapping[str, Any], trained: Gallery) -> dict[str, str]:
    tiles = {}
    if "psnr" in metrics:
        tiles["Held-out PSNR"] = f"{metrics['psnr']:.2f} dB"
        tiles["Held-out SSIM"] = f"{metrics['ssim']:.3f}"
    if "aligned_psnr" in metrics:
        tiles["Held-out, exposure and pose fitted"] = f"{metrics['aligned_psnr']:.2f} dB"
    tiles[f"PSNR on {len(trained.psnrs)} training views"] = (
        f"{fmean(trained.psnrs.values()):.2f} dB"
    )
    tiles["Gaussians"], tiles["Steps"] = f"{metrics['gaussians']:,}", f"{metrics['steps']:,}"
    return tiles | {"Training time": duration(metrics["train_seconds"])}


def _verdict(verdict: Verdict, command: str, redact: Redact) -> Iterator[str]:
    yield f'<section id="verdict"><p class="verdict {verdict.grade}">{escape(verdict.headline)}</p>'
    for note in verdict.warnings:
        fact, remedy = escape(redact(note)), escape(redact(note.remedy))
        yield f'<p class="warning"><b>{fact}</b>{remedy}</p>'
    yield f"<p>Next, in this report's folder: <code>{escape(command)}</code></p></section>"


def _views(gallery: Gallery, held_out: bool, redact: Redact) -> Iterator[str]:
    count = len(gallery.psnrs)
    if held_out:
        yield f'<h2>Held-out views</h2><p class="aside">Of {count} that training never saw.'
    else:
        yield f'<h2>Training views</h2><p class="aside">Of a sample of {count}. The scene was'
        yield "fitted to these, so they flatter it: --eval holds some out for a fair score."
    yield 'Each has the render on the left, and the photo on the right.</p><div class="grid">'
    for title, names in ("Best", gallery.best()), ("Worst", gallery.worst()):
        if names:
            yield f'<section id="{title.lower()}"><h3>{title}</h3>'
            for name in names:
                url = data_url(gallery.pairs[name], "jpeg")
                yield f'<figure><img src="{url}" alt="The render beside the photo">'
                yield f"<figcaption>{escape(redact(name))}: {gallery.psnrs[name]:.2f} dB"
                yield "</figcaption></figure>"
            yield "</section>"
    yield "</div>"


def _curves(run: Run) -> Iterator[str]:
    position, history = run.trainer.state, run.history
    earlier = [sample for sample in history.samples if sample.step < position.step]
    losses = [(s.step, s.loss) for s in earlier] + [(position.step, position.loss)]
    counts = [(s.step, s.gaussians / 1000) for s in earlier]
    counts.append((position.step, len(run.trainer.model) / 1000))
    kind = "held-out" if run.trainer.capture.held_out_views else "training"
    yield '<h2>Curves</h2><div class="grid curves">'
    yield chart("Training loss", ("step", "smoothed loss"), {"": losses})
    if len(history.psnrs) > 1:
        yield chart(f"PSNR on a few {kind} views", ("step", "dB"), {"": history.psnrs})
    yield chart("Gaussians", ("step", "thousands"), {"": counts})
    yield '</div><p class="aside">The loss steps up each time that the photos grow in size.</p>'


def _cameras(run: Run, shown: Gallery, redact: Redact) -> Iterator[str]:
    legend = (f'<span style="color: {color}">●</span> {role}' for role, color in COLORS.items())
    yield f'<h2>Cameras</h2><p class="aside">{" &ensp; ".join(legend)}. &ensp; Any dots are'
    yield 'seed points. Point at a camera for its name.</p><div class="grid">'
    for title, picture in camera_layout(run.trainer.capture, shown.worst(), redact).items():
        yield f"<figure>{picture}<figcaption>{title}</figcaption></figure>"
    yield "</div>"


def _facts(run: Run, metrics: Mapping[str, Any]) -> dict[str, str]:
    capture = run.trainer.capture
    width, height = max((view.camera.width, view.camera.height) for view in capture.views)
    counts = f"{len(capture.training_views)} trained on, {len(capture.held_out_views)} held out"
    flags = (_flag(name, value) for name, value in run.options.given().items() if name != "capture")
    facts = {
        "Capture": run.options.capture,
        "Poses": run.solved and describe_solve(run.solved),
        "Views": f"{counts}, up to {width}x{height}",
        "Seed points": f"{len(capture.points):,}",
        "Flags": " ".join(flags),
        "Back end": metrics["backend"],
        "Peak memory": metrics["peak_memory_mb"] and f"{metrics['peak_memory_mb']:,} MB",
    }
    return {name: fact for name, fact in facts.items() if fact}


def _flag(name: str, value: object) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    text = ",".join(f"{x:g}" for x in value) if isinstance(value, tuple) else value
    return f"--{name} {text}"


def _terms(style: str, terms: Mapping[str, str]) -> str:
    rows = [f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in terms.items()]
    rows = [f"<div>{row}</div>" for row in rows] if style == "tiles" else rows
    return f'<dl class="{style}">{"".join(rows)}</dl>'
