"""Compiles the Cython modules. The rest of the packaging is in pyproject.toml."""

import os
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = {
    "cache": "spillcache",
    "encodings": "spillcache.encodings",
    "tiers": "spillcache.tiers",
    "tools": "spillcache.tools",
}
DECLARATIONS = Path("build/declarations")


def modules(suffix: str) -> dict[str, Path]:
    """The source files that end in `suffix`, by the name that they are imported as."""
    return {
        ".".join([package, *source.relative_to(folder).with_suffix("").parts]): source
        for folder, package in PACKAGES.items()
        for source in sorted(Path(folder).rglob(f"*{suffix}"))
    }


def link_declarations() -> None:
    """Lay the .pxd files out in the package's shape, where `cimport` looks for them."""
    shutil.rmtree(DECLARATIONS, ignore_errors=True)
    for name, source in modules(".pxd").items():
        link = DECLARATIONS.joinpath(*name.split(".")).with_suffix(".pxd")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source.resolve())
        for package in link.relative_to(DECLARATIONS).parents[:-1]:
            (DECLARATIONS / package / "__init__.py").touch()


def extensions() -> list[Extension]:
    """One extension module for each .pyx file."""
    return [
        Extension(
            name,
            [str(source)],
            include_dirs=["tiers"],
            depends=[str(header) for header in Path("tiers").glob("*.h")],
            extra_compile_args=["-O2", "-g0", "-fno-strict-aliasing", "-Wno-sign-compare"],
        )
        for name, source in modules(".pyx").items()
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
