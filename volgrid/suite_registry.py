"""Every suite by name, and which of them some files belong to."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from volgrid import extensions
from volgrid.errors import InputError, VolgridError
from volgrid.formats.heads import field_names
from volgrid.scoring.answer_tables import asked_with
from volgrid.scoring.box_sets import BoxSetSuite, is_box_set_name
from volgrid.scoring.box_tables import BoxTableSuite
from volgrid.scoring.masks import Masks
from volgrid.scoring.masks.findings import FindingSuite
from volgrid.scoring.questions.suite import QuestionSuite
from volgrid.scoring.suite import Suite
from volgrid.suites.braintrace import BrainTrace
from volgrid.suites.detection import Centres, DetectionMaps, Luna16
from volgrid.suites.mask_leaderboards import LEADERBOARDS
from volgrid.suites.medthinkvqa import MedThinkVqa
from volgrid.suites.rexgroundingct import RexGroundingCt
from volgrid.suites.sgmri_vqa import SgmriVqa
from volgrid.suites.sparc_rad import SparcRad

_BUILT_IN = (
    QuestionSuite(),
    BoxTableSuite(),
    BoxSetSuite(),
    Masks(),
    FindingSuite(),
    SgmriVqa(),
    BrainTrace(),
    SparcRad(),
    MedThinkVqa(),
    Luna16(),
    Centres(),
    DetectionMaps(),
    RexGroundingCt(),
    *LEADERBOARDS,
)
"""A file that several recognise goes to the first."""


@cache
def all_suites() -> dict[str, Suite]:
    """Those that are built in, and then those that other packages add."""
    suites: dict[str, Suite] = {suite.name: suite for suite in _BUILT_IN}
    for suite in extensions.installed("volgrid.suites", Suite):
        package = type(suite).__module__
        name = getattr(suite, "name", "")
        if not name or name != _spelled(name):
            raise VolgridError(f"{package} adds a suite called {name!r}. Give it a name in lower case, with hyphens.")
        if name in suites:
            raise VolgridError(f"{package} adds a suite called {name}, and there is one already. Give it another name.")
        suites[name] = suite
    return suites


def suite_named(name: str) -> Suite:
    """The suite that a run names. One that is not installed has the defaults."""
    return all_suites().get(name, Suite())


def choose_suite(files: Sequence[Path], named: str | Suite | None) -> Suite:
    """The suite that is named, unless a file is plainly another's; else the one that knows the files."""
    if isinstance(named, Suite):
        return named
    suites = all_suites()
    name = None if named is None else _spelled(named)
    if name is not None and name not in suites:
        raise InputError(f"There is no suite {named!r}. Choose from: {', '.join(suites)}.")

    deciding_file = None
    for path in files:
        if name in suites and not suites[name].reads_tables:
            break
        owners = _owners(path)
        if not owners or name in owners:
            continue
        if name is not None:
            remedy = f"Use --suite {owners[0]}, or another file"
            if deciding_file:
                remedy = f"It does not go with {deciding_file}"
            raise InputError(f"{path} is a {owners[0]} file, not a {name} one. {remedy}.")
        name = owners[0]
        deciding_file = path
    if name is not None and name not in suites:
        raise InputError(
            f"{deciding_file} holds answers to {name}, which is not built in. Install the package that adds it, or "
            "give that suite to volgrid.score."
        )
    return suites[name or BoxTableSuite.name]


def choose_scoring_suite(
    answers: Path, truth: Path | None, named: str | Suite | None, store: str | None, options: Mapping[str, object]
) -> Suite:
    """As `choose_suite`, where one of the `options` may tell the suite, or `answers` may be a box set's name."""
    if named is None:
        named = _suite_of_options(options)
    if named is None and store is not None and is_box_set_name(str(answers), store):
        named = BoxSetSuite.name
    return choose_suite([answers] if truth is None else [answers, truth], named)


def _spelled(name: str) -> str:
    return name.strip().casefold().replace("_", "-")


def _suite_of_options(options: Mapping[str, object]) -> str | None:
    for suite in all_suites().values():
        for flag in suite.flags.values():
            if flag.chooses_suite and options.get(flag.name) is not None:
                return suite.name
    return None


def _owners(path: Path) -> list[str]:
    """The suites that can read a file, the likeliest first."""
    suites = all_suites()
    asked_by = asked_with(path).get("suite")
    if not asked_by:
        fields = field_names(path)
        return [suite.name for suite in suites.values() if suite.recognises(fields)]
    if asked_by not in suites:
        return [asked_by]
    # A suite that is built on another can score what that one asked.
    built_on_it = [name for name, suite in suites.items() if isinstance(suite, type(suites[asked_by]))]
    return [asked_by, *built_on_it]
