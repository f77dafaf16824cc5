"""`python -m gpu.kernels CARD WORD`: compiles the kernels whose file has the word in its name.

They stay in the cache, so the processes of the other parts do not each compile them.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tilesplat import raster
from tilesplat.codec.diagnosis import shipped_sources
from tilesplat.raster.cuda import hardware, requirements
from tilesplat.raster.cuda.loading import why_no_gpu

from .processes import CORES
from emulator import build


def compiler_for_card():
    if reason := why_no_gpu():
        sys.exit(f"There is no card to use: {reason}. Add --emulator to go on without one.")
    driver = hardware.find_driver()
    architecture = requirements.working_architecture(driver, driver.gpus[0])
    from tilesplat.raster.cuda.compiler import compiled  # it needs what has just been found

    return partial(compiled, architecture=architecture)


if __name__ == "__main__":
    card, word = sys.argv[1:]
    if card == "emulator":
        build.runtime()  # once, before the threads need it
    make = partial(build.kernels, checked=True) if card == "emulator" else compiler_for_card()
    sources = [source for source in shipped_sources() if word in source.path.name]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(make, sources))
    print(f"Compiled {len(sources)} builds of the kernels beside {raster.__path__[0]}")
