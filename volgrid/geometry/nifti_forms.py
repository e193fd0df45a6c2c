"""The two affines of a NIfTI header.

They may differ, and programs choose between them by different rules. A file that is to lie on another in every
program must therefore have both of that one's, with their codes.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

Form = Literal["sform", "qform", "pixdim"]
"""Where an affine comes from. "pixdim" is the sform's origin and directions, with the spacing of that field."""

_QFORM_FIELDS = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")
_SFORM_FIELDS = ("srow_x", "srow_y", "srow_z")


@dataclass(frozen=True, slots=True)
class NiftiForms:
    """The header's own numbers. `qform` is the quaternion and its offsets. `pixdim` has that field's first four."""

    sform_code: int
    qform_code: int
    sform: list[list[float]]
    qform: list[float]
    pixdim: list[float]

    @classmethod
    def of(cls, header: Any) -> "NiftiForms":
        """From nibabel's header. A form that is not in use may hold anything, and JSON has no NaN."""
        return cls(
            int(header["sform_code"]),
            int(header["qform_code"]),
            np.nan_to_num([header[name] for name in _SFORM_FIELDS]).tolist(),
            np.nan_to_num([header[name] for name in _QFORM_FIELDS]).tolist(),
            np.nan_to_num(header["pixdim"][:4]).tolist(),
        )

    def write(self, header: Any) -> None:
        """Into nibabel's header."""
        header["sform_code"] = self.sform_code
        header["qform_code"] = self.qform_code
        header["pixdim"][:4] = self.pixdim
        for name, row in zip(_SFORM_FIELDS, self.sform, strict=True):
            header[name] = row
        for name, number in zip(_QFORM_FIELDS, self.qform, strict=True):
            header[name] = number

    def affine(self, form: Form) -> NDArray[np.float64] | None:
        """From (i, j, k) to RAS, in the file's unit. None if the header does not have that form in use."""
        if form == "qform":
            return self._qform() if self.qform_code else None
        if not self.sform_code:
            return None
        affine = np.array([*self.sform, [0.0, 0.0, 0.0, 1.0]])
        if form == "pixdim":
            lengths = np.linalg.norm(affine[:3, :3], axis=0)
            affine[:3, :3] *= np.array(self.pixdim[1:]) / np.where(lengths > 0, lengths, 1.0)
        return affine

    def describe(self, affine: NDArray[np.float64]) -> bool:
        """Whether that (i, j, k) affine is one of these. It no longer is once a scan has been moved."""
        own = (self.affine(form) for form in get_args(Form))
        return any(one is not None and np.allclose(one, affine, rtol=1e-6, atol=1e-5) for one in own)

    def _qform(self) -> NDArray[np.float64] | None:
        import nibabel as nib

        header: Any = nib.Nifti2Header()
        header.quaternion_threshold = nib.Nifti1Header.quaternion_threshold  # the numbers may have been float32
        self.write(header)
        try:
            return np.asarray(header.get_qform())
        except ValueError:  # its numbers are no rotation
            return None
