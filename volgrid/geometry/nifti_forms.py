"""The two affines of a NIfTI header.

They may differ, and programs choose between them by different rules. A file that is to lie on another in every
program must therefore have both of that one's, with their codes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def describe(self, affine: NDArray[np.float64]) -> bool:
        """Whether these are the forms of that (i, j, k) affine. They no longer are once a scan has been moved."""
        import nibabel as nib

        header: Any = nib.Nifti2Header()
        header.quaternion_threshold = nib.Nifti1Header.quaternion_threshold  # the numbers may have been float32
        self.write(header)
        in_use = bool(self.sform_code or self.qform_code)
        return in_use and np.allclose(header.get_best_affine(), affine, rtol=1e-6, atol=1e-5)
