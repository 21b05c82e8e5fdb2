"""A seeded discrete-event simulator that runs the real peer logic. See docs/simulator.md."""
