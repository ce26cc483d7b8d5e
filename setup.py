"""Builds each ext/NAME.pyx as dstop._ext.NAME; the rest is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(f"dstop._ext.{source.stem}", [str(source)], include_dirs=["ext"], extra_compile_args=["-O2", "-g0"])
    for source in sorted(Path("ext").glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=["ext"],
        compiler_directives={"language_level": 3, "auto_pickle": False, "binding": False},
    )
)
