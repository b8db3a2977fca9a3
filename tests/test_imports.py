"""Imports point down the layers."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "src" / "sprylearn"
BASE_LAYERS = ["runtime", "validation", "stats", "distance", "estimator", "serialization"]
TOOLS = {"distributed", "model_selection", "plot"}  # these may import any family's private modules
PRIVATE_IMPORTS_ALLOWED = {("ensemble", "tree")}


def list_imports(path):
    """Return the components, after `sprylearn`, of each name that a module imports from the package."""
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name.split(".")[1:] for name in names if name.startswith("sprylearn.")]


def is_import_allowed(importer, imported):
    if importer[0] == "_kernels":
        return imported[0] == "_kernels"
    if imported[0] in ("_kernels", "_catalog"):
        return True
    if importer[0] == "_base":
        return imported[0] == "_base" and BASE_LAYERS.index(imported[1]) <= BASE_LAYERS.index(importer[1])
    if imported[0] in ("_base", importer[0]) or len(importer) == 1:
        return True
    is_private = len(imported) > 1 and imported[1].startswith("_")
    return not is_private or importer[0] in TOOLS or (importer[0], imported[0]) in PRIVATE_IMPORTS_ALLOWED


def test_python_imports_point_down():
    violations = [
        f"{path.relative_to(PACKAGE)} imports {'.'.join(imported)}"
        for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")])
        for imported in list_imports(path)
        if not is_import_allowed(path.relative_to(PACKAGE).parts, imported)
    ]
    assert not violations


def test_cython_files_import_only_kernels():
    for path in [*PACKAGE.rglob("*.pyx"), *PACKAGE.rglob("*.pxd")]:
        source = path.read_text("utf-8")
        assert source.count("from sprylearn") == source.count("from sprylearn._kernels"), path


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        ("_base/runtime/threads.py", "_base.stats.moments"),
        ("_base/stats/em.py", "cluster.KMeans"),
        ("_kernels/dispatch.py", "_base.runtime.threads"),
        ("mixture/_em_steps.py", "cluster._kmeans"),
    ],
)
def test_the_rule_rejects_an_upward_or_private_import(importer, imported):
    assert not is_import_allowed(importer.split("/"), imported.split("."))
