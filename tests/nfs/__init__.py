"""Tests on the kernel's own NFS client and server, under User-Mode Linux."""
