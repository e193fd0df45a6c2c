"""MkDocs' hooks. They bring the README, the changelog and the linked source files into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTER_PAGES = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
SOURCE_LINK = re.compile(r"\]\((?:\.\./)?((?:volgrid|examples|benchmarks)/[\w/]+\.py|requirements-gpu\.txt)\)")


def on_files(files, config):
    for name, source in OUTER_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    linked = {path for page in files.documentation_pages() for path in SOURCE_LINK.findall(page.content_string)}
    for path in sorted(linked):
        # As a page, so that a browser shows it and the search finds the rules in its docstrings.
        content = f"# `{path}`\n\n`````python\n{(ROOT / path).read_text()}`````\n"
        files.append(File.generated(config, f"source/{path}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, page, **_):
    """The links are written for the repository, where the manual is the folder `docs`."""
    if page.file.src_uri.startswith("source/"):
        return markdown
    markdown = SOURCE_LINK.sub(r"](source/\1.md)", markdown)
    return markdown.replace("](docs/", "](").replace("](../CHANGELOG.md", "](CHANGELOG.md")
