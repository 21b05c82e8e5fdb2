"""Stand-ins for LDM's command-line tools."""
