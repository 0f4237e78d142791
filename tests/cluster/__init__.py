"""Tests with several nodes and users. They run on the simulated share, and in the guest of tests/nfs on real NFS."""
