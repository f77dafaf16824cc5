"""`tilesplat doctor`: prints what codec/diagnosis.py finds."""

from typing import Annotated

from typer import Exit, Option


def doctor(
    architectures: Annotated[
        list[str] | None,
        Option("--compile", metavar="sm_XX", help="Only compile the CUDA kernels. Needs no card."),
    ] = None,
) -> None:
    """Report the back ends, and check each, and every kernel of a card."""
    if not (_compiles(architectures) if architectures else _passes()):
        raise Exit(1)


def _passes() -> bool:
    from ...codec.diagnosis import check_backends, check_families
    from ...raster.selfcheck import MAX_GRADIENT_ERROR, MIN_PSNR
    from ..console.tables import print_facts, print_table
    from ..system import check_environment, describe_system

    check_environment()
    print_facts(describe_system())
    rows, remedies = check_backends()
    limits = f"at least {MIN_PSNR:.0f} dB, gradients within {MAX_GRADIENT_ERROR:g}"
    print_table(f"Against the float64 back end `reference` ({limits})", rows)
    if families := check_families():
        print_table("The card's kernels, against the CPU's", families)
    if failed := any(str(row["check"]).startswith("FAILED") for row in rows + families):
        advice = (
            "Choose one that passed with --backend or TILESPLAT_SIMD, and report this as a bug."
        )
        print("\n" + "\n".join(remedies or [advice]))
    return not failed


def _compiles(architectures: list[str]) -> bool:
    from ...codec.diagnosis import compile_kernels
    from ...raster.records import SelfCheckError
    from ..console.progress import say
    from ..console.tables import print_table

    try:
        for title, rows in compile_kernels(architectures):
            print_table(title, rows)
    except SelfCheckError as error:
        say(f"error: {error.reason}")
        return False
    return True
