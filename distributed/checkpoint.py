"""Writing a checkpoint or a PLY, and reading a checkpoint, with all the ranks at once.

The file is the same single one that one device writes. Rank 0 makes it under a temporary name, each
rank writes its own rows, and rank 0 renames it. A rank that cannot reach the file sends its rows
through rank 0 instead. Reading is the mirror image.

Network file systems ask for three precautions.

- A client may write back a whole cached block, with stale bytes around its own. So a rank writes
  only the aligned blocks that its rows fill, and rank 0 writes those in which two ranks' rows meet.
- Other clients need not see a write until its file is closed. So a rank opens, syncs and closes the
  file within each message.
- A mounted object store keeps only one writer's copy. So rank 0 reads back both ends of each rank's
  part. If one is wrong, it writes another file by itself.
"""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from ..codec.ply import vertex_table
from ..splat.backends.parameters import Parameters
from ..splat.errors import InputError
from ..splat.io.atomic import TEMPORARY, atomic_file
from ..splat.io.memory import memory_errors
from ..splat.scene import PIECE, TableFile, TableFormat
from ..splat.train.checkpoint import StoredParameters, read_checkpoint, tables_of
from .comm import Communicator, int_tensor
from .messages import Fetch, ReadRows, Receive, Span, WriteRows
from .shard import Shard

BLOCK_BYTES = 2 << 20  # the largest unit in which Linux caches a file on x86-64: a huge page
# A rank's Gaussians for one message, about 100 MB. A slow disk must not look like a frozen rank,
# and Ctrl-C waits for the message.
ROUND = 16 * PIECE
_MARK = b"tilesplat partial"  # with a token, it stands in for the header until the rows are written
_HOST = torch.device("cpu")

Broadcast = Callable[..., Tensor]  # takes a message, and whatever only rank 0 has for it


def write_in_parallel(broadcast: Broadcast, pages: list[list[int]], target: TableFile) -> bool:
    """Rank 0's part of writing. `pages` has the Gaussians of each page of each rank. Returns False,
    with nothing changed, if the file must be written in the ordinary way."""
    counts = [sum(own) for own in pages]
    spans = _spans(target, counts)
    writing = {rank: own for rank, own in enumerate(spans) if any(span.stop for span in own)}
    if not writing:
        return False
    try:
        with atomic_file(target.path) as file:
            path, token = Path(file.name).absolute(), secrets.token_bytes(16)
            file.write(_MARK + token)
            file.truncate(len(target.header) + sum(counts) * sum(target.row_bytes))
            _sync(file)
            for start in range(0, max(counts), ROUND):
                stop, name = start + ROUND, os.fsencode(path)
                done = broadcast(WriteRows(name, token, target.format, writing, start, stop))
                writing = {rank: own for rank, own in writing.items() if done[rank]}
            with path.open("rb", buffering=0) as written:
                for rank, planned in enumerate(spans):
                    own = writing.get(rank) or [Span(s.offset, s.row_bytes) for s in planned]
                    for first, piece in _ends(broadcast, rank, pages[rank], own):
                        for span, data in zip(own, _encode(piece, target.format, own), strict=True):
                            _write_rest(file, written, span, first, data)
            file.seek(0)
            file.write(target.header)
    except OSError as error:
        if error.errno != errno.ESTALE:  # which is also how a mount reports a second writer
            raise
        return False
    return True


def _spans(target: TableFile, counts: Sequence[int]) -> list[list[Span]]:
    """Returns each rank's part of each table."""
    spans, offset = [[] for _ in counts], len(target.header)
    for row_bytes in target.row_bytes:
        for own, count in zip(spans, counts, strict=True):
            end = offset + count * row_bytes
            start, stop = offset + -offset % BLOCK_BYTES, end - end % BLOCK_BYTES
            own.append(
                Span(offset, row_bytes, start, stop) if start < stop else Span(offset, row_bytes)
            )
            offset = end
    return spans


