"""Installs one conda package, as a process of its own: ``python -m ebbtide.conda_install CHANNEL SPEC PREFIX CACHE``.

rattler's threads can outlive its calls, and then abort an interpreter that is shutting down
(https://github.com/PyO3/pyo3-async-runtimes/issues/40). So this process ends without shutting it down.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(channel: str, spec: str, prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=cache / "downloads", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4])))
    except Exception as error:  # rattler's errors share no narrower base
        sys.stderr.write(f"{error}\n")
        os._exit(1)
    os._exit(0)
