"""MONAI's and torchvision's own detectors train and predict through the same calls."""

import itertools

import pytest
import torch
from monai.apps.detection.networks.retinanet_detector import RetinaNetDetector
from monai.apps.detection.networks.retinanet_network import RetinaNet
from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
from torch import nn
from torch.utils.data import DataLoader
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator

import volgrid
from tests.lesion_cohort import lesion_store
from volgrid.data import PatchDataset, Recipe, detection_targets, pick_thresholds, predict, save_model

pytestmark = [pytest.mark.torch, pytest.mark.slow]
STEPS = 300


def backbone(ndim, strides):
    convolution, layers = (nn.Conv2d, nn.Conv3d)[ndim - 2], []
    for inputs, stride in zip((1, 32, 32), strides, strict=True):
        layers += [convolution(inputs, 32, 3, stride, 1), nn.GroupNorm(4, 32), nn.ReLU()]
    network = nn.Sequential(*layers)
    network.out_channels = 32
    return network


def monai_retinanet(recipe):
    ndim = len(recipe.size)
    features = backbone(ndim, [(1, 2, 2)[-ndim:], (1, 2, 2)[-ndim:], 1])
    network = RetinaNet(
        ndim, len(recipe.box_labels), 1, features, size_divisible=(1, 4, 4)[-ndim:], use_list_output=False
    )
    detector = RetinaNetDetector(network, AnchorGeneratorWithAnchorShape([1], [(5, 11, 11)[-ndim:]]))
    detector.set_atss_matcher(num_candidates=8, center_in_gt=False)
    detector.set_hard_negative_sampler(batch_size_per_image=32, positive_fraction=0.3, pool_size=5, min_neg=8)
    detector.set_box_selector_parameters(score_thresh=0.1, nms_thresh=0.1)
    return detector


def torchvision_fcos(recipe):
    return detection.FCOS(
        backbone(2, [2, 2, 1]),
        len(recipe.box_labels) + 1,
        anchor_generator=AnchorGenerator([(4,)], [(1.0,)]),
        min_size=min(recipe.size),
        max_size=max(recipe.size),
        image_mean=[0.0],
        image_std=[1.0],
        nms_thresh=0.2,
    )


@pytest.mark.parametrize(
    ("build", "form", "size"),
    [
        (monai_retinanet, "monai", (10, 24, 32)),
        (monai_retinanet, "monai", (32, 40)),
        (torchvision_fcos, "torchvision", (32, 40)),
    ],
)
def test_a_detector_learns_and_finds_held_out_lesions(tmp_path, build, form, size):
    store = lesion_store(tmp_path / "store", 16)
    cohort = {"boxes": "mask", "subjects": [f"p{at}" for at in range(10)]}
    recipe = Recipe.fit(store, ["T1"], size=size, lesion_share=0.7, quiet=True, **cohort)
    torch.manual_seed(0)
    detector = build(recipe)
    optimiser = torch.optim.AdamW(detector.parameters(), 0.004)
    # A rate that falls to 0 settles the weights, so that the result does not turn on a processor's rounding.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    loader = DataLoader(PatchDataset(store, recipe=recipe, **cohort), 4 if len(size) == 3 else 8, shuffle=True)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), STEPS):
        optimiser.zero_grad()
        sum(detector(list(batch["image"]), detection_targets(batch, form)).values()).backward()
        optimiser.step()
        schedule.step()

    predict(detector, store, "net", recipe=recipe, flip=[2])
    pick_thresholds(store, "net", truth="mask", subjects=["p10", "p11"])
    run = volgrid.score("net", tmp_path / "run", truth="mask", store=store.url)
    assert run.items["subject"].sort().to_list() == ["p12", "p13", "p14", "p15"] and detector.training
    assert run.summary["scores"]["v_score_3d"]["mean"] > 0.5 and run.summary["scores"]["lesion_ap@0.1"]["mean"] > 0.9
    with pytest.raises(volgrid.InputError, match="detector"):
        save_model(tmp_path / "model", detector, recipe)
