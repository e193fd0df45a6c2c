"""One declaration of --subjects and --where, for every command that reads a store."""

import typer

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
