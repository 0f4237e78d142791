"""Tests of what admins touch: packages, init, hooks, config, metrics and the manual."""
