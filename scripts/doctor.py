"""`tilesplat doctor`: what this machine can run, each back end checked against the reference."""

from typer import Exit

from .tables import print_facts, print_table


def doctor() -> None:
    """Report the back ends, and check each against the reference."""
    from ..raster.backends import runnable_backends
    from ..raster.selfcheck import MAX_GRADIENT_ERROR, MIN_PSNR, self_check
    from .system import check_environment, describe_system

    check_environment()
    print_facts(describe_system())
    checks = {name: self_check(backend) for name, backend in runnable_backends().items()}
    rows = [
        {
            "back end": name,
            "picture (dB)": check.psnr,
            "gradient error": f"{check.worst_gradient_error:.1e}",
            "check": "ok" if check.passed else "FAILED",
        }
        for name, check in checks.items()
    ]
    limits = f"at least {MIN_PSNR:.0f} dB, gradients within {MAX_GRADIENT_ERROR:g}"
    print_table(f"Against the float64 back end `reference` ({limits})", rows)
    if not all(check.passed for check in checks.values()):
        print("\nSet TILESPLAT_SIMD to an instruction set that passed, and report this as a bug.")
        raise Exit(1)
