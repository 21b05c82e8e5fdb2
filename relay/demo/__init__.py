"""`relay demo`, and the throwaway sites and made-up feed that tests, benchmarks and the simulator share."""
