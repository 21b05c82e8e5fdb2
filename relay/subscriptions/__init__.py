"""Group patterns and subscription files."""
