import pytest

from tests.store.model import Machine


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_random_changes_agree_with_a_dictionary(seed, tmp_path):
    (machine := Machine(str(tmp_path / "store"), tmp_path, seed)).run(150)
    assert {(name, allowed) for name in ("predict", "rename", "remove") for allowed in (False, True)} <= machine.done
    assert {("ingest", outcome) for outcome in ("added", "replaced", "unchanged", "failed")} <= machine.done
