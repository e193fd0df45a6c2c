"""Detectors: merging their windows, their training batches, and the time of prediction outside the network."""

import runpy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from ensemble_boxes import weighted_boxes_fusion_3d
from monai.data.box_utils import non_max_suppression
from PIL import Image
from scipy import ndimage
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import volgrid
from volgrid import Boxes
from volgrid.data import Augment, PatchDataset, Recipe, detection_targets, predict
from volgrid.ingest import ingest
from volgrid.metrics import nms
from volgrid.metrics.boxes.merging import Windows, merge_windows

EXAMPLE = Path(__file__).parents[1] / "examples/detect_glioma.py"
SHAPE, WINDOW, PASSES, CANDIDATES = np.array([300, 512, 512]), np.array([96, 192, 192]), 8, 10_000


@pytest.fixture(scope="module")
def candidates():
    """400 things in a chest CT, each found 25 times among its windows and mirrors. Corners are the scan's."""
    rng = np.random.default_rng(0)
    axes = [np.linspace(0, length - side, 4).astype(int) for length, side in zip(SHAPE, WINDOW, strict=True)]
    starts = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    things = rng.integers(0, 400, CANDIDATES)
    centres, radii = rng.uniform(20, SHAPE - 20, (400, 3))[things], rng.uniform(3, 12, (400, 1))[things]
    sees = ((centres[:, None] >= starts) & (centres[:, None] < starts + WINDOW)).all(axis=2)
    windows = (sees * rng.random(sees.shape)).argmax(axis=1)
    corners = np.hstack([centres - radii, centres + radii]) + rng.normal(0, 0.08, (CANDIDATES, 6)) * radii
    corners = corners.clip(np.tile(starts[windows], 2), np.tile(starts[windows] + WINDOW, 2))
    boxes = Boxes(corners[:, [2, 1, 0, 5, 4, 3]], windows, None, "nodule", rng.uniform(0.05, 1, CANDIDATES))
    return boxes, rng.integers(0, PASSES, CANDIDATES), Windows(starts, WINDOW.tolist(), SHAPE.tolist())


@pytest.mark.headline
def test_merging(race, record, one_thread, candidates):
    boxes, passes, windows = candidates
    in_windows = boxes.replace(corners=boxes.corners - np.tile(windows.starts[boxes.item, ::-1], 2))
    each = [boxes[passes == at] for at in range(PASSES)]
    shares, scores = [one.corners / np.tile(SHAPE[::-1], 2) for one in each], [one.score for one in each]

    def ours():
        return merge_windows(in_windows, passes, PASSES, windows)

    def theirs():
        return weighted_boxes_fusion_3d(shares, scores, [np.zeros(len(one)) for one in each], iou_thr=0.35)[0]

    seconds = race(ours, {"ensemble-boxes": theirs}, rounds=1, clock=time.process_time)
    assert 395 <= len(ours()) <= 480
    ratio = seconds["ensemble-boxes"] / seconds["volgrid"]
    record("Merging 10,000 3D candidates, against ensemble-boxes", ratio, at_least=50, detail=seconds)


@pytest.mark.headline
def test_suppression(race, record, one_thread, candidates):
    boxes = candidates[0].replace(item=None, label=None)
    corners, scores = torch.tensor(boxes.corners, dtype=torch.float32), torch.tensor(boxes.score)
    assert nms(boxes, threshold=0.22).tolist() == non_max_suppression(corners, scores, 0.22).tolist()
    peers = {"MONAI": lambda: non_max_suppression(corners, scores, 0.22)}
    seconds = race(lambda: nms(boxes, threshold=0.22), peers, clock=time.process_time)
    ratio = seconds["MONAI"] / seconds["volgrid"]
    record("Suppressing 10,000 3D candidates, against MONAI", ratio, at_least=20, detail=seconds)


