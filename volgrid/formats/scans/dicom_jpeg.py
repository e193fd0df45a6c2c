"""A pydicom plug-in for lossless and 12-bit JPEG, through imagecodecs.

Of pydicom's own two, pylibjpeg-libjpeg is under the GPL, and GDCM aborts the process on some damaged files.
"""

from typing import Any

from pydicom.pixels import get_decoder
from pydicom.uid import JPEGExtended12Bit, JPEGLossless, JPEGLosslessSV1

DECODER_DEPENDENCIES = dict.fromkeys((JPEGExtended12Bit, JPEGLossless, JPEGLosslessSV1), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(content: bytes, runner: Any) -> bytes:
    """The samples as they were coded: pydicom converts colours and signs."""
    from imagecodecs import jpeg8_decode

    if b"\xff\xd9" not in content[-16:]:  # the library would fill the rest of the picture with grey
        raise ValueError("the JPEG data has no end marker")
    space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
    runner.set_option("planar_configuration", 0)
    pixels = jpeg8_decode(content, colorspace=space, outcolorspace=space)
    return pixels.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("volgrid", (__name__, "decode_frame"))
