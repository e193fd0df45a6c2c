"""What the words in a scan's name say of it."""

import re
from collections.abc import Iterable

from volgrid.store.fields import Kind

_MASK_WORD = re.compile(
    r"(?<![a-z])(segmentations?|labels?|labelmap|gts?|roi|(ground)?truth|msk|segs|scribbles?)(?![a-z])"
    r"|(masks?|(?<!prob)seg)(?![a-z])"
)
_IMAGE_WORDS = {"image", "images", "imaging", "img", "imgs", "im", "scan", "vol", "volume", "raw"}
_MODALITIES = {"CT": r"(ce|nc|ld)?ct[a\d]?|ctres", "PT": r"pet\d?|suv(bw)?", "MR": r"mri?\d?|flair|dwi|adc"}
_WEIGHTED = r"t[12](w|c|ce|n|f|gd|star|fs)?"  # which may be a time point too, so any other word prevails


def kind_by_name(name: str) -> Kind:
    return "mask" if _MASK_WORD.search(name.lower()) else "image"


def modality_of(name: str) -> str | None:
    """The DICOM code that a name such as "CT_image" or "T2" stands for. One that names two has none."""
    words = {"pet"} if name.upper() == "PT" else _words(name)
    codes = {code for code, pattern in _MODALITIES.items() for word in words if re.fullmatch(pattern, word)}
    if not codes and any(re.fullmatch(_WEIGHTED, word) for word in words):
        return "MR"
    return codes.pop() if len(codes) == 1 else None


def names_an_image(name: str) -> bool:
    return bool(_words(name) & _IMAGE_WORDS or modality_of(name))


def names_a_sequence(word: str) -> bool:
    return kind_by_name(word) == "mask" or names_an_image(word)


def ends_in_an_image(name: str) -> bool:
    """True of `sub1_T1` and false of `T1_lesion`."""
    return names_an_image(re.split(r"[\W_]+", name)[-1])


def namesake(mask: str, images: Iterable[str]) -> str | None:
    """Of those keys, the one whose sequence a mask's is named after, as `PET_mask` is after `PET_image`."""
    own = _words(mask.rpartition("/")[2])
    shared = {key: words for key in images if (words := _words(key.rpartition("/")[2]) - _IMAGE_WORDS) and words <= own}
    best = [key for key, words in shared.items() if all(other <= words for other in shared.values())]
    return best[0] if len(best) == 1 else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
