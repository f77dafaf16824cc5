"""Kernels' arguments. Each kernel takes one C++ struct, which a subclass of `Struct` declares again
by name and type. The tests' emulator checks every declaration against the C++ one."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    dataclass_transform,
    get_args,
    get_type_hints,
)

import numpy as np
from torch import Tensor

WORKSPACE = 0  # a replay's first tensor is int32 working memory, which its recording divides up


@dataclass(frozen=True, slots=True)
class Placeholder:
    """Stands in a recording for one of the tensors that a replay is given, or for part of one."""

    index: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first_word: int = 0

    def stride(self) -> tuple[int, ...]:
        return self.strides

    def words(self, first: int, count: int) -> "Placeholder":
        return Placeholder(self.index, (count,), (1,), self.first_word + first)

    def within(self, tensors: Sequence[Tensor | None]) -> Tensor | None:
        """Returns what it stands for, among the tensors of one replay."""
        tensor = tensors[self.index]
        if tensor is None or self.index != WORKSPACE:
            return tensor
        return tensor[self.first_word :][: math.prod(self.shape)].view(self.shape)


@dataclass(frozen=True, slots=True)
class FloatsPlaceholder:
    """Stands in a recording for one of the sequences of floats that a replay is given."""

    index: int
    count: int


Array = Tensor | Placeholder
Pointer = Array | None
Unsigned = Annotated[int, "unsigned"]
# Float32 values held in the struct itself. Annotate a field with their count, or with the C++ names
# that they have one by one.
Floats = np.ndarray | tuple[float, ...] | FloatsPlaceholder


class Member(NamedTuple):
    name: str
    kind: Any  # Pointer, int, Unsigned, float, Floats or a subclass of Struct
    offset: int
    size: int
    float_names: tuple[str, ...]


_SCALARS = {int: struct.Struct("i"), Unsigned: struct.Struct("I"), float: struct.Struct("f")}
_ADDRESS = struct.Struct("Q")


@dataclass_transform(kw_only_default=True)
class Struct:
    """Its fields are given by keyword. `data` is its bytes, in which placeholders are zero."""

    members: ClassVar[tuple[Member, ...]]
    size: ClassVar[int]
    alignment: ClassVar[int]

    def __init_subclass__(cls) -> None:
        members, end, cls.alignment = [], 0, 4
        hints = get_type_hints(cls, include_extras=True)
        for name in cls.__annotations__:
            assert name not in ("data", "placeholders", *Struct.__annotations__), "it is taken"
            kind, size, alignment, float_names = hints[name], 4, 4, ()
            if kind == Pointer:
                kind, size, alignment = Pointer, _ADDRESS.size, _ADDRESS.size
            elif isinstance(kind, type) and issubclass(kind, Struct):
                size, alignment = kind.size, kind.alignment
            elif kind not in _SCALARS:
                kind, (_, floats) = Floats, get_args(kind)
                float_names = () if isinstance(floats, int) else tuple(floats)
                size = 4 * (len(float_names) or floats)
            offset = end + -end % alignment
            members.append(Member(name, kind, offset, size, float_names))
            end, cls.alignment = offset + size, max(cls.alignment, alignment)
        cls.members, cls.size = tuple(members), end + -end % cls.alignment

    def __init__(self, **fields: Any) -> None:
        if (names := type(self).__annotations__.keys()) != fields.keys():
            raise TypeError(
                f"{type(self).__name__} lacks, or has no, {sorted(names ^ fields.keys())}"
            )
        vars(self).update(fields)  # which also keeps the tensors' memory alive
        self.placeholders: list[tuple[int, Placeholder | FloatsPlaceholder]] = []  # by byte offset
        data = bytearray(self.size)
        for member in self.members:
            try:
                self._pack(data, member, fields[member.name])
            except (TypeError, AttributeError, struct.error) as error:
                raise TypeError(f"{type(self).__name__}.{member.name}: {error}") from error
        self.data = bytes(data)

    def _pack(self, data: bytearray, member: Member, value: Any) -> None:
        _, kind, offset, size, _ = member
        if kind is Pointer:
            if isinstance(value, Placeholder):
                self.placeholders.append((offset, value))
            elif value is not None:
                _ADDRESS.pack_into(data, offset, value.data_ptr())
        elif kind is Floats:
            deferred = isinstance(value, FloatsPlaceholder)
            floats = bytes(4 * value.count) if deferred else np.asarray(value, np.float32).tobytes()
            if len(floats) != size:
                raise TypeError(f"it takes {size // 4} floats, not {len(floats) // 4}")
            data[offset : offset + size] = floats
            if deferred:
                self.placeholders.append((offset, value))
        elif kind in _SCALARS:
            _SCALARS[kind].pack_into(data, offset, value)
        elif type(value) is kind:
            data[offset : offset + size] = value.data
            self.placeholders += [(offset + at, inner) for at, inner in value.placeholders]
        else:
            raise TypeError(f"it takes a {kind.__name__}, not a {type(value).__name__}")


class Buffer(Struct):
    """The argument of a command that is no kernel."""

    memory: Pointer
