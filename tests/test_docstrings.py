"""Run the examples in the docstrings of the public names."""

import doctest
from importlib import import_module

import pytest

from sprylearn._catalog import MODULES

PUBLIC_OBJECTS = {
    f"{module_name}.{name}": getattr(module, name)
    for module_name in MODULES
    for module in [import_module(f"sprylearn.{module_name}")]
    for name in module.__all__
}


@pytest.mark.parametrize("name", [name for name, member in PUBLIC_OBJECTS.items() if ">>>" in (member.__doc__ or "")])
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for examples in doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, module=False):
        runner.run(examples)
    assert runner.tries
    assert not runner.failures
