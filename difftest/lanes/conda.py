"""Programs from conda-forge, which need no root. `python -m` of this module does the fetching."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path
from typing import Any


async def _fetch(folder: Path, final: str, platform: str, specs: list[str]) -> None:
    import rattler

    own, cache = rattler.Subdir.current(), folder.with_name("cache")
    subdir = rattler.Subdir(platform) if platform else own
    # Another platform's programs get their C library from the sysroot that comes with them.
    assumed = {"CONDA_OVERRIDE_GLIBC": "2.34"} if str(subdir) != str(own) else {}
    os.environ.update(assumed)
    facts = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    facts = [item for item in facts if item.into_generic().name.normalized != "__archspec"]
    gateway = rattler.Gateway(cache_dir=cache)
    records = await rattler.solve(["conda-forge"], specs, gateway, [subdir, "noarch"], virtual_packages=facts)
    settings: dict[str, Any] = {"platform": subdir, "execute_link_scripts": False, "show_progress": False}
    await rattler.install(records, folder, cache, alternative_target_prefix=final, **settings)


if __name__ == "__main__":
    try:
        asyncio.run(_fetch(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]))
    except Exception as error:
        print(f"conda-forge: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # its threads may crash an orderly exit
