"""A worker's process, as `process_group.start_group` starts it."""

import json
import sys
from pathlib import Path

from .process_group import serve
from .processes import leave_with_parent

if __name__ == "__main__":
    rank, size, page_folder, store_file = json.loads(sys.argv[1])
    with leave_with_parent(rank):
        serve(rank, size, page_folder and Path(page_folder), Path(), Path(store_file))
