"""The codes by which every overlap kernel is told what to measure."""

IOU, GIOU, DIOU = range(3)
