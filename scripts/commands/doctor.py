"""`tilesplat doctor`: its flags. diagnosis.py does the work."""

from typing import Annotated

from typer import Exit, Option


def doctor(
    architectures: Annotated[
        list[str] | None,
        Option("--compile", metavar="sm_XX", help="Only compile the CUDA kernels. Needs no card."),
    ] = None,
) -> None:
    """Report the back ends, and check each, and every kernel of a card."""
    from ..diagnosis import check_backends, compile_kernels

    if not (compile_kernels(architectures) if architectures else check_backends()):
        raise Exit(1)
