"""A pydicom plug-in that decodes JPEG, JPEG-LS and JPEG 2000 with imagecodecs. Baseline JPEG is left to Pillow."""

from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
DECODER_DEPENDENCIES = dict.fromkeys((*_JPEG, *_JPEG_LS, *_JPEG_2000), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def plugin_for(syntax: str) -> str:
    """Named outright, so that the voxels do not depend on which other decoders are installed."""
    return "volgrid" if is_available(syntax) else ""


def decode_frame(content: bytes, runner: Any) -> bytes:
    """The samples as they were coded: pydicom converts colours and signs."""
    import imagecodecs

    if runner.transfer_syntax in _JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(content)
    elif runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(content)
    elif b"\xff\xd9" in content[-16:]:
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        pixels = imagecodecs.jpeg8_decode(content, colorspace=space, outcolorspace=space)
    else:  # the library would fill the rest of the picture with grey
        raise ValueError("the JPEG data has no end marker")
    runner.set_option("planar_configuration", 0)
    return pixels.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("volgrid", (__name__, "decode_frame"))
