"""The suites by name, and which of them a file belongs to."""

from collections.abc import Sequence
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.heads import field_names
from volgrid.scoring.answer_tables import asked_with
from volgrid.scoring.box_sets import BoxSetSuite
from volgrid.scoring.box_tables import BoxTableSuite
from volgrid.scoring.masks import Masks
from volgrid.scoring.masks.findings import FindingSuite
from volgrid.scoring.suite import Suite
from volgrid.suites.braintrace import BrainTrace
from volgrid.suites.detection import Centres, DetectionMaps, Luna16
from volgrid.suites.mask_leaderboards import LEADERBOARDS
from volgrid.suites.medthinkvqa import MedThinkVqa
from volgrid.suites.rexgroundingct import RexGroundingCt
from volgrid.suites.sgmri_vqa import SgmriVqa
from volgrid.suites.sparc_rad import SparcRad

_KINDS = (
    SgmriVqa,
    BrainTrace,
    SparcRad,
    MedThinkVqa,
    BoxTableSuite,
    BoxSetSuite,
    Masks,
    Luna16,
    Centres,
    DetectionMaps,
    FindingSuite,
    RexGroundingCt,
)
SUITES: dict[str, Suite] = {suite.name: suite for suite in (*(kind() for kind in _KINDS), *LEADERBOARDS)}


def choose_suite(files: Sequence[Path], asked: str | Suite | None) -> Suite:
    """The suite asked for, unless a file is plainly another's; else the one that knows the files."""
    if isinstance(asked, Suite):
        return asked
    name, owner = None if asked is None else asked.strip().casefold().replace("_", "-"), None
    if name is not None and name not in SUITES:
        raise InputError(f"There is no suite {asked!r}. Choose from: {', '.join(SUITES)}.")
    for path in files:
        if name in SUITES and not SUITES[name].reads_tables:
            break
        owners = _owners(path)
        if owners and name not in (None, *owners):
            remedy = f"It does not go with {owner}" if owner else f"Use --suite {owners[0]}, or another file"
            raise InputError(f"{path} is a {owners[0]} file, not a {name} one. {remedy}.")
        if owners and name is None:
            name, owner = owners[0], path
    if name is not None and name not in SUITES:
        raise InputError(f"{owner} holds answers to {name}, which is not built in. Give that suite to volgrid.score.")
    return SUITES[name or BoxTableSuite.name]


def suite_named(name: str) -> Suite:
    """The suite that a run names. One that is not built in has the defaults."""
    return SUITES.get(name, Suite())


def _owners(path: Path) -> list[str]:
    if suite := asked_with(path).get("suite"):
        return [suite]
    fields = field_names(path)
    return [suite.name for suite in SUITES.values() if suite.recognises(fields)]
