"""The report: one file with the scores of runs, and a viewer of their items. See docs/runs.md.

- Boxes. A reference is solid yellow, with its name above. A prediction is dashed blue, with its name below. Boxes with
  one name form one track, and the table gives each track's frames, outcome and mean IoU. An item opens on the frame
  with the most boxes that failed.
- Confidences stand beside the predictions' names. The slider under the frames starts at the run's threshold. Lower it
  to see a box set's fainter boxes; the scores stay those of the run.
- Side markers give the patient's side at each edge. A scan without an orientation has none. A sagittal frame says on
  which side of the scan's centre it lies.
- Masks are drawn as in the viewer, on up to 16 of the slices that have the label, over a dimmed scan, starting where
  the two differ most. They are read from where they were scored, or from `--store`.
- The visits and sequences that a question showed stand side by side in the same order, each with the boxes.
- Other sequences and visits, up to five, are shown at the same place and scroll with the frames. They must share the
  scan's grid or be registered (`volgrid ingest --register`).
- The frames are rendered again from the item's saved view, or else from the suite's. 3D boxes are taken as voxels and
  lie on the stored slices. If the scan's frames have another size than the item's image, or the item does not say which
  slice it is about, the frames stay blank and a note says why.

`/` goes to the search, which looks in ids, texts and the names of labels, and ignores case and accents. The page's
address holds the item and the filters, so a reload or a link returns there.

Pictures are JPEG, up to 448 pixels a side in a report and 2,048 in a review. For the exact pixels, use `volgrid
render`.
"""
