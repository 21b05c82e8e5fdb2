"""LDM's protocol, as logic that does no I/O."""
