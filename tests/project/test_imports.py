import ast
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from setuptools.config.pyprojecttoml import load_file

import edge_gru

PACKAGES = {
    "edge_gru": "edge_gru",
    "edge_gru_export": "export/edge_gru_export",
    "edge_gru_kernels": "kernels/edge_gru_kernels",
}
RUN_A_MODEL = """
import sys, numpy
before = set(sys.modules)
import edge_gru
model = edge_gru.load("model.egru")
x = numpy.zeros((2, 5, 4), "float32")
model.run(x, lengths=[5, 3], threads=2), model.stream().step(x[0, 0]), model.stream(2).feed(x)
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


def imports(node, for_types):
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module.partition(".")[0]
    only_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_types and not for_types else ast.iter_child_nodes(node):
        yield from imports(child, for_types)


def imported_by(folder, for_types=False):
    trees = [ast.parse(file.read_bytes()) for file in folder.rglob("*.py")]
    return {name for tree in trees for name in imports(tree, for_types)} - sys.stdlib_module_names


@pytest.mark.parametrize(
    ("package", "lower"),
    [
        ("edge_gru", {"edge_gru_export", "edge_gru_kernels"}),
        ("edge_gru_export", {"edge_gru_kernels"}),
        ("edge_gru_kernels", set()),
    ],
)
def test_imports_run_one_way(root, package, lower):
    assert imported_by(root / PACKAGES[package], for_types=True) & (PACKAGES.keys() - {package}) == lower


def test_the_kernels_package_imports_only_numpy_and_cffi(root):
    assert imported_by(root / PACKAGES["edge_gru_kernels"]) == {"cffi", "edge_gru_kernels", "numpy"}


def test_loading_and_running_import_only_numpy_and_cffi(user_folder):
    edge_gru.export(user_folder / "model.pth", user_folder / "model.egru", layers="gru,last,fc")
    loaded = subprocess.check_output([sys.executable, "-c", RUN_A_MODEL], cwd=user_folder, text=True)
    assert set(loaded.split()) - {"numpy"} == {"_cffi_backend", "edge_gru", "edge_gru_kernels"}


def test_the_dependencies_are_the_packages_that_the_code_imports(root):
    project = load_file(root / "pyproject.toml")["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["export"]
    modules = set().union(*(imported_by(root / folder) for folder in PACKAGES.values())) - PACKAGES.keys()
    providers = packages_distributions()
    assert {canonicalize_name(providers[module][0]) for module in modules} == {
        Requirement(line).name for line in declared
    }
