"""One view on its way through the CUDA pipeline. Keep in step with frame.cuh.

Nothing here waits for the card. Buffers are sized by a guess, and a view that overflows them is
drawn as if empty; its `Report` says how much room it needs.
"""

import struct
from typing import NamedTuple

from .arguments import Array, Floats, Placeholder
from .device import Kernel, Launch
from .kernel_table import Techniques, frame_kernels, median_kernel
from .recording import Recording
from .structs import (
    CELL_FLOATS,
    BinJob,
    BlendBackwardJob,
    BlendJob,
    MaskJob,
    MedianJob,
    MergeJob,
    Picture,
    Projected,
    Segments,
    Tiles,
)

BATCH = 1024
RUN = 4 * BATCH  # a tile with more entries is sorted in runs of this many, which are merged
MAX_ENTRIES = 2**31 - 2 * RUN  # places are 32-bit
HEADROOM = 1.3  # over what a view needed, for the views after it
BOX_FIELDS = 5
MOST_BOXES = 4  # that a thread of `bin` takes
RESIDENT_BLOCKS = 2048  # fills any card; kernels with an unknown amount of work stride over it
FINE_SIZE = 8
MOST_UNITS = 1024  # for each place of a fine tile in a macro-tile
# Segments beyond the first of each piece. With the most, the card is full of segments anyway.
SPARES_PER_BATCH, MOST_SPARES = 16, 1 << 14
HEADER = struct.Struct("5Q2iQfi")
REPORT_BYTES = HEADER.size
_HEADER_WORDS = HEADER.size // 4


class Report(NamedTuple):
    """What the kernels counted in one frame: the Header of frame.cuh."""

    entries: int
    fullest_tile: int
    overflowed: int
    pairs: int
    atomic_adds: int
    batches: int
    units: int
    spare_segments: int
    loss: float
    rejected: int

    @staticmethod
    def of(data: bytes) -> "Report":
        """Reads the first REPORT_BYTES of `data`."""
        return Report._make(HEADER.unpack_from(data))


