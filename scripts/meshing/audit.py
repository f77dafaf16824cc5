"""A mesh's audit, as lines to read and as JSON."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...codec.mesh.formats import read_mesh
from ...splat.errors import InputError
from ...splat.io.staging import staged, write_json
from ...splat.mesh.audit import Audit, audit
from ..console.progress import say
from ..console.tables import print_facts

VERSION = 1


def report_name(mesh: Path) -> str:
    return mesh.name + ".audit.json"


def audit_file(path: Path, out: Path | None, overwrite: bool) -> None:
    """Saves to `out`, or else beside the mesh if nothing is lost by it."""
    if out is not None and out.suffix.lower() != ".json":
        raise InputError(out, "an audit is saved as JSON.", "End the name with .json.")
    found = audit(read_mesh(path))
    print_audit(found)
    target = out or path.with_name(report_name(path))
    if out is None and os.path.lexists(target) and not overwrite:
        say(f"note: {target} is kept as it is. Save this audit with -o or --overwrite.")
        return
    with staged(target.parent, [target.name], overwrite) as stage:
        write_json(stage / target.name, report_of(path, path.stat().st_size, found))
    say(f"Wrote {target}")


def report_of(path: Path, size: int, found: Audit) -> dict[str, Any]:
    return {"version": VERSION, "file": path.name, "bytes": size, **asdict(found)}


def print_audit(found: Audit) -> None:
    winding = "consistent"
    if not found.consistent_winding:
        cure = "turning faces over would mend it" if found.orientable else "one-sided"
        winding = f"inconsistent at {found.misoriented_edges:,} edges; {cure}"
    elif found.volume is not None and found.volume < 0:
        winding += ", but inside out"
    closed = "yes" if found.watertight else "no"
    if found.volume is not None:
        closed += f", around a volume of {abs(found.volume):.6g}"
    repeated = f"{found.merged_vertices:,} repeated, {found.unused_vertices:,} unused"
    largest = f"the largest has {found.largest_component_faces:,} faces"
    print_facts(
        {
            "faces": f"{found.faces:,}",
            "vertices": f"{found.vertices:,} ({repeated})",
            "components": f"{found.components:,} ({largest})",
            "boundary edges": f"{found.boundary_edges:,} (loops: {found.boundary_loops:,})",
            "non-manifold edges": f"{found.non_manifold_edges:,}",
            "non-manifold vertices": f"{found.non_manifold_vertices:,}",
            "degenerate faces": f"{found.degenerate_faces:,}",
            "duplicate faces": f"{found.duplicate_faces:,}",
            "winding": winding,
            "watertight": closed,
        }
    )
