"""Every `sh` and `python` block of the manual runs, page by page, beside a demo. The chat server is a scripted one."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from volgrid.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SERVER = "http://127.0.0.1:8000/v1"


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "volgrid-demo"
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--out", str(folder)])
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_blocks_run(page, demo, cli, scripted, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    for number, (language, code) in enumerate(blocks(page)):
        code = code.replace(SERVER, scripted.url)
        if language == "python":
            (script := tmp_path / f"block_{number}.py").write_text(code)
            runpy.run_path(str(script), run_name="__main__")
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if arguments[0] in ("review", "view"):  # they serve until they are stopped, and have their own tests
                continue
            outcome = cli(
                *(path for word in arguments for path in (sorted(Path().glob(word)) if "*" in word else []) or [word])
            )
            assert (program, outcome.status) == ("volgrid", 0), f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
