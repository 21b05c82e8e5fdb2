"""Every ceiling, in one place."""
