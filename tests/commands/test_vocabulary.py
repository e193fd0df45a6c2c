"""One declaration of --subjects and --where, for every command that reads a store."""

import numpy as np
import pytest
import typer

import volgrid
from volgrid.cli import build_app

WRITE_THE_KEYS_GIVEN = {"ingest", "mv", "rm"}


def test_every_command_that_reads_a_store_takes_the_same_subjects_and_where():
    declarations = {}
    for name, command in typer.main.get_command(build_app()).commands.items():
        parameters = {one.name: one for one in command.params}
        if "store" in parameters and name not in WRITE_THE_KEYS_GIVEN:
            chosen = [parameters.get("subjects"), parameters.get("where")]
            declarations[name] = [one and (one.opts, one.multiple, one.help) for one in chosen]
    assert len(declarations) > 15
    assert {name for name, declared in declarations.items() if declared != declarations["ls"]} == set()
    assert all(declarations["ls"])


@pytest.fixture
def store(tmp_path):
    store = volgrid.create(tmp_path / "store")
    for subject, site, age in (("STS_001", "A", 50), ("STS_051", "B", 60)):
        voxels = np.ones((2, 3, 4), np.int16)
        store.write(f"{subject}/1/CT", voxels, grid=volgrid.Grid((2, 3, 4), np.eye(4)), meta={"site": site, "age": age})
    return store


@pytest.mark.parametrize("condition", ["site!=A", "age>=50", "age <= 50", "site~=A", "site==A", "age>50"])
def test_a_comparison_is_refused_and_not_taken_for_equality(cli, store, condition):
    outcome = cli("ls", store.url, "--where", condition)
    assert outcome.status == 2 and "STS" not in outcome.out


@pytest.mark.parametrize("typed", ["STS_01", "sts_001", "STS_1"])
def test_a_mistyped_subject_is_answered_with_the_one_meant(cli, store, typed):
    assert "Did you mean STS_001?" in cli("ls", store.url, "--subjects", typed).err


def test_an_empty_selection_is_never_silent(cli, store):
    for command in ("describe", "registration", "check"):
        assert "no scan is selected" in cli(command, store.url, "--where", "site=C").err
    assert "note: no scan is selected" in cli("ls", store.url, "--where", "site=A,B").err
    assert "names no subject" in cli("ls", store.url, "--subjects", "").err


def test_a_pattern_of_keys_that_fits_nothing_is_refused(cli, store, tmp_path):
    outcome = cli("questions", store.url, "--out", tmp_path / "q.json", "--keys", "STS_001", "--keys", "STS_01")
    assert outcome.status == 2 and "no scan that fits 'STS_01'" in outcome.err


def test_describe_takes_the_same_keywords(store):
    expected = volgrid.describe(store, site="B").to_dict()
    assert expected != volgrid.describe(store).to_dict()
    assert volgrid.describe(store, subjects=(name for name in ["*51"])).to_dict() == expected
    assert store.describe(where={"age": 60}).to_dict() == expected
