"""Keeping chosen groups beyond the queue."""
