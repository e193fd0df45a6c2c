import pytest

from volgrid import InputError
from volgrid.formats.journal import open_journal, read_journal
from volgrid.runs.reviews import Review

FIRST, LAST = Review("a", True), Review("c", False, note='é {"item_id":"x","correct":true}')
TORN = '{"item_id":"b","correct":true,"note":"é"}'.encode()


@pytest.mark.parametrize("length", range(1, len(TORN)))
def test_records_round_a_write_that_stopped_at_any_byte_still_load(tmp_path, length):
    with open_journal(path := tmp_path / "reviews.jsonl", Review) as journal:
        journal.add(FIRST)
        with path.open("ab") as file:
            file.write(TORN[:length])
        assert read_journal(path, Review) == [FIRST]
        journal.add(LAST)
    first, last = path.read_bytes().splitlines(keepends=True)
    assert read_journal(path, Review) == [FIRST, LAST]
    path.write_bytes(first + TORN[:length] + last)  # as the first release left it
    assert read_journal(path, Review) == [FIRST, LAST]


def test_other_damage_is_named(tmp_path):
    (path := tmp_path / "reviews.jsonl").write_bytes(b'{"item_id":"a","correct":tru}\n' + TORN + b"\n")
    with pytest.raises(InputError, match="line 1"):
        read_journal(path, Review)
