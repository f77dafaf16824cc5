"""Checks the host's declaration of a kernel's struct against the C++ one, by static assertions."""

import subprocess

from tilesplat.raster.cuda.arguments import Floats, Pointer, Struct, Unsigned

from . import build

_TESTS = {
    Pointer: "std::is_pointer_v<{0}>",
    int: "std::is_same_v<{0}, int>",
    Unsigned: "std::is_same_v<{0}, unsigned>",
    float: "std::is_same_v<{0}, float>",
    Floats: "alignof({0}) == 4 && !std::is_integral_v<std::remove_all_extents_t<{0}>>",
}
_checked = set()


def mismatch(kernel, declared):
    """Returns the compiler's complaint, if there is one. No define changes a struct."""
    key = kernel.source.path, kernel.name, declared
    if key in _checked:
        return None
    lines = [f"using Given = decltype(job_of(tilesplat::{kernel.name}));"]
    lines.append(f'static_assert(sizeof(Given) == {declared.size}, "the size differs");')
    for path, kind, offset, size in _leaves(declared):
        own = f"decltype(Given::{path})" if "." not in path else f"decltype(Given().{path})"
        tests = f"offsetof(Given, {path}) == {offset} && sizeof({own}) == {size}"
        lines.append(f'static_assert({tests} && {_TESTS[kind].format(own)}, "{path} differs");')
    headers = '#include <cstddef>\n#include <type_traits>\n#include "cuda.h"\n'
    command = [build.COMPILER, *build.COMMON, *build.KERNEL, "-I", build.HERE, "-fsyntax-only"]
    text = headers + kernel.source.text() + "\n".join(lines)
    done = subprocess.run([*command, "-x", "c++", "-"], input=text, text=True, capture_output=True)
    if done.returncode:
        return done.stderr
    _checked.add(key)
    return None


def _leaves(declared, prefix="", start=0):
    for name, kind, offset, size, float_names in declared.members:
        if float_names:
            for index, own in enumerate(float_names):
                yield prefix + own, float, start + offset + 4 * index, 4
        elif isinstance(kind, type) and issubclass(kind, Struct):
            yield from _leaves(kind, f"{prefix}{name}.", start + offset)
        else:
            yield prefix + name, kind, start + offset, size
