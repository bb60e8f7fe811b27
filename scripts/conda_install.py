"""Installs one package from conda-forge, on a machine that has no micromamba."""

import argparse
import asyncio

import rattler


async def install(prefix: str, package: str, with_dependencies: bool) -> None:
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    if not with_dependencies:
        records = [record for record in records if record.name.normalized == package.partition("=")[0]]
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("package")
    options = parser.parse_args()
    asyncio.run(install(options.prefix, options.package, not options.no_deps))