@pytest.fixture(scope="module")
def glioma(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("glioma")
    ingest(shared_data / "glioma", folder, spacing=(5, 1, 1), channels=["T1", "FLAIR", "T1c"], mask_of="FLAIR")
    return volgrid.open(folder)


class SliceFiles(Dataset):
    """The same steps by torchvision. It shrinks and turns the slices while they are bytes, which is its fastest way."""

    def __init__(self, folder, side, millimetres, neighbours, count):
        self.neighbours, self.count, self.rng = neighbours, count, np.random.default_rng(0)
        self.slices = [
            (patient, number, total)
            for patient in sorted(folder.glob("TCGA_*"))
            for total in [len(list(patient.glob("*_mask.tif")))]
            for number in range(1, total + 1)
        ]
        self.steps = v2.Compose(
            [
                *([v2.Resize(256 // millimetres, antialias=False)] if millimetres > 1 else []),
                v2.RandomAffine(20, scale=(0.8, 1.3), interpolation=v2.InterpolationMode.BILINEAR),
                v2.RandomCrop(side),
                v2.RandomHorizontalFlip(),
                v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}),
                v2.Normalize([35.0], [40.0], inplace=True),
            ]
        )

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        patient, number, total = self.slices[self.rng.integers(len(self.slices))]
        numbers = np.clip(np.arange(-self.neighbours, self.neighbours + 1) + number, 1, total)
        colours = np.concatenate([Image.open(patient / f"{patient.name}_{at}.tif") for at in numbers], axis=2)
        mask = np.array(Image.open(patient / f"{patient.name}_{number}_mask.tif"))
        image, mask = self.steps(tv_tensors.Image(torch.from_numpy(colours).permute(2, 0, 1)), tv_tensors.Mask(mask))
        image = image * torch.empty(len(image), 1, 1).uniform_(0.8, 1.2)
        pieces = ndimage.find_objects(ndimage.label(mask.numpy(), np.ones((3, 3)))[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in pieces], dtype=torch.float32)
        return image, {"boxes": boxes.reshape(-1, 4), "labels": torch.ones(len(pieces), dtype=torch.int64)}


@pytest.mark.parametrize("cache", [None, "1GB"])
@pytest.mark.parametrize(("side", "millimetres", "neighbours"), [(96, 2, 1), (256, 1, 0)])
@pytest.mark.headline
def test_a_batch_with_targets(race, record, one_thread, shared_data, glioma, side, millimetres, neighbours, cache):
    """Patches with their neighbouring slices, and whole single slices."""
    fields = {"size": (side, side), "spacing": millimetres, "neighbours": neighbours, "lesion_share": 0.5}
    recipe = Recipe.fit(glioma, ["FLAIR", "T1", "T1c"], boxes="mask", quiet=True, **fields)
    augment = Augment(rotate=20, zoom=(0.8, 1.3), flip=[2], brightness=(0.8, 1.2))
    patches = PatchDataset(glioma, recipe=recipe, boxes="mask", augment=augment, patches=32, cache=cache)
    files = SliceFiles(shared_data / "glioma", side, millimetres, neighbours, len(patches))

    def ours():
        return [(batch["image"].shape, detection_targets(batch)) for batch in DataLoader(patches, 16, shuffle=True)]

    def theirs():
        batches = DataLoader(files, 16, collate_fn=lambda items: list(zip(*items, strict=True)))
        return [(torch.stack(images).shape, targets) for images, targets in batches]

    assert ours()[0][0] == theirs()[0][0]
    seconds = race(ours, {"torchvision": theirs}, clock=time.process_time)
    name = f"20 batches of 16×{recipe.channels}×{side}² with targets, {'with' if cache else 'without'} a cache"
    record(f"{name}, against torchvision", seconds["torchvision"] / seconds["volgrid"], at_least=3, detail=seconds)


@pytest.mark.headline
def test_outside_the_network(record, one_thread, glioma):
    """The example's detector after its quick training, so that it gives as many boxes as a real one."""
    example = runpy.run_path(str(EXAMPLE))
    recipe = example["fitted_recipe"](glioma, glioma.subjects)
    detector = example["trained_detector"](glioma, glioma.subjects, recipe, example["QUICK_STEPS"])
    inside = []
    detector.register_forward_pre_hook(lambda *_: inside.append(-time.process_time()))
    detector.register_forward_hook(lambda *_: inside.append(time.process_time()))
    predict(detector, glioma, "warm", recipe=recipe, subjects=glioma.subjects[:1], flip=[2], progress=False)
    inside.clear()
    start = time.process_time()
    predict(detector, glioma, "fcos", recipe=recipe, flip=[2], progress=False)
    network, count = sum(inside), len(glioma.subjects)
    outside = time.process_time() - start - network
    detail = {"outside, a patient": outside / count, "network": network / count}
    record("A glioma patient outside the network, over the time in it", outside / network, at_most=0.1, detail=detail)
