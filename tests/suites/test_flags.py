"""A suite's flags come from its own declaration, and an added suite is checked."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint

import pytest

from volgrid import extensions, suite_registry
from volgrid.suites import Suite, flag


@dataclass(frozen=True)
class TakenFlag:
    out: str = flag("", "Collides with the command's own.", "X")


@dataclass(frozen=True)
class OtherKindOfFlag:
    gap: bool = flag(False, "A switch, where the boxes' takes a value.")


def suite(name, options=Suite.options):
    return type("Added", (Suite,), {"name": name, "options": options})()


TAKEN_NAME = suite("masks")
ODD_NAME = suite("My_Suite")
TAKEN_FLAG = suite("mine", TakenFlag)
OTHER_KIND = suite("mine", OtherKindOfFlag)


@pytest.fixture
def add(monkeypatch):
    def forget():
        extensions.installed.cache_clear()
        suite_registry.all_suites.cache_clear()

    def add(target):
        entry = EntryPoint("mine", f"tests.suites.test_flags:{target}", "volgrid.suites")
        monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [entry] if group == entry.group else [])
        forget()

    yield add
    forget()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("TAKEN_NAME", "a suite called masks, and there is one already"),
        ("ODD_NAME", "in lower case"),
        ("TAKEN_FLAG", "declares --out, which `volgrid score` has with another meaning"),
        ("OTHER_KIND", "declares --gap"),
        ("TakenFlag", "is not an instance of Suite"),
        ("absent", "cannot be loaded"),
    ],
)
def test_a_faulty_added_suite_is_named_and_stops_no_other_command(cli, add, target, message):
    add(target)
    outcome = cli("score", "--help")
    assert outcome.status == 2 and message in outcome.err
    assert cli("ls", "--help").status == 0


def test_help_lists_each_flag_under_the_suites_that_declare_it(cli):
    sections = [section for section in cli("score", "--help").out.split("\n\n") if section.startswith("Options")]
    headings = {word: section.partition(":")[0] for section in sections for word in section.split("\n  --")[1:]}
    headings = {text.split()[0]: heading for text, heading in headings.items()}
    assert headings["subjects"] == "Options"
    assert headings["tolerance-mm"] == "Options of masks"
    assert headings["track-scores"] == "Options of questions, boxes, sgmri-vqa"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gap", "many"], "'many' is not a value for --gap N"),
        (["--gap", "-1"], "--gap is a number of frames from 0"),
        (
            ["--threshold", "0.5"],
            "The boxes suite has no use for --threshold. Leave it out. Its own options are --dialect",
        ),
    ],
)
def test_a_flag_that_the_suite_cannot_use_is_refused(cli, tmp_path, flags, message):
    (tmp_path / "boxes.csv").write_text("item_id,x1,y1,x2,y2\na,0,0,1,1\n")
    outcome = cli("score", tmp_path / "boxes.csv", "--truth", tmp_path / "boxes.csv", "--out", tmp_path / "run", *flags)
    assert outcome.status == 2 and message in outcome.err
