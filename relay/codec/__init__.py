"""Frames, bundles and the text-safe encoding."""
