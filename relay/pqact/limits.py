"""Ceilings of the rules."""

PQACT_SHORTLISTS = 4_096  # Combinations of rules that a name may match, remembered for each file.
PQACT_DISPOSAL_THREADS = 4
PQACT_DISPOSAL_FILES = 16  # Replaced files that each of those threads is given at once.
