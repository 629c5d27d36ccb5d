"""Describes the extension module to cffi. Its declarations are the C headers' own."""

import re
import sys
import sysconfig
from pathlib import Path

from cffi import FFI

# setuptools wants paths relative to the project.
SOURCES = Path("kernels/edge_gru_kernels/csrc")
HEADERS = ("egru.h", "egru_answers.h", "egru_format.h")
EXTENSION_ONLY = ("decimal_text.c", "result_rows.h", "result_rows.c")


def declarations(header: str) -> str:
    text = re.sub(
        r"#ifdef __cplusplus.*?#endif", "", (SOURCES / "include" / header).read_text(), flags=re.DOTALL
    )
    return re.sub(r"^#(?!define \w+ \d)(.*\\\n)*.*", "", text, flags=re.MULTILINE)


builder = FFI()
builder.cdef("".join(map(declarations, HEADERS)))
builder.cdef("size_t write_csv(char *text, const double *values, size_t rows, size_t columns);")
builder.cdef(SOURCES.with_name("result_rows.h").read_text())
builder.set_source(
    "edge_gru_kernels._native",
    "".join(f'#include "{header}"\n' for header in HEADERS)
    + "".join(SOURCES.with_name(name).read_text() for name in EXTENSION_ONLY),
    sources=sorted(path.as_posix() for path in SOURCES.rglob("*.c")),
    depends=sorted(path.as_posix() for path in SOURCES.rglob("*.h")),
    include_dirs=sorted({path.parent.as_posix() for path in SOURCES.rglob("*.h")}),
    extra_compile_args=["/O2", "/std:c11"]
    if sys.platform == "win32"
    else ["-O3", "-g0", "-fvisibility=hidden"],
    py_limited_api=not sysconfig.get_config_var("Py_GIL_DISABLED"),
)
