"""One page that holds its own style, scripts and data, and that may load nothing from elsewhere."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import imagecodecs
import msgspec
from isal import igzip

import volgrid
from volgrid.report.shared.templating import fill, resource

_SCRIPTS = ("dom", "requests", "address", "keys", "memory", "theme", "picture")
_SHARED = ["shared/page.css", "shared/picture.css", *(f"shared/{name}.js" for name in _SCRIPTS)]
_TIGHTLY_PACKED_BYTES = 64 << 20


def page(template: str, assets: Sequence[str], data: dict[str, Any], *, served: bool, **values: Any) -> str:
    """`data` is for the scripts, and `values` for the template. Only a `served` page may ask its server for more."""
    style = _joined(assets, ".css")
    script = _joined(assets, ".js")
    policy = _security_policy(style, script, served)
    packed = b64encode(_packed(msgspec.json.encode(data), served)).decode()
    return fill(template, style=style, script=script, policy=policy, data=packed, version=volgrid.__version__, **values)


def _joined(assets: Sequence[str], suffix: str) -> str:
    """The shared assets of one kind, and then the page's own."""
    return "\n".join(resource("assets", name) for name in (*_SHARED, *assets) if name.endswith(suffix))


def _security_policy(style: str, script: str, served: bool) -> str:
    rules = [
        "default-src 'none'",
        "img-src data:",
        f"style-src {_hash(style)}",
        f"script-src {_hash(script)}",
        "base-uri 'none'",
    ]
    if served:
        rules.append("connect-src 'self'")
    return "; ".join(rules)


def _hash(text: str) -> str:
    digest = b64encode(sha256(text.encode()).digest()).decode()
    return f"'sha256-{digest}'"


def _packed(content: bytes, served: bool) -> bytes:
    """As gzip. ISA-L is ten times as fast as libdeflate, and its output is up to a third larger."""
    if served or len(content) > _TIGHTLY_PACKED_BYTES:
        return igzip.compress(content, 2, mtime=0)
    return bytes(imagecodecs.gzip_encode(content, 7))
