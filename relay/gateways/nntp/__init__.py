"""The gateway to news servers and newsreaders."""
