"""Builds the manual and the executed lessons into a static site. See docs/website.md."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
