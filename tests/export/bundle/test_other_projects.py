"""An unedited bundle inside other people's projects.

Debian and PyPI lack ESP-IDF, Zephyr and PlatformIO's platforms. Stand-ins do with the folder what each one's
documentation says.
"""

import ctypes
import json
import re

import numpy as np
import pytest

from bundles import family_model, small_model
from edge_gru_export.bundle import write_bundle
from toolchains import check, require, require_programs

pytestmark = pytest.mark.slow
PLUG_IN = """
#include "net.hpp"
struct Processor { net_runner runner; };
extern "C" __attribute__((visibility("default"))) int process(const float *x, uint32_t steps, float *y)
{
    static Processor *processor = new Processor();
    net_runner copy = processor->runner;
    return processor->runner.feed(x, steps, y) || copy.reset();
}
"""
ESP_IDF_SCRIPT = """
macro(idf_component_register)
    message(STATUS registered)
    return()
endmacro()
include(${COMPONENT_DIR}/CMakeLists.txt)
"""
ESP_IDF = """
function(idf_component_register)
    cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    add_library(part STATIC ${given_SRCS})
    target_include_directories(part PUBLIC ${given_INCLUDE_DIRS})
    set(COMPONENT_LIB part PARENT_SCOPE)
endfunction()
set(COMPONENT_DIR ${FOLDER})
"""
ZEPHYR = """
macro(zephyr_library)
    add_library(part STATIC)
endmacro()
function(zephyr_library_sources)
    target_sources(part PRIVATE ${ARGN})
endfunction()
function(zephyr_library_compile_options)
    target_compile_options(part PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
    target_include_directories(part INTERFACE ${ARGN})
endfunction()
set(ZEPHYR_CURRENT_CMAKE_DIR ${FOLDER})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gru")
    write_bundle(small_model(seed=1), folder, "other")
    return write_bundle(small_model(), folder, "net").folder


def build_project(root, folder, lines, *options):
    require_programs("cmake", "make", "g++")
    (root / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.13)\nproject(app C CXX)\n{lines}\n"
    )
    check(["cmake", "-B", root / "build", f"-DFOLDER={folder}", "-DCMAKE_BUILD_TYPE=Debug", *options, root])
    check(["cmake", "--build", root / "build"])
    return root / "build"


def test_a_plug_in_links_and_exports_only_its_own_symbols(folder, tmp_path):
    (tmp_path / "plug.cpp").write_text(PLUG_IN)
    lines = """add_subdirectory(${FOLDER} gru)
    add_library(plug MODULE plug.cpp)
    target_compile_options(plug PRIVATE -std=c++11 -Wall -Wextra -Wpedantic -Wshadow -Werror)
    target_link_libraries(plug PRIVATE egru::net)"""
    plug_in = build_project(tmp_path, folder, lines) / "libplug.so"
    exported = check(["nm", "--dynamic", "--defined-only", "--demangle", plug_in])
    assert " process\n" in exported and not re.search("egru|net_", exported)
    x, y = np.random.default_rng(0).normal(size=(70, 5)).astype(np.float32), np.ones((70, 3), np.float32)
    assert not ctypes.CDLL(plug_in).process(x.ctypes, len(x), y.ctypes)
    np.testing.assert_array_equal(y, small_model().run(x))


@pytest.mark.parametrize("family", ["decoder", "tokens"])
def test_the_class_has_the_calls_of_any_model(family, tmp_path):
    require_programs("g++")
    write_bundle(family_model(family), tmp_path, "net", all_ops=True)
    check(["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", tmp_path / "net.hpp"])
    calls = [
        set(re.findall(pattern, (tmp_path / file).read_text()))
        for file, pattern in (("net.h", r"egru_status net_(\w+)\("), ("net.hpp", r"egru_status (\w+)\("))
    ]
    assert calls[0] == calls[1] | {"init"}


@pytest.mark.parametrize("flags", ["", "-fno-exceptions"])
def test_cpp_runs_on_the_emulated_board(flags, folder, tmp_path):
    require("cortex-m4")
    (tmp_path / "main.cpp").write_text("""#include <cstdio>
    #include <vector>
    #include "net.hpp"
    static net_runner runner;
    static std::vector<float> x(NET_INPUT_WIDTH, 0.5f), y(NET_OUTPUT_WIDTH);
    static struct Last { ~Last() { std::printf("%.9g", y[0]); } } last;
    int main() {
    #ifdef __cpp_exceptions
        try { throw runner.step(x.data(), y.data()); } catch (egru_status status) { return status; }
    #endif
        return runner.step(x.data(), y.data());
    }""")
    options = [f"MAIN={tmp_path}/main.cpp", "TARGET=cortex-m4", "CFLAGS=-O0", f"CXXFLAGS={flags}"]
    printed = check(["make", "-s", "-C", folder, "run", *options])
    assert printed == f"{small_model().run(np.full((1, 5), 0.5))[0, 0]:.9g}"


def test_esp_idf_can_read_the_component_as_a_script(folder, tmp_path):
    require_programs("cmake")
    (tmp_path / "expand.cmake").write_text(ESP_IDF_SCRIPT)
    assert "registered" in check(["cmake", f"-DCOMPONENT_DIR={folder}", "-P", tmp_path / "expand.cmake"])


@pytest.mark.parametrize("system", [ESP_IDF, ZEPHYR], ids=["esp-idf", "zephyr"])
def test_the_folder_is_a_component_and_a_module(system, folder, tmp_path):
    (tmp_path / "app.c").write_text('#include "net.h"\n#include "tests/other_test.c"\n')
    lines = "add_subdirectory(${FOLDER} gru)\nadd_executable(app app.c)\ntarget_link_libraries(app part)"
    build = build_project(tmp_path, folder, system + lines, "-DCMAKE_C_FLAGS=-DEGRU_LEAN=1")
    assert check([build / "app"]).startswith("PASS other")


def test_platformio_is_told_of_the_sources_and_no_others(folder):
    build = json.loads((folder / "library.json").read_text())["build"]
    nothing, *wanted = build["srcFilter"]
    found = {path for pattern in wanted for path in (folder / build["srcDir"]).glob(pattern.strip("+<>"))}
    assert nothing == "-<*>" and found == {folder / "net.c", folder / "other.c", *folder.glob("runtime/*.c")}
    assert (folder / build["includeDir"] / "net.h").exists()
