"""The link protocol, routing and membership as logic without I/O, and a thin trio driver for it."""
