"""The resident memory that a piece of work adds at its peak, in a process of its own. For Linux."""

import os
import re
import sys
import warnings
from pathlib import Path

import torch

from tilesplat.codec import read_scene, write_scene
from tilesplat.scripts import cli

from .forking import CONTEXT


def added_bytes(work, *arguments):
    """`work` is one of the functions below."""
    answer = CONTEXT.SimpleQueue()
    process = CONTEXT.Process(target=_measure, args=(answer, work, arguments))
    process.start()
    process.join()
    assert process.exitcode == 0
    return answer.get()


def reading(path):
    read_scene(path)


def converting(source, target):
    write_scene(target, read_scene(source))


def training(*arguments):
    sys.argv = ["train-scene", *map(str, arguments)]
    try:
        cli.train_scene_main()
    except SystemExit as end:
        assert not end.code


def _measure(answer, work, arguments):
    os.environ["TILESPLAT_THREADS"] = "1"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("RssAnon")
    work(*arguments)
    answer.put(_resident("VmHWM") - _resident("RssFile") - before)  # files: the libraries' code


def _resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