class Capacity(NamedTuple):
    entries: int = 1 << 16
    merge_passes: int = 2  # each doubles the entries that one macro-tile may have

    @staticmethod
    def needed_by(report: Report, headroom: float = HEADROOM) -> "Capacity":
        if report.entries > MAX_ENTRIES:
            raise MemoryError(
                f"this view has {report.entries:,} overlaps of a Gaussian and a tile, and the limit"
                " is 2^31; draw it smaller, or with fewer or smaller Gaussians"
            )
        entries = min(rounded_up(int(report.entries * headroom) + BATCH), MAX_ENTRIES)
        return Capacity(entries, (int(report.fullest_tile * headroom) // BATCH).bit_length())

    def holding(self, report: Report) -> "Capacity":
        """Returns a capacity that holds the report too. It grows only when little room is left, so
        that buffers are seldom replaced."""
        needed = Capacity.needed_by(report)
        tight = report.entries * HEADROOM**0.5 > self.entries
        passes = max(self.merge_passes, needed.merge_passes)
        return Capacity(needed.entries if tight else self.entries, passes)


def rounded_up(size: int) -> int:
    """Rounds up to one of eight sizes in each octave, so that similar views share a recording."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step


class Frame:
    """Buffers for pictures of one size, in a recording's workspace. Pictures are [H, W, channels],
    with any strides."""

    def __init__(
        self,
        recording: Recording,
        techniques: Techniques,
        shape: tuple[int, ...],
        capacity: Capacity,
        differentiable: bool = False,
        halted: Array | None = None,
        cell: Floats | None = None,
    ) -> None:
        """`halted` is an int32 that an overflow sets. While set, it empties every frame."""
        self.capacity, self._techniques = capacity, techniques
        height, width, channels = shape
        self.kernels = frame_kernels(techniques, channels, cell is not None)
        self._cell = (0.0,) * CELL_FLOATS if cell is None else cell
        macro_width, macro_height = techniques.macro_size
        columns, rows = -(-width // macro_width), -(-height // macro_height)
        tiles, fines = columns * rows, macro_width * macro_height // FINE_SIZE**2
        whole_batches = capacity.entries // BATCH
        self._batches, self._fine_tiles = whole_batches + tiles, tiles * fines
        self._units = fines * min(whole_batches, MOST_UNITS) if capacity.merge_passes else 0
        lengths = (BATCH << doublings for doublings in range(capacity.merge_passes))
        self._merged_runs = [run for run in lengths if RUN <= run < MAX_ENTRIES]
        # The most wasteful tile has RUN + 1 entries, and takes 7 + 1 slots.
        self._slots = 7 * capacity.entries // RUN + tiles

        words = recording.empty
        self._checkpoint_words, self._segment_checkpoints = (1 + channels) * FINE_SIZE**2, 0
        segments = Segments(pieces=None, records=None, first_spare=0, spares=0)
        if differentiable:
            pieces = self._batches * fines // 4
            spares = min(SPARES_PER_BATCH * whole_batches, MOST_SPARES)
            records = words(pieces + spares, 8)
            segments = Segments(
                pieces=words(pieces, 2), records=records, first_spare=pieces, spares=spares
            )
            self._segment_checkpoints = 4 * spares + fines * whole_batches
        self.counters = words(_HEADER_WORDS + tiles + 1)
        self.tiles = Tiles(
            header=self.counters,
            halted=halted,
            keys=words(2 * capacity.entries),
            spare_keys=words(2 * capacity.entries if self._merged_runs else 0),
            tiles=words(3 * tiles),
            order=words(tiles),
            batch_tiles=words(self._batches),
            slots=words(4 * self._slots),
            lists=words(self._batches, fines, BATCH // 32),
            segments=segments,
            width=width,
            height=height,
            columns=columns,
            rows=rows,
            capacity=capacity.entries,
            tile_capacity=min(BATCH << capacity.merge_passes, MAX_ENTRIES),
        )

    def report(self, launch: Recording) -> None:
        """Reads the header back. Sizes are known after `bin`, and the rest at the end."""
        launch.read_back(self.counters, REPORT_BYTES)

    def trainer_fields(self) -> tuple[Placeholder, Placeholder]:
        """Returns the header's `loss` and `rejected`."""
        return self.counters.words(_HEADER_WORDS - 2, 1), self.counters.words(_HEADER_WORDS - 1, 1)

    def bin(self, launch: Recording, rows: Array, boxes: Array) -> None:
        kernels, count = self.kernels, rows.shape[0]
        self.projected = Projected.of(rows, boxes)
        launch.clear(self.counters)
        # Several spread the cost of a block's histogram, but there must be blocks to fill the card.
        self._boxes_per_thread = min(max(count >> 17, 1), MOST_BOXES)
        self._bin_blocks = kernels.bin.blocks_for(-(-count // self._boxes_per_thread))
        self._launch_bin(launch, fill=False)
        launch(kernels.scan, 1, self.tiles)

    def sort(self, launch: Launch) -> None:
        """Fills the tiles, sorts them, and lists their fine tiles."""
        kernels, tiles = self.kernels, self.tiles
        self._launch_bin(launch, fill=True)
        launch(kernels.sort_runs, -(-self._slots * BATCH // RUN), tiles)
        for run in self._merged_runs:
            launch(
                kernels.merge_runs,
                min(self._slots, RESIDENT_BLOCKS),
                MergeJob(tiles=tiles, run=run),
            )
        launch(
            kernels.list_fine_tiles, self._batches, MaskJob(projected=self.projected, tiles=tiles)
        )

    def blend(
        self,
        launch: Recording,
        background: Array | Floats | None,
        pictures: tuple[Array, Array],
        alpha: bool = False,
    ) -> None:
        """Writes the image and the transmittance, or with `alpha` one minus that. The background is
        an array on the card, three floats, or None for black."""
        kernels, (image, transmittance) = self.kernels, pictures
        self._blended = job = BlendJob(
            projected=self.projected,
            tiles=self.tiles,
            image=Picture.of(image),
            transmittance=Picture.of(transmittance),
            background=background if isinstance(background, Array) else None,
            plain_background=(0.0,) * 3 if isinstance(background, Array | None) else background,
            write_alpha=alpha,
            segment_checkpoints=launch.empty(self._segment_checkpoints, self._checkpoint_words),
            unit_checkpoints=launch.empty(self._units, self._checkpoint_words),
            units=launch.empty(self._units, 4),
            stops=launch.empty(self._units, 2),
            head_budget=self._techniques.head_budget,
            cell=self._cell,
        )
        launch(kernels.blend_heads, _blocks(kernels.blend_heads, self._fine_tiles), job)
        for kernel in kernels.blend_units, kernels.compose, kernels.blend_stops:
            launch(kernel, min(_blocks(kernel, self._units), RESIDENT_BLOCKS), job)

    def find_medians(self, launch: Launch, gaussians: Array) -> None:
        kernel = median_kernel(self._techniques)
        job = MedianJob(projected=self.projected, tiles=self.tiles, gaussians=gaussians)
        launch(kernel, _blocks(kernel, self._fine_tiles), job)

    def blend_backward(
        self,
        launch: Launch,
        v_image: Array,
        v_transmittance: Array | None,
        absgrad: bool,
        sums: Array,
    ) -> None:
        """Adds each Gaussian's moments and colour gradients to its row of `sums`."""
        kernels = self.kernels
        kernel = kernels.blend_backward_absgrad if absgrad else kernels.blend_backward
        job = BlendBackwardJob(
            forward=self._blended,
            v_image=Picture.of(v_image),
            v_transmittance=Picture.of(v_transmittance),
            sums=sums,
        )
        segments = self.tiles.segments
        launch(kernel, _blocks(kernel, segments.first_spare + segments.spares), job)

    def _launch_bin(self, launch: Launch, fill: bool) -> None:
        job = BinJob(
            projected=self.projected,
            tiles=self.tiles,
            boxes_per_thread=self._boxes_per_thread,
            fill=fill,
        )
        launch(self.kernels.bin, self._bin_blocks, job)


def _blocks(kernel: Kernel, warps: int) -> int:
    return kernel.blocks_for(32 * warps)
