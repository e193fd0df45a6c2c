"""One page that holds its own style, scripts and data, and that may load nothing from elsewhere."""

import gzip
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import msgspec

import volgrid
from volgrid.pages.templating import fill, resource

_SCRIPTS = ("dom", "requests", "address", "keys", "memory", "theme", "picture")
_SHARED = ["pages/page.css", "pages/picture.css", *(f"pages/{name}.js" for name in _SCRIPTS)]


def page(template: str, assets: Sequence[str], data: dict[str, Any], *, served: bool, **values: Any) -> str:
    """`data` is for the scripts, and `values` for the template. Only a `served` page may ask its server for more."""
    style, script = (
        "\n".join(resource("assets", name) for name in (*_SHARED, *assets) if name.endswith(suffix))
        for suffix in (".css", ".js")
    )
    hashes = [f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'" for text in (style, script)]
    policy = f"default-src 'none'; img-src data:; style-src {hashes[0]}; script-src {hashes[1]}; base-uri 'none'"
    policy += "; connect-src 'self'" * served
    packed = b64encode(gzip.compress(msgspec.json.encode(data), 1 if served else 7, mtime=0)).decode()
    return fill(template, style=style, script=script, policy=policy, data=packed, version=volgrid.__version__, **values)
