"""Where a NIfTI header puts its voxels. It says so up to three times: in its sform, its qform and its pixdim."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.volume import Trust, checked_grid
from volgrid.geometry import Grid
from volgrid.geometry.nifti_forms import Form, NiftiForms

_UNIT_MM = {1: 1000.0, 2: 1.0, 3: 0.001}  # by NIfTI's codes
_SAME_SIZE = 0.01  # some programs round pixdim


class NiftiPlacement(NamedTuple):
    grid: Grid
    forms: NiftiForms
    unit_mm: float
    notes: tuple[str, ...] = ()


def nifti_placement(path: Path, header: Any, trust: Trust | None) -> NiftiPlacement:
    """`header` is nibabel's, made with `check=False`: its repairs would put 1 in place of a spacing of 0."""
    lengths = (*header.get_data_shape(), 1, 1)[:3]
    stated = np.abs(np.nan_to_num(header["pixdim"][1:4])).astype(np.float64)
    forms = _completed(NiftiForms.of(header), stated)
    unit_code = int(header["xyzt_units"]) & 0x07
    unit_mm = _UNIT_MM.get(unit_code, 1.0)
    if not (forms.sform_code or forms.qform_code):
        # Steps of 1 in no unit are what a header holds when nobody has filled it in.
        is_blank = unit_code not in _UNIT_MM and forms.pixdim[1:] == [1, 1, 1]
        lacks_a_step = any(step == 0 and length > 1 for step, length in zip(stated, lengths, strict=True))
        spacing = None if is_blank or lacks_a_step else np.array(forms.pixdim[:0:-1]) * unit_mm
        note = "its sform and qform codes are both 0, so it has no orientation"
        return NiftiPlacement(Grid.unoriented(lengths[::-1], spacing), forms, unit_mm, (note,))

    form, notes = _chosen_form(path, forms, lengths, trust)
    affine = forms.affine(form)
    if affine is None or (form == "qform" and not stated[np.array(lengths) > 1].all()):
        raise InputError(f"{path}: its {form} is not in use, or is damaged. Write the file again with a true affine.")
    grid = checked_grid(path, lengths[::-1], np.diag([unit_mm] * 3 + [1.0]) @ affine)
    return NiftiPlacement(grid, forms, unit_mm, notes)


def _completed(forms: NiftiForms, stated: NDArray[np.float64]) -> NiftiForms:
    """A step of 0 in pixdim states nothing, so it takes the sform's. A handedness of 0 counts as 1, by the standard."""
    sform = forms.affine("sform")
    others = np.ones(3) if sform is None else _steps(sform)
    handedness = -1.0 if forms.pixdim[0] == -1 else 1.0
    return replace(forms, pixdim=[handedness, *np.where(stated > 0, stated, others).tolist()])


def _chosen_form(
    path: Path, forms: NiftiForms, lengths: Sequence[int], trust: Trust | None
) -> tuple[Form, tuple[str, ...]]:
    """The form to follow, and notes on that choice."""
    sform, qform = forms.affine("sform"), forms.affine("qform")
    if sform is None:
        return "qform", ()
    other: Form = "pixdim" if qform is None else "qform"
    if qform is not None and np.linalg.det(sform) * np.linalg.det(qform) < 0:
        contradiction, is_placeholder = "its sform and its qform are mirror images", False
    elif not _same_sizes(sform, np.array(forms.pixdim[1:]), lengths):
        steps, stated = _joined(_steps(sform)), _joined(forms.pixdim[1:])
        contradiction = f"its sform has voxels of {steps} and its pixdim of {stated}"
        is_placeholder = _lacks_only_the_spacing(forms)
    else:
        return "sform", ()

    if trust is not None and trust != "spm" and forms.affine(trust) is not None:
        return trust, (f"{contradiction}, and --trust chose the {trust}",)
    if is_placeholder:
        return "pixdim", ("its sform has steps of 1, so its spacing is that of its pixdim, as in ITK and MONAI",)
    raise InputError(
        f"{path}: {contradiction}, and programs differ in which they follow. Say which is right, with --trust sform "
        f"or --trust {other}."
    )


def _same_sizes(sform: NDArray[np.float64], pixdim: NDArray[np.float64], lengths: Sequence[int]) -> bool:
    # Along a sheared axis, some programs write the step and some the distance between the planes.
    between_planes = np.abs(np.diag(np.linalg.qr(sform[:3, :3], mode="r")))
    agrees = np.isclose(pixdim, _steps(sform), rtol=_SAME_SIZE) | np.isclose(pixdim, between_planes, rtol=_SAME_SIZE)
    return bool(agrees[np.array(lengths) > 1].all())


def _lacks_only_the_spacing(forms: NiftiForms) -> bool:
    """Whether the sform has steps of 1, as ACDC's has, and no qform says anything else against it."""
    sform, qform, rescaled = (forms.affine(form) for form in ("sform", "qform", "pixdim"))
    assert sform is not None and rescaled is not None
    return np.allclose(_steps(sform), 1, atol=1e-4) and (qform is None or np.allclose(qform, rescaled, atol=1e-2))


def _steps(affine: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.linalg.norm(affine[:3, :3], axis=0)


def _joined(steps: Any) -> str:
    return "×".join(f"{step:.4g}" for step in steps)
