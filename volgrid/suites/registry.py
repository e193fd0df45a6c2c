"""The suites by name, and which of them a file belongs to."""

from volgrid.errors import InputError
from volgrid.formats.heads import field_names
from volgrid.suites.box_tables import BoxTables
from volgrid.suites.sgmri_vqa import SgmriVqa
from volgrid.suites.suite import Request, Suite

SUITES: dict[str, Suite] = {suite.name: suite for suite in (SgmriVqa(), BoxTables())}


def choose_suite(request: Request, asked: str | Suite | None) -> Suite:
    """The suite asked for, unless the files are plainly another's; else the one that knows them."""
    if isinstance(asked, Suite):
        return asked
    name = None if asked is None else asked.strip().casefold().replace("_", "-")
    if name is not None and name not in SUITES:
        raise InputError(f"There is no suite {asked!r}. Choose from: {', '.join(SUITES)}.")
    for path in filter(None, (request.answers, request.truth)):
        fields = field_names(path)
        owners = [suite.name for suite in SUITES.values() if suite.recognises(fields)]
        if owners and name not in (None, *owners):
            raise InputError(
                f"{path} is a {owners[0]} file, not a {name} one. Use --suite {owners[0]}, or another file."
            )
        if owners:
            return SUITES[name or owners[0]]
    return SUITES[name or BoxTables.name]
