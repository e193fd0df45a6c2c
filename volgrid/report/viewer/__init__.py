"""The page of `volgrid view`. See docs/store.md.

When another scan is chosen, each of these settings is kept if that scan is of the kind that follows it:
- The crosshair, the enlarged plane and the zoom: another scan of the subject that holds the same point in millimetres.
- A window that you set: scans of the same modality and units or, where they have no units, of the same sequence.
- The mask, its prediction, the probabilities, the compared scan and the box set: any visit that has those names.
- A comparison with another visit: other sequences and subjects. It takes the visit of the same name, or else the
  nearest in the list on the same side.

Unless you have chosen a mask, a scan shows the one that was drawn on it. A scan that has none keeps the mask that was
shown last, or else shows a mask of its visit that is aligned with it.

Orientation and position:
- A sagittal slice says whether it lies to the patient's left or right of the scan's centre. That centre is the midline
  only if the scan is centred on the patient; for one knee it is not.
- The planes are those of the scan's own voxels. An oblique scan is not straightened: its captions give the tilt, and
  its letters the nearest side.
- A scan without an orientation has no letters, and its planes have no anatomical names.
- A scan without a spacing has no position in millimetres, and its voxels are drawn as cubes.

A scan or mask on another grid is interpolated as it is shown, linearly or by the nearest voxel. It is placed by its
registration if both scans have one. Otherwise the files' headers place it, and a note says so. A note also repeats any
doubt about the registration of a scan that is shown, or of the scan that a mask was drawn on.

A slice needs only the chunks that it crosses, and the server keeps the last 640 MB of those. A chunk is 4 slices thick
and 64 voxels wide, so the first picture across the acquired plane reads an eighth of a 512×512 scan. Pictures are
lossless, at the scan's own resolution.
"""
