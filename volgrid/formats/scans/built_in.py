"""The formats that volgrid knows by their suffixes. Each reader imports its library when it is first called.

DICOM is not among them: it is known by its content, and a scan is a series of files.
"""

from volgrid.formats.scans.scan_format import ScanFile, ScanFormat
from volgrid.formats.scans.volume import Volume


def _read_nifti(file: ScanFile) -> Volume:
    from volgrid.formats.scans.nifti import read_nifti

    return read_nifti(file.path, file.options.trust)


def _read_itk(file: ScanFile) -> Volume:
    from volgrid.formats.scans.itk import read_itk

    return read_itk(file.path)


def _read_mgh(file: ScanFile) -> Volume:
    from volgrid.formats.scans.mgh import read_mgh

    return read_mgh(file.path)


def _read_minc(file: ScanFile) -> Volume:
    from volgrid.formats.scans.minc import read_minc

    return read_minc(file.path)


def _read_pictures(file: ScanFile) -> Volume:
    from volgrid.formats.scans.pictures import read_pictures

    return read_pictures(file.paths, file.options.channel, mask=file.is_mask)


def _read_arrays(file: ScanFile) -> Volume:
    from volgrid.formats.scans.arrays import read_arrays

    return read_arrays(file.paths, file.options, mask=file.is_mask)


def _read_ome_zarr(file: ScanFile) -> Volume:
    from volgrid.formats.scans.ome_zarr import read_ome_zarr

    return read_ome_zarr(file.path, file.options.trust)


BUILT_IN = (
    ScanFormat(
        "nifti", [kind + packing for kind in (".nii", ".hdr", ".img") for packing in ("", ".gz", ".bz2")], _read_nifti
    ),
    ScanFormat("itk", [".nrrd", ".nhdr", ".mha", ".mhd"], _read_itk),
    ScanFormat("mgh", [".mgz", ".mgh"], _read_mgh),
    ScanFormat("minc", [".mnc", ".mnc.gz"], _read_minc),
    ScanFormat("picture", [".png", ".jpg", ".jpeg", ".tif", ".tiff", ".ome.tif", ".ome.tiff"], _read_pictures),
    ScanFormat("arrays", [".h5", ".hdf5", ".hdf", ".npy.h5", ".npy", ".npz"], _read_arrays),
    ScanFormat("ome-zarr", [".ome.zarr", ".nii.zarr", ".zarr"], _read_ome_zarr),
)

LABEL_FORMATS = ("dicom-seg", "rtstruct", "slicer-seg", "findings")
"""Files of labels, which are read onto their image's grid and may give several masks."""
