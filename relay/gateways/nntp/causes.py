"""Putting a failed connection into words."""

import os


def cause_of(error: OSError) -> str:
    """Without the addresses that trio and the socket module add."""
    inner = innermost(error.__cause__ or error)
    error = inner if isinstance(inner, OSError) else error
    return (
        os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
    ).lower()


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
