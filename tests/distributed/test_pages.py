"""The pager: what it returns, what it copies, and the order of its copies on a card."""

import errno
import random
import resource
import signal
from collections import deque
from functools import partial
from itertools import pairwise

import pytest
import torch

from tilesplat.distributed.pages import PREFETCH, LimitedPager, Schedule
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.parameters import Parameters

from emulator.device import Emulator
from support.cards import NEEDS_GPU, make_card

FLOATS, SLOTS, PAGE = 46, 8, 16


class Event:
    def __init__(self, card, work, after):
        self._card, self.work, self.after, self.done = card, work, after, False

    def ready(self):
        return self.done

    def wait(self):
        self._card.waits += 1
        while not self.done:
            self._card.run_one()


class RacingCard(Emulator):
    """Its streams run late, in any order that their events allow."""

    def __init__(self, seed):
        super().__init__()
        self._streams, self._random, self.waits = {}, random.Random(seed), 0

    def queue(self, work=None, after=(), stream="kernels"):
        speed = self._random.random() ** 4 + 1e-3
        self._streams.setdefault(stream, (deque(), speed))[0].append(
            event := Event(self, work, after)
        )
        return event

    def run_one(self):
        streams = self._streams.values()
        free = [(q, speed) for q, speed in streams if q and all(e.done for e in q[0].after)]
        event = self._random.choices(*zip(*free, strict=True))[0].popleft()
        event.done = True
        if event.work:
            event.work()

    def mark(self):
        return self.queue()

    def hold_until(self, event):
        self.queue(after=[event])

    def copier(self):
        name = object()
        return lambda target, source, after: self.queue(partial(target.copy_, source), after, name)


def paged(backend, folder, count):
    """A pager with that many pages, of which every other one ends in the middle of a block."""
    pager, generator = LimitedPager(backend, SLOTS * PAGE, folder), torch.Generator().manual_seed(0)
    assert pager.page_size(FLOATS) == PAGE
    rows = [torch.rand(PAGE - index % 2, FLOATS, generator=generator) for index in range(count)]
    return pager, {pager.add(Parameters.from_rows(part), loadable=True): part for part in rows}


def assert_acts_as_memory(backend, folder, launch=lambda kernel: kernel(), seed=0):
    """Random views read their pages and change most of them, sometimes two views at a time."""
    (pager, rows), choose, seen = paged(backend, folder, 24), random.Random(seed), []

    def read(parameters, expected):
        seen.append((parameters.values[:], expected))

    def update(parameters):
        parameters.values.blocks.add_(1)
        parameters.state.blocks.mul_(2)

    def project(schedule, count):
        for now, (page, _) in enumerate(schedule.requests[:count]):
            launch(partial(read, pager.resident(schedule, now), rows[page][:, :14].clone()))

    def adam(schedule, count):
        for now in filter(lambda _: choose.random() < 0.9, range(count, 2 * count)):
            launch(partial(update, pager.resident(schedule, now)))
            rows[schedule.requests[now][0]][:, :14] += 1
            rows[schedule.requests[now][0]][:, 14:] *= 2

    views = [choose.sample(list(rows), choose.choice([1, 3, 9, 20])) for _ in range(25)]
    steps = [(Schedule(view, later), len(view)) for view, later in pairwise(views)]
    while steps:
        together = [steps.pop(0) for _ in steps[: choose.choice([1, 2])]]
        for stage in project, adam:
            for step in together:
                stage(*step)
    waits = getattr(pager.card, "waits", 0)
    assert all(torch.equal(pager.read(page).rows(), rows[page]) for page in rows)
    launch(lambda: None)
    if pager.card:
        pager.card.mark().wait()
    assert seen and all(torch.equal(found.cpu(), expected) for found, expected in seen)
    assert pager.most_resident <= SLOTS * PAGE < pager.paged_out
    return waits


def test_pages_in_files_act_as_memory(tmp_path):
    assert_acts_as_memory(CpuBackend(), tmp_path)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("to_files", [False, True])
def test_a_card_s_copies_are_right_in_any_order_that_their_events_allow(seed, to_files, tmp_path):
    card = RacingCard(seed)
    waits = assert_acts_as_memory(CudaBackend(card), to_files and tmp_path, card.queue, seed)
    assert to_files or not waits


@NEEDS_GPU
@pytest.mark.parametrize("to_files", [False, True])
def test_pages_of_a_gpu_act_as_memory(to_files, tmp_path):
    assert_acts_as_memory(CudaBackend(make_card("gpu")), to_files and tmp_path)


def run(pager, pages, later=(), update=True):
    """Returns how many pages a step loaded and saved, counted in Gaussians."""
    before, schedule = (pager.paged_in, pager.paged_out), Schedule(pages, later)
    for now in range(len(pages) * (1 + update)):
        pager.resident(schedule, now)
    return pager.paged_in - before[0], pager.paged_out - before[1]


def test_a_view_that_fits_is_loaded_once_and_drawing_writes_nothing(tmp_path):
    pager, rows = paged(CpuBackend(), tmp_path, 30)
    pages = list(rows)
    assert run(pager, pages, update=False)[1] == 0
    run(pager, pages[:SLOTS])
    assert run(pager, pages[:SLOTS]) == (0, 0)


@pytest.mark.parametrize("on_card", [False, True])
def test_a_scan_too_long_to_fit_keeps_most_slots_for_the_same_pages(on_card, tmp_path):
    """Evicting the least recently used would write every page in every step."""
    backend, folder = (CudaBackend(Emulator()), None) if on_card else (CpuBackend(), tmp_path)
    pager, rows = paged(backend, folder, 20)
    pages, kept = list(rows), SLOTS - 1 - PREFETCH * on_card
    loaded, saved = [run(pager, pages, pages) for _ in range(3)][-1]
    assert saved <= (20 - kept) * PAGE and loaded <= 2 * (20 - kept) * PAGE


def test_pages_that_the_next_view_needs_outlast_the_others(tmp_path):
    pager, rows = paged(CpuBackend(), tmp_path, 12)
    first, second, third = (list(rows)[start : start + 4] for start in (0, 4, 8))
    for view in first, second, third:
        run(pager, view, later=first)
    assert run(pager, first) == (0, 0)


def test_a_page_that_cannot_be_written_or_is_cut_short_names_its_file(tmp_path):
    pager, rows = paged(CpuBackend(), tmp_path, 2)
    first, second = rows
    run(pager, [first])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as full:
            pager.evict_all()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (full.value.errno, full.value.filename) == (errno.EFBIG, str(first.home))
    second.home.write_bytes(b"short")
    with pytest.raises(OSError, match="cut short"):
        run(pager, [second])
