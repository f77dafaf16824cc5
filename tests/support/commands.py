"""Running the commands, in this process for speed or in their own for realism."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tilesplat.scripts import cli

BIN = Path(sys.executable).parent


@dataclass
class Result:
    code: int
    out: str
    err: str


def run_in_process(capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["tilesplat", *map(str, arguments)])
    threads = torch.get_num_threads()
    with pytest.raises(SystemExit) as leaving:
        cli.main()
    torch.set_num_threads(threads)
    return Result(leaving.value.code or 0, *capsys.readouterr())
