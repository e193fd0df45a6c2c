"""Asks what changed between two FLAIR scans, and scores a plain subtraction of them as a baseline.

python examples/subtract_visits.py patient01 patient02

Each folder is a patient of the longitudinal multiple sclerosis database of Lesjak, Pernuš, Likar and Špiclin (2016;
CC BY), which the Laboratory of Imaging Technologies of the University of Ljubljana publishes. It holds
study1_FLAIR.nii.gz, study2_FLAIR.nii.gz, the transform of each from a common space, and in that space gt.nii.gz, which
is the experts' mask of what changed.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import volgrid
from volgrid.asking import Prompt
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.supervision import write_questions

LEAST_CHANGE = 0.25  # as a share of the usual brightness of the head
LEAST_PIXELS = 20


def add_patient(folder: Path, out: Path) -> None:
    subject = folder.name
    rows = [
        "subject,session,sequence,kind,path",
        f"{subject},study1,FLAIR,image,{folder}/study1_FLAIR.nii.gz",
        f"{subject},study2,FLAIR,image,{folder}/study2_FLAIR.nii.gz",
        f"{subject},study2,gt,mask,{folder}/gt.nii.gz",
    ]
    manifest = out / f"{subject}.csv"
    manifest.write_text("\n".join(rows))
    # The mask lies in neither scan's millimetres, so it is the reference that the authors' transforms start from.
    transforms = {f"{subject}/study{n}/FLAIR": folder / f"study{n}_FLAIR_to_common_space.txt" for n in (1, 2)}
    ingest(manifest, out / "store", register=True, reference=f"{subject}/study2/gt", transforms=transforms)


def subtraction(prompt: Prompt) -> np.ndarray:
    """A mask on the frames: where the brain's brightness changed, in patches that are not tiny."""
    earlier, later = (ndimage.gaussian_filter(frames.astype(float), (0, 1.5, 1.5)) for frames in prompt.series.values())
    head = (earlier > 30) & (later > 30)
    if not head.any():
        return head
    brain = ndimage.binary_erosion(head, np.ones((1, 3, 3)), iterations=5)
    difference = later / np.median(later[head]) - earlier / np.median(earlier[head])
    patches, _ = ndimage.label(brain & (abs(difference) > LEAST_CHANGE))
    return (patches > 0) & (np.bincount(patches.ravel())[patches] >= LEAST_PIXELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patients", type=Path, nargs="+", help="a folder for each patient")
    parser.add_argument("--out", type=Path, default=Path("volgrid-change"))
    arguments = parser.parse_args()
    out = arguments.out
    store, questions = out / "store", out / "questions.jsonl"

    out.mkdir(parents=True, exist_ok=True)
    for folder in arguments.patients:
        add_patient(folder.resolve(), out)
    write_questions(store, questions, change_mask="gt", levels=["volume"])
    asked = volgrid.ask(questions, out / "answers.jsonl", subtraction, store=store)
    run = volgrid.score(asked.path, out / "run", truth=questions, store=store)
    for score in ("v_score", "v_f1"):
        margin = run.summary["margins"][score]
        print(f"{score}: {margin['score']:.1%}. The best control has {max(margin['controls'].values()):.1%}.")
    write_report(run, out / "report.html", store=store)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
