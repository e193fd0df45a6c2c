"""Rewards five answers to one question: `python examples/grounding_reward.py [STORE]`, after `volgrid demo`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from volgrid.rewards import GroundingReward
from volgrid.supervision import write_questions


def main(store: str = "volgrid-demo/store") -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "questions.json")
        write_questions(store, path, levels=["volume"], tasks=["localization"])
        question = next(asked for asked in json.loads(path.read_text()) if asked["ground_truth"]["bboxes"])

    boxes, (width, height) = question["ground_truth"]["bboxes"], question["image_size"]
    near = "\n".join(
        f"Frame {b['frame']}: <bbx>[{b['x'] + 1}, {b['y']}, {b['width']}, {b['height']}]</bbx>" for b in boxes
    )
    answers = {
        "exact": question["answer"],
        "a pixel off": near,
        "a pixel off, said three times": "\n".join([near] * 3),
        "the whole of every frame": f"Frames 1-{question['num_slices']}: <bbx>[0, 0, {width}, {height}]</bbx>",
        "nothing": "No findings.",
    }
    reward = GroundingReward(dialect="tags", size=(width, height))
    for name, value in zip(answers, reward(list(answers.values()), boxes=[boxes] * len(answers)), strict=True):
        print(f"{value:.3f}  {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
