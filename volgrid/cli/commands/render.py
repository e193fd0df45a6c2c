from pathlib import Path
from typing import Annotated, Any

import typer

from volgrid.cli.options import Force, Subjects, Where, subset
from volgrid.cli.screen import say, warn


def render(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="SUBJECT/SESSION/SEQUENCE, or its end with --subjects or --where.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the frames and view.json.")],
    subjects: Subjects = None,
    where: Where = None,
    plane: Annotated[
        str | None, typer.Option(metavar="P", help="axial, coronal, sagittal or a normal R,A,S. Default: as acquired.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="N", help="Fit and pad to N×N pixels, or to WxH.")] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="sgmri-vqa, or a model family such as qwen3-vl or m3d.")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="W", help="volume (default), slice, LOW:HIGH, or for CT lung, bone, ...; three for RGB."),
    ] = None,
    slices: Annotated[
        str | None, typer.Option(metavar="S", help="How many, or START:STOP[:STEP], or a list such as 3,4,9.")
    ] = None,
    slab: Annotated[int | None, typer.Option(metavar="N", help="Show the maximum over N slices in each frame.")] = None,
    volume: Annotated[int, typer.Option(metavar="T", help="Which volume of a 4D scan, from 0.")] = 0,
    aligned: Annotated[bool, typer.Option("--aligned", help="On the subject's reference grid.")] = False,
    boxes: Annotated[bool, typer.Option("--boxes", help="Outline the scan's annotations.")] = False,
    mask: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw this mask: a sequence of the same session, or a key.")
    ] = None,
    predicted: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw this mask too, as a prediction of --mask.")
    ] = None,
    gif: Annotated[bool, typer.Option("--gif", help="Also write the frames as one GIF.")] = False,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, or a torch device such as cuda.")] = "cpu",
    force: Force = False,
) -> None:
    """Write a scan's slices as numbered PNG frames, with the view that maps them back to voxels."""
    import volgrid
    from volgrid.render.frame_files import write, write_volume
    from volgrid.render.options import view_from_text
    from volgrid.render.presets import file_stem
    from volgrid.store.keys import checked_key

    opened = volgrid.open(store)
    chosen = subset(subjects, where)
    if chosen:
        key = chosen.only_key(opened, key)
    native = opened[checked_key(key, "KEY")]
    scan = native.aligned if aligned else native
    named = {"mask": mask, "predicted": predicted}
    masks = {option: _mask(opened, native, name, option, aligned) for option, name in named.items() if name}
    view = view_from_text(scan, preset, slab, plane=plane, size=size, slices=slices, window=window)
    if view.array:
        if boxes or gif or masks:
            raise typer.BadParameter("a volume preset takes no --boxes, --mask or --gif", param_hint="--preset")
        write_volume(scan, view, out, device=device, volume=volume, force=force)
        shape = "×".join(map(str, (view.array.channels, *view.shape)))
        return say(f"Wrote volume.npy, of {shape}, and view.json to {out}.")
    drawn = _outlines(scan, view) if boxes else None
    stem = file_stem(preset, key)
    write(scan, view, out, stem=stem, boxes=drawn, gif=gif, device=device, volume=volume, force=force, **masks)
    if boxes and not len(scan.boxes):
        warn(f"note: {key} has no boxes. Add some with `volgrid ingest --annotations`.")
    if scan.ndim == 4:
        warn(f"note: this is volume {volume} of 0 to {len(scan) - 1}. Choose another with --volume.")
    say(f"Wrote {len(view)} {view.plane or 'stored'} frames of {view.size[0]}×{view.size[1]} and view.json to {out}.")
    if sides := view.sides:
        say(f"The image's left edge is the patient's {sides.left}, and its top is {sides.top}.")
    else:
        say("The scan has no orientation, so its sides are unknown.")


def _outlines(scan: Any, view: Any) -> Any:
    from volgrid.lesions.outlines import frame_outlines
    from volgrid.lesions.sources import BoxSources

    return frame_outlines(BoxSources.of_findings([scan]), scan, view)


def _mask(store: Any, scan: Any, name: str, option: str, aligned: bool) -> Any:
    from volgrid.render.placing import are_aligned, placed, placement
    from volgrid.render.volumes import Renderable
    from volgrid.store.keys import checked_key

    mask = store[checked_key(name if "/" in name else f"{scan.key.rpartition('/')[0]}/{name}", f"--{option}")]
    matrix = placement(scan, mask, aligned=aligned)
    if not are_aligned(scan, mask):
        warn(f"note: {mask.key} is on another grid than {scan.key} and not registered, so their headers place it.")
    return placed(Renderable.of(mask), matrix, (scan.aligned if aligned else scan).grid, labels=True)
