"""The cyclic queue, its spool and recovery, and the history of what has passed through."""
