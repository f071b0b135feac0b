"""Imports run one way, and only the backends know which library is in use."""

import ast
import graphlib
import pathlib

import pytest

import anyols

PACKAGE = pathlib.Path(anyols.__file__).parent
LAYERS = [
    "_extras _forks _status",
    "_array",
    "_kernels",
    "_backends",
    "_rows",
    "_inputs _linalg",
    "_vcov",
    "_absorb",
    "_inference",
    "_report",
    "_fit",
    "_models _anova _compare plot",
    "_formula",
    "_lm sklearn",
    "__init__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (
                [node.module] if isinstance(node, ast.ImportFrom) else (alias.name for alias in node.names)
            )


@pytest.mark.parametrize(
    "layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")})
)
def test_imports(layer):
    files, name = (
        (PACKAGE / layer).rglob("*.py") if "." not in layer else [PACKAGE / layer],
        layer.removesuffix(".py"),
    )
    used = [module.split(".") for path in files for module in imports(path)]
    assert {parts[1] for parts in used if parts[0] == "anyols" and HEIGHT[parts[1]] >= HEIGHT[name]} <= {name}
    assert name == "_backends" or not {"cupy", "cupyx", "jax", "dask", "torch"} & {parts[0] for parts in used}


def test_no_module_imports_itself_through_others():
    def name_of(path):
        return ".".join(("anyols", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
            ".__init__"
        )

    modules = {name_of(path): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}

    def used_by(tree):
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield whole if (whole := f"{node.module}.{alias.name}") in modules else node.module

    graph = {name: set(used_by(tree)) & modules.keys() for name, tree in modules.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)
