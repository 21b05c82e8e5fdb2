"""A site directory and its config; the wiring, intake and control socket of `relayd`."""
