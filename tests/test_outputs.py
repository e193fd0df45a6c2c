"""Which files a command may replace."""

import shutil
import subprocess
import sys

import pytest

from volgrid.errors import InputError
from volgrid.outputs import KeptFileError, replacing_file, replacing_files


def write(path, text, command="export", force=False):
    with replacing_file(path, command, force=force) as draft:
        draft.write_text(text)


def test_an_own_file_is_replaced_and_a_changed_one_only_by_force(tmp_path):
    path = tmp_path / "mask"
    write(path, "first")
    write(path, "second")
    for by_hand in ("corrected", "first"):
        path.write_text(by_hand)
        with pytest.raises(KeptFileError, match=r"mask is not as volgrid export wrote it.*--force"):
            write(path, "third")
        assert path.read_text() == by_hand
    write(path, "third", force=True)
    write(path, "fourth")
    assert path.read_text() == "fourth"


def test_equal_bytes_are_no_conflict_and_become_the_commands_own(tmp_path):
    (path := tmp_path / "mask").write_text("same")
    write(path, "same")
    write(path, "newer")
    assert path.read_text() == "newer"


def test_the_file_of_another_command_or_another_name_is_kept(tmp_path):
    write(tmp_path / "a", "empty")
    write(tmp_path / "b", "lesion")
    with pytest.raises(KeptFileError):
        write(tmp_path / "a", "table", command="change")
    shutil.copy(tmp_path / "a", tmp_path / "b")
    with pytest.raises(KeptFileError):
        write(tmp_path / "b", "lesion")


def test_a_copied_folder_is_as_the_original_and_its_record_names_nobody(tmp_path):
    for name in ("JaneDoe.json", "JohnRoe.json"):
        write(tmp_path / "out" / name, "voxels")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy")
    (copy / "JohnRoe.json").write_text("corrected")
    write(copy / "JaneDoe.json", "newer")
    with pytest.raises(KeptFileError):
        write(copy / "JohnRoe.json", "newer")
    hidden = list((copy / ".volgrid").rglob("*"))
    assert hidden and not any(path.suffix or "Doe" in path.name + path.read_text() for path in hidden)


def test_one_kept_file_keeps_all_that_belong_with_it(tmp_path):
    write(tmp_path / "view", "old")
    (tmp_path / "stale").write_text("mine")
    with pytest.raises(KeptFileError, match="stale"), replacing_files(tmp_path, "export", force=False) as draft:
        draft.file("view").write_text("new")
        draft.remove("stale")
    assert [(tmp_path / name).read_text() for name in ("view", "stale")] == ["old", "mine"]


def test_a_folder_is_never_replaced_and_a_broken_link_is_kept(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        write(tmp_path / "folder", "new", force=True)
    (tmp_path / "link").symlink_to(tmp_path / "away")
    with pytest.raises(KeptFileError):
        write(tmp_path / "link", "new")


KILLED = """
import os, pathlib, sys
from volgrid.outputs import replacing_files

folder, moves_left, replace = pathlib.Path(sys.argv[1]), int(sys.argv[2]), pathlib.Path.replace

def dying(path, target):
    global moves_left
    if not moves_left:
        os._exit(9)
    moves_left -= 1
    return replace(path, target)

pathlib.Path.replace = dying
with replacing_files(folder, "export", force=False) as draft:
    for name in "ab":
        draft.file(name).write_text("second")
"""


@pytest.mark.parametrize("moves", range(4))
def test_after_a_kill_at_any_step_the_next_run_works_and_tidies_up(tmp_path, moves):
    for name in "ab":
        write(tmp_path / name, "first")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(moves)], check=False).returncode == 9
    for name in "ab":
        assert (tmp_path / name).read_text() in ("first", "second")
        write(tmp_path / name, "third")
    assert not list(tmp_path.rglob("*.partial"))


WRITER = """
import pathlib, sys
from volgrid.outputs import replacing_file

folder, text = pathlib.Path(sys.argv[1]), sys.argv[2]
for turn in range(40):
    for name in ("shared", f"{text}{turn}"):
        with replacing_file(folder / name, "export", force=False) as draft:
            draft.write_text(text)
"""


def test_two_processes_lose_no_record(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, text]) for text in "xy"]
    assert [writer.wait() for writer in writers] == [0, 0]
    paths = list(tmp_path.glob("[!.]*"))
    for path in paths:
        write(path, "newer")
    assert [path.read_text() for path in paths] == ["newer"] * 81
