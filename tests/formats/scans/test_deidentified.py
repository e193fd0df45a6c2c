"""What an anonymiser does to a real DICOM series never gives another scan."""

import numpy as np
import pytest

from volgrid import InputError
from volgrid.formats.scans import read_scan
from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.dicom_series import group_series
from volgrid.geometry.scaling import real_values
from volgrid.ingest.file_tree import dicom_files


def read(paths):
    """None if the series is refused."""
    try:
        return read_scan("dicom", paths, even_slices=True)
    except InputError:
        return None


def anonymised(paths, folder, rng):
    """Without some or all of their private groups, and with new numbers and names in a random order."""
    datasets = [read_header(path) for path in paths]
    groups = sorted({element.tag.group for one in datasets for element in one.iterall() if element.is_private})
    stripped = {group for group in groups if rng.random() < 0.7} if rng.random() < 0.5 else set(groups)

    def strip(holder, element):
        if element.tag.group in stripped:
            del holder[element.tag]

    folder.mkdir()
    for dataset, number, name in zip(datasets, rng.permutation(len(paths)), rng.permutation(len(paths)), strict=True):
        dataset.walk(strip)
        dataset.InstanceNumber = int(number) + 1
        dataset.save_as(folder / f"{name}.dcm")
    return sorted(folder.iterdir())


def values(volume):
    return real_values(volume.voxels, volume.slope, volume.intercept)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("cohort", ["scans", "sarcoma", "pet-suv", "segmentations", "odd-scans"])
def test_a_stripped_and_shuffled_series_is_the_same_unoriented_or_refused(cohort, shared_data, tmp_path):
    rng, same = np.random.default_rng(0), 0
    with dicom_files(shared_data / cohort) as files:
        folders = sorted({path.parent for path in files})
        by_folder = [group_series([path for path in files if path.parent == folder], [], []) for folder in folders]
        all_series = [series for found in by_folder for series in found if series.format == "dicom"]
        for number, series in enumerate(all_series):
            original = read(series.paths)
            for trial in range(3) if original else ():
                failed, place = [], series.paths[0]
                found = group_series(anonymised(series.paths, tmp_path / f"{number}-{trial}", rng), failed, [])
                assert len(found) == 1 and not failed, place
                if (result := read(found[0].paths)) is None:
                    continue
                if result.grid.oriented:
                    assert result.grid.matches(original.grid), place
                    np.testing.assert_array_equal(values(result), values(original), err_msg=str(place))
                    same += 1
                else:
                    np.testing.assert_allclose(result.grid.spacing_mm, original.grid.spacing_mm, rtol=1e-3)
                    assert result.voxels.shape == original.voxels.shape, place
                    assert values(result).sum() == values(original).sum(), place
    assert same >= 2 * len(all_series) > 0  # refusing everything would be safe too, and useless


def test_a_mosaic_without_its_csa_header_has_no_orientation_or_is_refused(shared_data, tmp_path):
    (path,) = (shared_data / "scans/dicom-coronal-mosaic/dicom").iterdir()
    dataset = read_header(path)
    del dataset[0x00290000:0x00300000]
    dataset.save_as(tmp_path / "a.dcm")
    volume = read_scan("dicom", [tmp_path / "a.dcm"])
    assert volume.grid.shape == (35, 64, 64) and not volume.grid.oriented and "no orientation" in volume.notes[0]
    dataset.remove_private_tags()
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="with its private tags"):
        read_scan("dicom", [tmp_path / "a.dcm"])
