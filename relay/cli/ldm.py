"""`relay ldm`: LDM's own tools, for the scripts that use them."""

import click


@click.group()
def ldm() -> None:
    """Stand in for LDM's tools.

    \b
    Example:
      relay ldm pqinsert -f EXP report.txt
    """
