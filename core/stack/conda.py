"""Installs one conda-forge package: `python -m core.stack.conda PACKAGE FOLDER`.

It is a process of its own because rattler is large, leaves threads behind, and can crash as Python ends.
"""

import asyncio
import os
import sys

import rattler


async def solve_and_link(package: str, folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(solve_and_link(*sys.argv[1:]))
    except Exception as error:
        print(str(error).partition("\n")[0], flush=True)
        os._exit(1)
    os._exit(0)
