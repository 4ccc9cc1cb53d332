"""Compiles the Cython modules. The rest of the packaging is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = {
    "cache": "spillcache",
    "encodings": "spillcache.encodings",
    "tiers": "spillcache.tiers",
}
DECLARATIONS = Path("build/declarations")


def link_declarations() -> None:
    """Lay the .pxd files out in the package's shape, where `cimport` looks for them."""
    for folder, package in PACKAGES.items():
        target = DECLARATIONS.joinpath(*package.split("."))
        target.mkdir(parents=True, exist_ok=True)
        (target / "__init__.py").touch()
        for link in target.glob("*.pxd"):
            link.unlink()
        for source in Path(folder).glob("*.pxd"):
            (target / source.name).symlink_to(source.resolve())


def extensions() -> list[Extension]:
    """One extension module for each .pyx file."""
    return [
        Extension(
            f"{package}.{source.stem}",
            [str(source)],
            include_dirs=["tiers"],
            depends=[str(header) for header in Path("tiers").glob("*.h")],
            extra_compile_args=["-O2", "-g0", "-fno-strict-aliasing", "-Wno-sign-compare"],
        )
        for folder, package in PACKAGES.items()
        for source in sorted(Path(folder).glob("*.pyx"))
    ]


if __name__ == "__main__":  # the compiler's worker processes may import this file
    link_declarations()
    setup(
        ext_modules=cythonize(
            extensions(),
            build_dir="build/generated",
            nthreads=os.cpu_count(),
            include_path=[str(DECLARATIONS)],
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "boundscheck": False,
                "cdivision": True,
            },
        ),
        options={
            "build_ext": {"parallel": os.cpu_count()},
        },
    )
