"""Times real workloads on local disk, a simulated share and soakfs. Start it with bench/run."""
