"""Install conda-forge packages into a folder: conda.py DOWNLOADS PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(downloads: str, prefix: str, *specs: str) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, cache_dir=Path(downloads), show_progress=False)


if __name__ == "__main__":
    os.environ.setdefault("RATTLER_CACHE_DIR", sys.argv[1])
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)
