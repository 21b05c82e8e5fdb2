"""Publishing the files in a directory as they become complete."""
