import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name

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
    """Dotted names, wherever the statement stands. `from a import b` gives a.b."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (
            "." * node.level + ".".join(filter(None, (node.module, alias.name))) for alias in node.names
        )
    only_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_types and not for_types else ast.iter_child_nodes(node):
        yield from imports(child, for_types)


def imported_by(folder, for_types=False):
    trees = [ast.parse(file.read_bytes()) for file in folder.rglob("*.py")]
    tops = {name.partition(".")[0] for tree in trees for name in imports(tree, for_types)}
    return tops - {"", *sys.stdlib_module_names}


def modules_imported(folders):
    """For each module of these packages."""
    names = {}
    for folder in folders:
        for file in folder.rglob("*.py"):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            names[".".join(parts).removesuffix(".__init__")] = [
                resolve_name(name, ".".join(parts[:-1]))
                for name in imports(ast.parse(file.read_bytes()), False)
            ]
    return {
        module: {name if name in names else name.rpartition(".")[0] for name in imported} - {module}
        for module, imported in names.items()
    }


def import_circle(folders):
    return circle_in(modules_imported(folders))


def circle_in(needs):
    """Some that need each other in turn, if there are any."""
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_modules_import_each_other_in_a_circle(root):
    assert import_circle(root / folder for folder in PACKAGES.values()) == []


@pytest.mark.parametrize("package", ["edge_gru", "edge_gru_export"])
def test_no_folders_import_each_other_in_a_circle(root, package):
    """Within each folder, all that a subfolder imports counts as one."""
    needs = defaultdict(set)
    for module, imported in modules_imported([root / PACKAGES[package]]).items():
        for ours, theirs in ((module.split("."), other.split(".")) for other in imported):
            apart = (n for n in range(1, min(len(ours), len(theirs)) + 1) if ours[:n] != theirs[:n])
            if depth := next(apart, None):
                needs[".".join(ours[:depth])].add(".".join(theirs[:depth]))
    assert circle_in(needs) == []


def test_a_circle_through_a_function_is_found(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("from package import first")
    (package / "first.py").write_text("from .second import late")
    (package / "second.py").write_text("def late():\n    from package import NAME")
    assert set(import_circle([package])) == {"package", "package.first", "package.second"}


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
