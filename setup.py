"""The part of the build that pyproject.toml cannot express: one cffi extension for Python 3.10 and later."""

import sysconfig

from setuptools import setup

# A free-threaded Python cannot load the stable ABI, and gets a wheel for its own version.
STABLE_ABI = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp310"}

setup(
    cffi_modules=["kernels/edge_gru_kernels/build.py:builder"],
    options={"bdist_wheel": STABLE_ABI},
)
