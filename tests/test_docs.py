"""Every `sh` and `python` block of the manual runs, page by page, beside a demo. The chat server is a scripted one."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import volgrid
from volgrid.cli import main
from volgrid.metrics.masks.declarations import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ON_REAL_DATA = [ROOT / f"docs/{name}.md" for name in ("tutorial-segmentation", "tutorial-detection", "other-models")]
SEGMENTATION, DETECTION, OTHER_MODELS = ON_REAL_DATA
SERVER = "http://127.0.0.1:8000/v1"


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "volgrid-demo"
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--out", str(folder)])
    return folder


def run_blocks(page, cli, replacements):
    for number, (language, code) in enumerate(blocks(page)):
        for old, new in replacements.items():
            code = code.replace(old, new)
        if language == "python":
            (script := Path(f"block_{number}.py")).write_text(code)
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page not in ON_REAL_DATA], ids=lambda page: page.name
)
def test_the_blocks_run(page, demo, cli, scripted, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    run_blocks(page, cli, {SERVER: scripted.url})


@pytest.mark.slow
def test_the_segmentation_tutorial_scores_only_held_out_patients(shared_data, cli, tmp_path, monkeypatch):
    """On ten labelled cases, and five without labels as the whole download has."""
    data, cohort = shared_data / "hippocampus", tmp_path / "Task04_Hippocampus"
    names = sorted(path.name for path in (data / "imagesTr").iterdir())
    for source, folder, some in (
        ("imagesTr", "imagesTr", names[:10]),
        ("labelsTr", "labelsTr", names[:10]),
        ("imagesTr", "imagesTs", names[10:15]),
    ):
        (cohort / folder).mkdir(parents=True)
        for name in some:
            shutil.copy(data / source / name, cohort / folder)
    shutil.copy(data / "dataset.json", cohort)
    monkeypatch.chdir(tmp_path)
    run_blocks(SEGMENTATION, cli, {"STEPS = 300": "STEPS = 3"})
    held_out = {key.partition("/")[0] for key in volgrid.open("store").select(split="test", kind="mask")}
    assert set(volgrid.open_run("run").items["case"]) == held_out != set()


@pytest.mark.slow
def test_the_detection_tutorial_scores_only_held_out_patients(shared_data, cli, tmp_path, monkeypatch):
    (tmp_path / "kaggle_3m").symlink_to(shared_data / "glioma")
    monkeypatch.chdir(tmp_path)
    run_blocks(DETECTION, cli, {"STEPS = 1000": "STEPS = 3"})
    held_out = {key.partition("/")[0] for key in volgrid.open("store").select(split="test")}
    assert set(volgrid.open_run("run").items["subject"]) == held_out != set()


@pytest.mark.slow
@pytest.mark.torch
def test_owl_vit_is_asked_and_sam_follows_a_tumour_to_a_scored_mask(shared_data, demo, cli, tmp_path, monkeypatch):
    (tmp_path / "kaggle_3m").symlink_to(shared_data / "glioma")
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    run_blocks(OTHER_MODELS, cli, {})
    owl, sam = volgrid.open_run("owl-run"), volgrid.open_run("sam-run")
    assert set(owl.items["status"]) == {"read"} and len(owl.boxes.filter(side="predicted")) == len(owl.items)
    assert owl.summary["scores"]["v_score"]["mean"] > 0.2
    assert sam.summary["scores"]["dice"]["mean"] > 0.5


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in listed] == []


def test_the_pages_that_the_code_names_exist():
    sources = [*(ROOT / "volgrid").rglob("*.py"), *(ROOT / "examples").glob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text())}
    assert [name for name in named if not (ROOT / name).is_file()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_mask_score_is_in_the_manual():
    page = (ROOT / "docs/mask-scores.md").read_text()
    assert [score.name for score in BUILT_IN if f"`{score.name}`" not in page] == []
