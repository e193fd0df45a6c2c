"""Scores the questions that `volgrid questions` writes. `suite.py` is where to start reading.

The questions are asked with SGMRI-VQA's prompts. The labels of a question's series are the prompts `earlier_visit`,
`later_visit` ($days), `later_visit_undated` and `sequence` ($sequence), and `aligned` follows the last series.
"""
