import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import box_utils
from torchvision import ops

from tests import triton_rig
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.metrics.boxes.overlap import box_diou, box_giou, box_iou, nms

compiled_for_h100, device, interpreted = triton_rig.compiled_for_h100, triton_rig.device, triton_rig.interpreted

# its interpreter computes with NumPy
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")]
MEASURES = [box_iou, box_giou, box_diou]


def lattice(rng, shape, axes, least=0):
    """A coarse lattice makes flat, touching, equal and nested boxes common."""
    low = rng.integers(0, 6, (*shape, axes))
    return np.concatenate([low, low + rng.integers(least, 5, low.shape)], axis=-1) / 2


def plain(measure, a, b):
    (a_low, a_high), (b_low, b_high) = np.split(a, 2), np.split(b, 2)
    shared = np.clip(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0, None).prod()
    union = (a_high - a_low).prod() + (b_high - b_low).prod() - shared
    hull = np.maximum(a_high, b_high) - np.minimum(a_low, b_low)
    part, whole = {
        box_iou: (0, 1),
        box_giou: (hull.prod() - union, hull.prod()),
        box_diou: ((((a_low + a_high) / 2 - (b_low + b_high) / 2) ** 2).sum(), (hull**2).sum()),
    }[measure]
    return (union and shared / union) - (whole and part / whole)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("measure", MEASURES)
def test_every_path_agrees_with_the_definition(measure, axes, device):
    rng = np.random.default_rng(axes)
    a, b = lattice(rng, (2, 35), axes), lattice(rng, (2, 35), axes)
    frames = tuple(rng.integers(0, 3, (2, 2, 35)))
    want = np.array([[[plain(measure, p, q) for q in b[at]] for p in a[at]] for at in range(2)])
    framed = np.where(frames[0][:, :, None] == frames[1][:, None], want, 0 if measure is box_iou else -1)
    for gradient in (False, True):
        p, q = (torch.tensor(side, dtype=torch.float32, device=device, requires_grad=gradient) for side in (a, b))
        for got, expected in [
            (measure(p, q), want),
            (measure(p, q, frames=frames), framed),
            (measure(p, q, aligned=True, frames=frames), framed.diagonal(axis1=1, axis2=2)),
            (measure(p[1, :1], q[:, :3])[1], want[1, :1, :3]),
        ]:
            assert (got.dtype, got.device, got.requires_grad) == (p.dtype, p.device, gradient)
            np.testing.assert_allclose(got.numpy(force=True), expected, atol=1e-6)


def test_peers_agree(device):
    rng = np.random.default_rng(0)
    a, b = (torch.tensor(lattice(rng, (count,), 2, least=1) * 3.3, device=device) for count in (19, 1100))
    for ours, peer in zip(MEASURES, [ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou], strict=True):
        torch.testing.assert_close(ours(a, b), peer(a, b))
    a, b = (torch.tensor(lattice(rng, (count,), 3, least=1) * 3.3, device=device).float() for count in (70, 300))
    torch.testing.assert_close(box_iou(a, b), box_utils.box_iou(a, b))
    torch.testing.assert_close(box_giou(a, b), box_utils.box_giou(a, b))


def test_threads_split_the_table_without_a_seam(monkeypatch):
    monkeypatch.setenv("VOLGRID_THREADS", "3")
    a = torch.tensor(lattice(np.random.default_rng(0), (3, 601), 2, least=1))
    table = torch.stack([ops.box_iou(part, part) for part in a])
    torch.testing.assert_close(box_iou(a, a), table)
    torch.testing.assert_close(box_iou(a[:, :, None], a[:, None], aligned=True), table)


@pytest.mark.parametrize("measure", MEASURES)
def test_gradients_are_right_and_finite_on_flat_boxes(measure):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.rand(4, 2, 3, generator=generator).double().cumsum(1).flatten(1).requires_grad_() for _ in "ab")
    assert torch.autograd.gradcheck(measure, (a, b))
    flat = torch.full((1, 4), 5.0, requires_grad=True)
    value = measure(flat, flat)
    value.sum().backward()
    assert value.item() == 0 and flat.grad.isfinite().all()


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_overflow(dtype, gradient, device):
    box = torch.tensor([[0, 0, 300, 300]], dtype=dtype, device=device, requires_grad=gradient)
    with torch.autocast(device, dtype=dtype):
        for measure in MEASURES:
            assert (measure(box, box).item(), measure(box, box).dtype) == (1, torch.float32)


def test_the_result_follows_the_input():
    for dtype, want in [(np.int16, np.float32), (np.float16, np.float32), (np.float64, np.float64)]:
        box = np.array([[0, 0, 300, 300]], dtype)
        assert (box_iou(box, box).dtype, box_iou(box, box)[0, 0]) == (want, 1)
    assert isinstance(box_iou(box, torch.tensor(box)), torch.Tensor)
    assert isinstance(box_iou(Boxes(torch.tensor(box)), Boxes(box)), torch.Tensor)
    assert box_iou([], np.zeros((3, 6))).shape == (0, 3)
    assert box_iou(torch.zeros(2, 3, 6), torch.zeros(2, 0, 6)).shape == (2, 3, 0)
    assert box_iou(Boxes([]), Boxes([]), aligned=True).shape == (0,)


