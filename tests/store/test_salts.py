"""A store that is copied does not carry the secret behind its patients' names."""

import shutil
import stat

import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_series, write_table
from volgrid import InputError
from volgrid.ingest import ingest


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Makes the process another user's, and gives that user's folder of salts."""

    def become(user):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / user))
        return tmp_path / user / "volgrid/salts"

    write_series(tmp_path / "visit1", noise())
    write_series(tmp_path / "visit2", noise(1), StudyDate="20200301")
    return become


def holds(store, secret):
    return any(secret in path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_the_salt_is_the_users_and_a_copy_refuses_any_other(become, tmp_path, cli, monkeypatch):
    salts, store = become("maker"), tmp_path / "store"
    outcome = cli("ingest", tmp_path / "visit1", "--store", store)
    (file,) = salts.glob("?" * 16)
    assert str(file) in outcome.out and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not holds(store, file.read_bytes())

    copy = shutil.copytree(store, tmp_path / "copy")
    become("colleague")
    with pytest.raises(InputError, match="a salt that you do not have"):
        ingest(tmp_path / "visit2", copy)
    with pytest.raises(InputError, match=r"none of its subjects.*a salt that you do not have"):
        ingest(write_table(tmp_path / "guess.csv", "subject,guess", "ID7654321,right"), copy)
    monkeypatch.setenv("VOLGRID_SALT", "another")
    with pytest.raises(InputError, match="another salt"):
        ingest(tmp_path / "visit2", copy)
    monkeypatch.setenv("VOLGRID_SALT", file.read_text())
    assert ingest(tmp_path / "visit2", copy).added and len(volgrid.open(copy).subjects) == 1


def test_a_colleague_without_the_salt_can_add_and_correct_other_files(become, tmp_path):
    become("maker")
    ingest(tmp_path / "visit1", tmp_path / "store")
    become("colleague")
    assert ingest(write_nifti(tmp_path / "p/T1.nii"), tmp_path / "store").added
    assert ingest(write_nifti(tmp_path / "p/T1.nii", noise(2)), tmp_path / "store").replaced


def test_a_store_gets_its_salt_only_with_its_first_patient_from_dicom(become, tmp_path):
    become("maker")
    ingest(write_nifti(tmp_path / "p/T1.nii"), tmp_path / "store")
    salts = become("colleague")
    assert ingest(tmp_path / "visit1", tmp_path / "store").new_salt.parent == salts


def test_without_a_folder_to_keep_a_salt_only_dicom_is_refused(become, tmp_path):
    become("homeless").parents[1].write_text("a file, and no folder")
    assert ingest(write_nifti(tmp_path / "p/T1.nii"), tmp_path / "store").added
    with pytest.raises(InputError, match="Set VOLGRID_SALT"):
        ingest(tmp_path / "visit1", tmp_path / "store")


def earlier_store(tmp_path, monkeypatch):
    """With a patient who was named by the salt "old", of which it has no fingerprint."""
    monkeypatch.setenv("VOLGRID_SALT", "the old salt")
    ingest([tmp_path / "visit1", write_nifti(tmp_path / "p/T1.nii")], tmp_path / "store")
    monkeypatch.delenv("VOLGRID_SALT")
    (tmp_path / "store/_volgrid/salt-fingerprint").unlink()
    return tmp_path / "store"


def test_an_earlier_stores_salt_moves_out_at_its_next_write(become, tmp_path, cli, monkeypatch):
    salts, store = become("maker"), earlier_store(tmp_path, monkeypatch)
    (store / "_volgrid/salt").write_text("the old salt")
    assert cli("ls", store).status == 0 and holds(store, b"the old salt")
    outcome = cli("ingest", write_nifti(tmp_path / "p/T1.nii", noise(3)), "--store", store)
    assert "1 replaced" in outcome.out  # its source is still known
    (file,) = salts.glob("?" * 16)
    assert "note: The salt of" in outcome.err and str(file) in outcome.err
    assert file.read_text() == "the old salt" and not holds(store, b"the old salt")
    ingest(tmp_path / "visit2", store)
    assert len(volgrid.open(store).subjects) == 2


def test_an_earlier_store_whose_salt_was_given_gets_no_other(become, tmp_path, monkeypatch):
    become("maker")
    store = earlier_store(tmp_path, monkeypatch)
    assert ingest(write_nifti(tmp_path / "q/T1.nii"), store).added
    with pytest.raises(InputError, match="given as VOLGRID_SALT"):
        ingest(tmp_path / "visit2", store)
    monkeypatch.setenv("VOLGRID_SALT", "the old salt")
    assert ingest(tmp_path / "visit2", store).added and len(volgrid.open(store).subjects) == 3
