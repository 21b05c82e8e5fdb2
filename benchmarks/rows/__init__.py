"""What is measured, beside which peers, and with what target. No workload is made until its row runs."""

from benchmarks.rows import core, interfaces, untuned

SECTIONS = {"core": core.rows, "untuned": untuned.rows, "interfaces": interfaces.rows}