def _ends(
    broadcast: Broadcast, rank: int, pages: list[int], spans: list[Span]
) -> Iterator[tuple[int, Parameters]]:
    """Fetches the Gaussians that a rank has not wholly written, and the first and last that it has.
    Yields them in pieces, each with its place among the rank's."""
    count = head = tail = sum(pages)
    if all(span.stop for span in spans):
        head = max((span.start - span.offset) // span.row_bytes for span in spans) + 2
        tail = min((span.stop - span.offset) // span.row_bytes for span in spans) - 1
    for start, stop in (0, head), (max(head, tail), count):
        for page, (begin, end) in enumerate(pairwise(accumulate(pages, initial=0))):
            for first in range(max(start, begin), last := min(stop, end), PIECE):
                fetch = Fetch(rank, page, first - begin, min(first + PIECE, last) - begin)
                yield first, Parameters.from_rows(broadcast(fetch))


def _write_rest(
    file: BinaryIO, written: BinaryIO, span: Span, first: int, data: memoryview
) -> None:
    """Writes the bytes of some rows that their rank has left out, and checks the others."""
    offset, inside = _locate(span, first, data)
    written.seek(offset + inside.start)
    if written.read(inside.stop - inside.start) != data[inside]:
        raise OSError(errno.ESTALE, "a worker's part of the file is missing")
    for outside in slice(0, inside.start), slice(inside.stop, None):
        file.seek(offset + outside.start)
        file.write(data[outside])


def _locate(span: Span, first: int, data: memoryview) -> tuple[int, slice]:
    """Returns the file offset of a rank's rows from `first` on, and the part of their `data` that
    the rank writes itself."""
    offset = span.offset + first * span.row_bytes
    return offset, slice(*(min(max(at - offset, 0), len(data)) for at in (span.start, span.stop)))


def _encode(piece: Parameters, kind: TableFormat, spans: list[Span]) -> list[memoryview]:
    tables = (
        tables_of(piece) if kind == "checkpoint" else [vertex_table(piece.to(_HOST).gaussians())]
    )
    if [table.nbytes for table in tables] != [len(piece) * span.row_bytes for span in spans]:
        # A PLY leaves out what cannot be drawn, and the ordinary writer says so.
        raise OSError(errno.ESTALE, "the rows do not fit their place")
    return [table.reshape(-1).view(np.uint8).data for table in tables]


def write_rows(comm: Communicator, shard: Shard, message: WriteRows) -> Tensor:
    """Every rank's part of writing. Returns [ranks]: whether each has succeeded.

    A rank that fails is not at fault yet. Rank 0 writes its rows instead, and if the cause is the
    disk, it meets the same error itself.
    """
    done = int_tensor([0] * comm.size)
    if spans := message.spans.get(comm.rank):
        with suppress(OSError, MemoryError), memory_errors(), _open_partial(message) as file:
            for first, piece in _own_pieces(shard, message.start, message.stop):
                for span, data in zip(spans, _encode(piece, message.format, spans), strict=True):
                    offset, inside = _locate(span, first, data)
                    file.seek(offset + inside.start)
                    file.write(data[inside])
            _sync(file)
            file.close()  # which may be the first to report an error
            done[comm.rank] = 1
    return comm.all_reduce("orders", done)


def _own_pieces(shard: Shard, start: int, stop: int) -> Iterator[tuple[int, Parameters]]:
    """Yields the pieces that begin from `start` to `stop` among the rank's Gaussians."""
    begin = 0
    for page in shard.pages:
        if begin < stop and start < begin + page.count:
            for index, piece in enumerate(shard.pager.read(page).pieces()):
                if start <= (first := begin + index * PIECE) < stop:
                    yield first, piece
        begin += page.count


@contextmanager
def _open_partial(message: WriteRows) -> Iterator[BinaryIO]:
    """Opens the file that rank 0 has just made, and raises OSError for any other."""
    path, mark = Path(os.fsdecode(message.path)), _MARK + message.token
    if TEMPORARY.fullmatch(path.name) and stat.S_ISREG((found := path.lstat()).st_mode):
        with path.open("r+b") as file:
            if os.path.samestat(found, os.fstat(file.fileno())) and file.read(len(mark)) == mark:
                yield file
                return
    raise FileNotFoundError(path)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def read_in_parallel(broadcast: Broadcast, ranks: int, stored: StoredParameters) -> None:
    """Rank 0's part of reading. Each rank receives an equal run of the file's Gaussians."""
    shares = list(pairwise(rank * len(stored) // ranks for rank in range(ranks + 1)))
    path = os.fsencode(stored.path.absolute())
    for skipped in range(0, max(stop - start for start, stop in shares), ROUND):
        runs = [(start + skipped, min(start + skipped + ROUND, stop)) for start, stop in shares]
        counts = broadcast(ReadRows(path, stored.fingerprint, runs)).tolist()
        for rank, ((start, stop), count) in enumerate(zip(runs, counts, strict=True)):
            for rows in stored.rows(start + count, stop):
                broadcast(Receive(rank), rows)


def read_rows(comm: Communicator, shard: Shard, message: ReadRows) -> Tensor:
    """Every rank's part of reading. Returns [ranks]: how many Gaussians each could read."""
    counts = int_tensor([0] * comm.size)
    for rows in _readable(message, *message.runs[comm.rank]):
        shard.receive(rows)
        counts[comm.rank] += len(rows)
    return comm.all_reduce("orders", counts)


def _readable(message: ReadRows, start: int, stop: int) -> Iterator[Tensor]:
    """Yields those rows, if this rank has the very file that rank 0 has checked."""
    with suppress(InputError, OSError, SafetensorError):
        if (path := Path(os.fsdecode(message.path))).is_file():
            stored = read_checkpoint(path).parameters
            if isinstance(stored, StoredParameters) and stored.fingerprint == message.fingerprint:
                yield from stored.rows(start, stop)
