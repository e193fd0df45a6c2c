"""One page that holds its own style, scripts and data, and that may load nothing else."""

import gzip
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec

import volgrid
from volgrid.report.templating import fill

_STYLES = ("page.css", "items.css")
_SCRIPTS = ("dom.js", "source.js", "csv.js", "list.js", "frames.js", "tracks.js", "item.js", "verdicts.js", "main.js")


def page(template: str, data: dict[str, Any], pictures: dict[str, str], **values: Any) -> str:
    """`data` is for the scripts, and `values` for the template. `pictures` are unpacked only when they are shown."""
    style, script = (
        "\n".join((files("volgrid.report") / "assets" / name).read_text("utf-8") for name in names)
        for names in (_STYLES, _SCRIPTS)
    )
    hashes = [f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'" for text in (style, script)]
    policy = f"default-src 'none'; img-src data:; style-src {hashes[0]}; script-src {hashes[1]}; base-uri 'none'"
    policy += "; connect-src 'self'" * ("review" in data)
    packed = b64encode(gzip.compress(msgspec.json.encode(data), 5, mtime=0)).decode()
    values |= {"pictures": pictures}
    return fill(template, style=style, script=script, policy=policy, data=packed, version=volgrid.__version__, **values)
