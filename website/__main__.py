"""Build the site in build/site, and fail if a link in it is broken."""

import argparse
import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

from website import BUILD, ROOT
from website.links import broken_links
from website.sources import gather


def render(sources: Path, site: Path) -> list[str]:
    """Write the site with Sphinx, and return what is wrong with it."""
    if site.exists():
        shutil.rmtree(site)  # or a page that was deleted would stay, and hide the links to it
    options = ["--quiet", "--fail-on-warning", "--conf-dir", str(ROOT / "website")]
    options += ["--fresh-env", "--doctree-dir", str(sources.parent / "doctrees")]
    if build_main([*options, str(sources), str(site)]):
        return ["Sphinx failed, for the reasons above"]
    return broken_links(site)


def main() -> None:
    argparse.ArgumentParser(prog="./run docs", description=__doc__).parse_args()
    gather(sources := BUILD / "sphinx/sources")
    if problems := render(sources, BUILD / "site"):
        sys.exit("\n".join(problems))
    print(f"the site is ready: {(BUILD / 'site/index.html').as_uri()}")


if __name__ == "__main__":
    main()
