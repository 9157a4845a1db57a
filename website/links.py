"""Finds the links of a built site that lead nowhere, and anything that it would fetch."""

from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class _Page(HTMLParser):
    """A page's anchors, and the tag and address of each of its links and resources."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.ids: set[str | None] = set()
        self.links: list[tuple[str, str]] = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.ids.add(dict(attrs).get("id"))
        self.links += [(tag, value) for name, value in attrs if value and name in ("href", "src")]


def broken_links(site: Path) -> list[str]:
    """A line for each fault. Links to other sites are not followed, so this needs no network."""
    site = site.resolve()
    pages = {path: _Page(path) for path in sorted(site.rglob("*.html"))}
    faults = []
    for path, page in pages.items():
        for tag, address in page.links:
            url = urlsplit(address)
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if url.scheme or url.netloc:
                fault = None if tag == "a" or url.scheme == "data" else "is fetched from elsewhere"
            elif not (target.is_relative_to(site) and target.is_file()):
                fault = "is not in the site"
            elif (
                url.fragment and target in pages and unquote(url.fragment) not in pages[target].ids
            ):
                fault = "has no such anchor"
            else:
                fault = None
            if fault:
                faults.append(f"{path.relative_to(site).as_posix()}: {address} {fault}")
    return faults
