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


_CODES = {int: "i", Unsigned: "I", float: "f", Pointer: "Q"}  # any other member is packed as bytes
_ADDRESS_BYTES = 8


@dataclass_transform(kw_only_default=True)
class Struct:
    """Its fields are given by keyword. `data` is its bytes, in which placeholders are zero."""

    members: ClassVar[tuple[Member, ...]]
    size: ClassVar[int]
    alignment: ClassVar[int]
    _format: ClassVar[struct.Struct]
    _converted: ClassVar[tuple[tuple[int, Member], ...]]  # those that are not plain numbers

    def __init_subclass__(cls) -> None:
        members, codes, end, cls.alignment = [], "=", 0, 4
        hints = get_type_hints(cls, include_extras=True)
        for name in cls.__annotations__:
            assert name not in ("data", "placeholders", *Struct.__annotations__), "it is taken"
            kind, size, alignment, float_names = hints[name], 4, 4, ()
            if kind == Pointer:
                kind, size, alignment = Pointer, _ADDRESS_BYTES, _ADDRESS_BYTES
            elif isinstance(kind, type) and issubclass(kind, Struct):
                size, alignment = kind.size, kind.alignment
            elif kind not in _CODES:
                kind, (_, floats) = Floats, get_args(kind)
                float_names = () if isinstance(floats, int) else tuple(floats)
                size = 4 * (len(float_names) or floats)
            offset = end + -end % alignment
            members.append(Member(name, kind, offset, size, float_names))
            codes += f"{offset - end}x" + _CODES.get(kind, f"{size}s")
            end, cls.alignment = offset + size, max(cls.alignment, alignment)
        cls.members, cls.size = tuple(members), end + -end % cls.alignment
        cls._format = struct.Struct(f"{codes}{cls.size - end}x")
        plain = int, Unsigned, float
        cls._converted = tuple((i, m) for i, m in enumerate(members) if m.kind not in plain)

    def __init__(self, **fields: Any) -> None:
        """A sharded step makes dozens of these, so all the fields are packed by one call."""
        if (names := type(self).__annotations__.keys()) != fields.keys():
            raise TypeError(
                f"{type(self).__name__} lacks, or has no, {sorted(names ^ fields.keys())}"
            )
        vars(self).update(fields)  # which also keeps the tensors' memory alive
        self.placeholders: list[tuple[int, Placeholder | FloatsPlaceholder]] = []  # by byte offset
        values = [fields[name] for name in names]
        for index, member in self._converted:
            try:
                values[index] = self._convert(member, values[index])
            except (TypeError, AttributeError) as error:
                raise TypeError(f"{type(self).__name__}.{member.name}: {error}") from error
        try:
            self.data = self._format.pack(*values)
        except struct.error as error:
            raise TypeError(f"{type(self).__name__}.{self._misfit(values)}: {error}") from error

    def _convert(self, member: Member, value: Any) -> int | bytes:
        _, kind, offset, size, _ = member
        if kind is Pointer:
            if type(value) is Placeholder:
                self.placeholders.append((offset, value))
                return 0
            return 0 if value is None else value.data_ptr()
        if kind is Floats:
            deferred = isinstance(value, FloatsPlaceholder)
            floats = bytes(4 * value.count) if deferred else np.asarray(value, np.float32).tobytes()
            if len(floats) != size:
                raise TypeError(f"it takes {size // 4} floats, not {len(floats) // 4}")
            if deferred:
                self.placeholders.append((offset, value))
            return floats
        if type(value) is not kind:
            raise TypeError(f"it takes a {kind.__name__}, not a {type(value).__name__}")
        for at, inner in value.placeholders:
            self.placeholders.append((offset + at, inner))
        return value.data

    def _misfit(self, values: list[Any]) -> str | None:
        """Returns the name of the first member that cannot hold its value."""
        for member, value in zip(self.members, values, strict=True):
            try:
                struct.pack(_CODES.get(member.kind, "s"), value)
            except struct.error:
                return member.name
        return None


class Buffer(Struct):
    """The argument of a command that is no kernel."""

    memory: Pointer
