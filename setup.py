"""The part of the build that pyproject.toml cannot express: one cffi extension for Python 3.10 and later."""

from setuptools import setup

setup(
    cffi_modules=["kernels/edge_gru_kernels/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
