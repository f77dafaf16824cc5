"""Meshing, measured on the real command in a process of its own."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...codec.cameras_json import read_cameras
from ...codec.mesh.fidelity import report_name
from ...codec.mesh.formats import read_mesh
from ...codec.run.folder import RunFolder
from ...splat.datasets.demo import write_demo_capture
from ...splat.datasets.formats import read_reconstruction
from ...splat.errors import InputError
from ...splat.mesh.open3d_loader import load_open3d
from ...splat.mesh.records import Mesh
from ..console.progress import say
from ..console.tables import Row
from .demo_surfaces import THRESHOLD, distances_to_mesh, surface_errors
from .training import run_command, run_training_command

DEMO_STEPS = 2000
_CHAMFER, _PSNR = "Chamfer", "splats (dB)"

Tables = Iterator[tuple[str, list[Row]]]


def demo_tables(runs: Sequence[Path] = (), steps: int = DEMO_STEPS) -> Tables:
    """Compares runs of the demo with the first. With none given, it trains a plain and a --surface
    run."""
    load_open3d()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        if not runs:
            write_demo_capture(capture := folder / "capture")
            runs = folder / "plain", folder / "--surface"
            for run, flags in zip(runs, ([], ["--surface"]), strict=True):
                run_training_command(capture, run, "--eval", f"--steps={steps}", *flags)
        for run in runs:
            rows.append(row := demo_row(run, *mesh_of(run, folder / "mesh.ply")))
            if len(rows) > 1:
                row["Chamfer, change (%)"] = 100 * (row[_CHAMFER] / rows[0][_CHAMFER] - 1)
                if row[_PSNR] and rows[0][_PSNR]:
                    row["splats, change (dB)"] = row[_PSNR] - rows[0][_PSNR]
    yield "Meshes of the demo, against its true surfaces; distances in thousandths", rows


def demo_row(run: Path, mesh: Mesh, report: dict[str, Any]) -> dict[str, Any]:
    cameras = [one.camera for one in read_cameras(RunFolder(run).cameras) if not one.held_out]
    errors, tiers = surface_errors(mesh, cameras), report.get("tiers")
    return {
        "run": run.resolve().name,
        _CHAMFER: 1000 * errors.chamfer,
        "mesh to truth": 1000 * errors.accuracy,
        "truth to mesh": 1000 * errors.completeness,
        f"F-score at {1000 * THRESHOLD:g}": errors.f_score,
        _PSNR: tiers and tiers[0]["psnr"],
        "plain mesh (dB)": tiers and tiers[-1]["psnr"],
    }


def capture_tables(run: Path, capture: Path) -> Tables:
    """Measures a real capture's mesh against the points that were triangulated for its poses."""
    points = read_reconstruction(capture, []).points.finite().positions
    if not len(points):
        raise InputError(capture, "has no triangulated points.", "Give a COLMAP capture.")
    with tempfile.TemporaryDirectory() as folder:
        mesh, report = mesh_of(run, Path(folder, "mesh.glb"))
    row = {
        "mesh (s)": report["meshing"]["seconds"],
        "whole command (s)": report["command_seconds"],
        "peak memory (MB)": report["peak_memory_mb"],
        "faces": report["faces"],
        "to the central points (% of their radius)": 100 * central_distance(mesh, points),
        "non-manifold edges": report["non_manifold_edges"],
        "degenerate faces": report["degenerate_faces"],
    }
    yield "Meshing", [row]
    names = {"tier": "drawn as", "psnr": "PSNR (dB)", "ssim": "SSIM", "bytes": "bytes"}
    if tiers := report.get("tiers"):
        yield "Fidelity", [{shown: tier[key] for key, shown in names.items()} for tier in tiers]


def central_distance(mesh: Mesh, points: np.ndarray) -> float:
    """Returns the median distance to the mesh of the half of the points nearest to their middle,
    over that half's radius."""
    away = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radius = np.median(away)
    return float(np.median(distances_to_mesh(mesh, points[away <= radius])) / radius)


def mesh_of(run: Path, out: Path) -> tuple[Mesh, dict[str, Any]]:
    """Returns the mesh as its file holds it, and its report."""
    say(f"Meshing {run}")
    began = time.perf_counter()
    run_command("mesh-scene", run.absolute(), "-o", out, "--overwrite")
    seconds = time.perf_counter() - began
    report = json.loads(out.with_name(report_name(out)).read_text())
    return read_mesh(out).triangles(), report | {"command_seconds": seconds}
