"""Makes a site of pages that are written to be read in the repository too."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
FROM_THE_ROOT = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"\[([^\]]*)\]\((?!https?:|#)([^)#]+)(#[^)]*)?\)")


def on_files(files, config):
    for name, page in FROM_THE_ROOT.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown, page, **_):
    """A link to source code becomes plain text, since the site does not hold the code."""
    folder = posixpath.dirname(page.file.src_uri)
    origin = "" if page.file.src_uri in FROM_THE_ROOT.values() else f"docs/{folder}"

    def relink(link):
        path = posixpath.normpath(posixpath.join(origin, link[2]))
        if not (path in FROM_THE_ROOT or path.startswith("docs/")):
            return link[1]
        target = posixpath.relpath(FROM_THE_ROOT.get(path, path[5:]), folder or ".")
        return f"[{link[1]}]({target}{link[3] or ''})"

    return LINK.sub(relink, markdown)