def test_boxes_meet_only_on_their_own_item_and_frame():
    boxes = Boxes([[0, 0, 2, 2]] * 4, item=["a", "a", "a", "b"], frame=[0, 1, 1, 1])
    assert box_iou(boxes[:2], boxes).tolist() == [[1, 0, 0, 0], [0, 1, 1, 0]]
    assert box_iou(boxes[1].replace(item=None), boxes).tolist() == [[0, 1, 1, 1]]


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(("value", "fault"), [(-1, "reversed"), (np.nan, "not finite"), (np.inf, "not finite")])
def test_a_bad_box_is_named_unless_the_check_is_off(value, fault, gradient, device):
    good, bad = torch.zeros(40, 4, device=device, requires_grad=gradient), torch.zeros(150, 4, device=device)
    bad[140, 3] = value
    with pytest.raises(InputError, match=f"Box 140 of the second argument.*{fault}"):
        box_iou(good, bad)
    with pytest.raises(InputError, match=f"Box 140 of the first argument.*{fault}"):
        box_iou(bad, good)
    with pytest.raises(InputError, match=f"Box 140 of the second argument.*{fault}"):
        box_iou(good[:1], bad, aligned=True)
    assert box_iou(good, bad, check=False).shape == (40, 150)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (np.zeros((1, 4)), np.zeros((1, 6)), {}, "2D and 3D"),
        (np.zeros(4), np.zeros((1, 4)), {}, "must have the shape"),
        (np.zeros((2, 4)), np.zeros((3, 4)), {"aligned": True}, "as many boxes"),
        (np.zeros((2, 4)), np.zeros((3, 4)), {"frames": ([1], [1, 2, 3])}, "one value per box"),
        (torch.zeros(1, 4), torch.zeros(1, 4, device="meta"), {}, "cpu and meta"),
        (np.zeros((100_000, 4)), np.zeros((100_000, 4)), {}, "limit"),
    ],
)
def test_sides_that_cannot_be_compared_are_refused(a, b, options, message):
    with pytest.raises(InputError, match=message):
        box_iou(a, b, **options)


def test_without_the_check_nothing_is_read_from_the_device():
    boxes = torch.zeros(5, 6, device="meta")  # reading a value of a meta tensor raises
    assert box_giou(boxes, boxes, check=False).shape == (5, 5)


def test_the_fused_kernel_compiles_for_an_h100(compiled_for_h100):
    flat, solid = torch.zeros(1024, 4), torch.zeros(2, 1, 6, dtype=torch.float64)
    box_iou(flat, flat)
    box_giou(solid, solid, frames=(torch.ones(2, 1), torch.ones(2, 1)), check=False)
    box_diou(flat, flat, aligned=True)
    assert [kernel.asm["cubin"][:4] for kernel in compiled_for_h100] == [b"\x7fELF"] * 3
    assert "st.global.v4" in compiled_for_h100[0].asm["ptx"]


@pytest.mark.gpu
def test_the_fused_kernel_does_not_wait_when_unchecked(gpu):
    if gpu != "cuda":
        pytest.skip("only CUDA tells of a wait")
    boxes = torch.zeros(64, 4, device=gpu)
    box_iou(boxes, boxes, check=False)
    torch.cuda.set_sync_debug_mode("error")
    try:
        table = box_iou(boxes, boxes, check=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not table.any()


@given(st.integers(0, 2**32), st.integers(0, 80), st.sampled_from([0.0, 0.23, 0.51]))
def test_nms_agrees_with_torchvision_and_monai(seed, count, threshold):
    rng = np.random.default_rng(seed)
    scores, labels = torch.tensor(rng.permutation(count) / 8), torch.tensor(rng.integers(0, 3, count))
    flat, solid = (torch.tensor(lattice(rng, (count,), axes, least=1)) for axes in (2, 3))
    want = ops.batched_nms(flat, scores, labels, threshold)
    assert torch.equal(nms(flat, scores, threshold, groups=labels), want)
    assert torch.equal(nms(Boxes(flat, frame=labels, score=scores), threshold=threshold), want)
    want = box_utils.non_max_suppression(solid, scores, threshold)
    assert nms(solid.numpy(), scores.numpy(), threshold).tolist() == want.tolist()


def test_nms_refuses_bad_input():
    box = [[0, 0, 1, 1]]
    for arguments, options, message in [
        ((box,), {}, "needs a score"),
        ((box, [1], 50), {}, "between 0 and 1"),
        ((box, [1]), {"groups": [1, 2]}, "one per box"),
    ]:
        with pytest.raises(InputError, match=message):
            nms(*arguments, **options)
