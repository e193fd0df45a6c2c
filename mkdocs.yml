site_name: volgrid
strict: true
use_directory_urls: false
theme:
  name: mkdocs
  highlightjs: false # so that the site loads nothing from elsewhere
hooks: [docs/site_hooks.py]
exclude_docs: |
  /site_hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Start:
      - tutorial-detection.md
      - tutorial-segmentation.md
      - tutorial-vlm.md
      - coming-from.md
  - Store: [ingest.md, formats.md, masks.md, store.md, visits.md, remote.md]
  - Train: [training.md, prediction.md, detectors.md]
  - Ask: [rendering.md, questions.md, asking.md, other-models.md, benchmarks.md, fine-tuning.md]
  - Score: [mask-scores.md, scoring.md, runs.md]
  - Look up: [terms.md, reference.md, limits.md, performance.md, CHANGELOG.md]
  - Develop: [extending.md, architecture.md]
