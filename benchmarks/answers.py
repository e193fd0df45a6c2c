"""Items drawn from the fastMRI+ boxes, with simulated answers."""

import gzip
import json
from collections import defaultdict
from itertools import cycle

import numpy as np
import polars as pl

from volgrid.suites.sgmri_vqa.item_ids import REPEAT


def drawn_items(shared_data, count, seed=0):
    """Each is (dataset, volume, is_volume, reference, predicted), half of them whole volumes.

    A box is (frame, x, y, width, height, label). The model finds four in five, a few pixels off, and invents some.
    """
    volumes, slices = defaultdict(list), defaultdict(list)
    for dataset in ("brain", "knee"):
        table = pl.read_csv(shared_data / f"fastmri-plus/{dataset}.csv").drop_nulls("x")
        for name, at, *box in table.select("file", "slice", "x", "y", "width", "height", "label").rows():
            volumes[dataset, name].append((at + 1, *box))
            slices[dataset, name, at].append((0, *box))
    pools, rng, items = (list(slices.items()), list(volumes.items())), np.random.default_rng(seed), []
    for number in range(count):
        (dataset, name, *_), reference = pools[number % 2][rng.integers(len(pools[number % 2]))]
        kept = [box for box in reference if rng.random() < 0.8] + reference[: int(rng.random() < 0.3)]
        shifts = rng.integers(-4, 5, (len(kept), 4)).tolist()
        predicted = [
            (box[0], *(max(1, value + by) for value, by in zip(box[1:5], shift, strict=True)), box[5])
            for box, shift in zip(kept, shifts, strict=True)
        ]
        items.append((dataset, name, bool(number % 2), reference, predicted))
    return items


def write_inference(path, items):
    """With the fields of the benchmark's own files."""

    def tags(boxes):
        return "\n".join(
            f"{f'Frame {frame}: ' if frame else ''}<bbx>{list(box)}</bbx> {label}" for frame, *box, label in boxes
        )

    results = [
        {
            "sample_id": f"{dataset}_{'video' if is_volume else 'image'}_qa_{name}_{number}",
            "dataset": dataset,
            "level": "volume" if is_volume else "image",
            "task": "localization",
            "qa_type": "chain_of_thought",
            "question": "Identify and localize the findings.",
            "gt_answer": ", ".join(labels := sorted({box[5] for box in reference})),
            "gt_reasoning": "",
            "labels": labels,
            "bboxes": [
                {"x": x, "y": y, "width": width, "height": height} | ({"frame": frame} if frame else {})
                for frame, x, y, width, height, _ in reference
            ],
            "model_output": tags(predicted),
        }
        for number, (dataset, name, is_volume, reference, predicted) in enumerate(items)
    ]
    path.write_text(json.dumps({"model_key": "simulated", "results": results}))
    return path


def read_tags(shared_data, part):
    return json.loads(gzip.decompress((shared_data / f"sgmri-vqa/sim-tags_{part}.json.gz").read_bytes()))


def is_located(result):
    return result["task"] == "localization" and not result["question"].startswith(REPEAT)


def write_tags(path, shared_data, count):
    """The scored localization results of the shared `tags` file, repeated."""
    content = read_tags(shared_data, "inference")
    located = list(filter(is_located, content["results"]))
    content["results"] = [
        result | {"sample_id": f"{result['sample_id'].rpartition('_')[0]}_{number}"}
        for number, result in zip(range(count), cycle(located), strict=False)
    ]
    path.write_text(json.dumps(content))
    return path
