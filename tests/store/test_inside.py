import ast
import configparser
import re
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import numpy as np
import pytest

import volgrid
import volgrid.store
from volgrid.errors import InputError


@pytest.mark.parametrize("inside", ["p", "p/1", "p/1/T1"])
def test_a_folder_inside_a_store_is_no_store(inside, tmp_path):
    store = volgrid.create(tmp_path)
    store.write("p/1/T1", np.zeros((2, 3, 4), "i2"), grid=volgrid.Grid.unoriented((2, 3, 4)))
    before = (tmp_path / inside / "zarr.json").read_bytes()
    for call in (volgrid.open, volgrid.create):
        with pytest.raises(InputError, match=r"inside a store|not a volgrid store"):
            call(tmp_path / inside)
    assert (tmp_path / inside / "zarr.json").read_bytes() == before


PACKAGE = Path(volgrid.__file__).parent
STORE = PACKAGE / "store"


def private_names(source):
    """Of the methods, the fields and the attributes that it defines or uses."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.ClassDef):
            names.update(member.name for member in node.body if isinstance(member, ast.FunctionDef))
            names.update(member.target.id for member in node.body if isinstance(member, ast.AnnAssign))
    return {name for name in names if re.match("_[a-z]", name)} - {"_asdict", "_replace", "_repr_html_"}


def trespasses(source, private):
    """The lines on which one of those names is taken from anything but the code's own object."""
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute) and node.attr in private]
    return [node.lineno for node in nodes if ast.unparse(node.value) not in ("self", "cls", "super()")]


def test_nothing_outside_reads_a_private_attribute_of_the_stores_objects():
    # Only the objects of the top folder ever leave the store.
    private = {name for path in STORE.glob("*.py") for name in private_names(path.read_text("utf-8"))}
    assert {"_storage", "_record", "_layout", "_forget_keys"} <= private
    assert trespasses("self._storage\nself.store._storage\nscan._record", private) == [2, 3]
    outside = [path for path in PACKAGE.rglob("*.py") if STORE not in path.parents]
    assert [f"{path}:{line}" for path in outside for line in trespasses(path.read_text("utf-8"), private)] == []


def interface_modules():
    return {*re.findall(r"^ {4}(\w+) {2,}", volgrid.store.__doc__, re.MULTILINE), "nifti_arrays"}


def test_the_import_rule_allows_the_modules_that_the_docstring_lists():
    config = configparser.ConfigParser()
    config.read(PACKAGE.parent / "setup.cfg")
    rules = config["importlinter:contract:store"]["ignored_imports"]
    assert set(re.findall(r"^volgrid\.\*\* -> volgrid\.store\.(\S+)", rules, re.MULTILINE)) == interface_modules()


def test_no_inner_name_is_taken_through_an_interface_module():
    """An import rule cannot see this: `from volgrid.store.listing import ScanRecord` names an allowed module."""
    inner = ("records", "storage", "layout", "commits", "catalog", "edits", "arrays", "salts")
    allowed = {f"volgrid.store.{name}" for name in interface_modules()}
    taken = []
    for path in PACKAGE.rglob("*.py"):
        if STORE in path.parents:
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in allowed:
                taken += [getattr(import_module(node.module), alias.name) for alias in node.names]
    homes = {value.__name__ if ismodule(value) else getattr(value, "__module__", "") for value in taken}
    assert "volgrid.store.keys" in homes
    assert not [home for home in homes if home.startswith(tuple(f"volgrid.store.{name}" for name in inner))]
