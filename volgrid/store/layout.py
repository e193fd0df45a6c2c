"""Records to and from the zarr.json of a group, with a format version and a checksum."""

import hashlib
from typing import Any, TypeVar

import google_crc32c
import msgspec
import numpy as np

from volgrid.errors import DamageError, InputError
from volgrid.store.records import Origin, ScanRecord, StoreRecord, upgraded
from volgrid.store.storage import Storage

FORMAT = 4
MARKER = "_volgrid/zarr.json"
REPAIR = "Run `volgrid check --repair` on the store."
R = TypeVar("R", bound=msgspec.Struct)

_CANONICAL = msgspec.msgpack.Encoder(order="sorted")  # the same bytes however the JSON is laid out


def group_file(name: str) -> str:
    return f"{name}/zarr.json" if name else "zarr.json"


def copy_file(name: str) -> str:
    """Where the copy of a group's record is kept."""
    return f"_volgrid/copies/{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def exists(storage: Storage, name: str) -> bool:
    return storage.get(group_file(name)) is not None


def encode(record: msgspec.Struct | None) -> bytes:
    """A group's zarr.json. Without a record it is a plain group."""
    attributes: dict[str, Any] = {}
    if isinstance(record, ScanRecord):
        attributes["ome"] = _ome(record)
    if record is not None:
        fields = {"format": FORMAT} | msgspec.json.decode(msgspec.json.encode(record))
        attributes["volgrid"] = fields | {"crc32c": google_crc32c.value(_CANONICAL.encode(fields))}
    return msgspec.json.encode({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def decode(content: bytes, record_type: type[R], place: str) -> R:
    try:
        fields = msgspec.json.decode(content)["attributes"]["volgrid"]
        if fields.pop("crc32c") != google_crc32c.value(_CANONICAL.encode(fields)):  # the format is under it too
            raise msgspec.DecodeError("its checksum does not match")
        if fields["format"] > FORMAT:
            raise InputError(
                f"{place} has store format {fields['format']}, and this volgrid reads up to format {FORMAT}. "
                "Upgrade volgrid."
            )
        record: Any = msgspec.convert(fields, record_type, str_keys=True)
        if fields["format"] < FORMAT and record_type is ScanRecord:
            record = upgraded(record, fields["format"])
        return record
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError, OverflowError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DamageError(f"{place} is damaged: {fault}. {REPAIR}") from None


def read(storage: Storage, name: str, record_type: type[R]) -> R | None:
    content = storage.get(file := group_file(name))
    return None if content is None else decode(content, record_type, f"{storage.url}/{file}")


def read_copy(storage: Storage, name: str, record_type: type[R]) -> R | None:
    """None unless there is a whole one."""
    try:
        return decode(storage.get(file := copy_file(name)) or b"", record_type, f"{storage.url}/{file}")
    except DamageError:
        return None


def read_or_copy(storage: Storage, name: str, record_type: type[R]) -> R | None:
    """The record, or its copy if it is damaged."""
    try:
        return read(storage, name, record_type)
    except DamageError:
        return read_copy(storage, name, record_type)


def is_store(storage: Storage) -> bool:
    """Refuses a store of a newer format, and one whose root is damaged."""
    content = storage.get("zarr.json")
    if content is None and exists(storage, "_volgrid") and storage.files("_volgrid/catalog"):
        content = storage.get("zarr.json") or b""  # unless another writer has just made it, it was lost
    if content is None or not (b'"volgrid"' in content or exists(storage, "_volgrid")):
        return False
    decode(content, StoreRecord, f"{storage.url}/zarr.json")
    if {"reference", "native"} & msgspec.json.decode(content)["attributes"]["volgrid"].keys():
        raise InputError(f"{storage.url} is a subject or a scan inside a store. Give the store's own folder.")
    return True


def axis_names(shape: tuple[int, ...], origin: Origin) -> list[str]:
    return ["t" if origin.fourth_axis == "time" else "c", "z", "y", "x"][-len(shape) :]


def _ome(record: ScanRecord) -> dict[str, Any]:
    """OME-Zarr 0.5 cannot turn or flip a scan, so each is scaled and moved along its own axes.

    Scans whose axes run the same way then lie on each other in a viewer.
    """
    layout, origin = record.native.layout, record.origin
    space = {"type": "space", "unit": "millimeter"} if record.native.grid.has_spacing else {"type": "space"}
    fourth, fourth_step = {"type": "channel"}, 1.0
    if origin.fourth_axis == "time":
        fourth = {"type": "time", "unit": "second"} if origin.time_step_s else {"type": "time"}
        fourth_step = origin.time_step_s or 1.0
    names = layout.axes or ("czyx" if origin.rgb else "tzyx")[-len(layout.shape) :]  # they must be the array's own
    axes = [{"name": name, **(space if name in "zyx" else fourth)} for name in names]
    datasets = []
    for voxels in filter(None, (record.native, record.coarse)):
        affine = np.array(voxels.grid.affine)
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        shift = np.linalg.solve(affine[:3, :3], affine[:3, 3]) * spacing
        steps = [
            {"type": "scale", "scale": [fourth_step, *spacing.round(9).tolist()][-len(axes) :]},
            {"type": "translation", "translation": [0.0, *shift.round(6).tolist()][-len(axes) :]},
        ]
        datasets.append({"path": voxels.layout.path, "coordinateTransformations": steps})
    return {"version": "0.5", "multiscales": [{"name": record.kind, "axes": axes, "datasets": datasets}]}
