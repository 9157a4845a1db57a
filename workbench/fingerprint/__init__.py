"""Telling whether a value, or the code that it would run, has changed."""

from workbench.fingerprint.digest import bytes_of, fingerprint, is_users

__all__ = ["bytes_of", "fingerprint", "is_users"]
