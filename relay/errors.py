"""Errors, sorted by whose fault they are."""


class RelayError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class DamagedError(RelayError):
    """Stored or encoded data fails its own checks."""
