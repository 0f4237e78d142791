"""The model test: seeded random operations on the mount and on a plain folder must agree.

From tests/, as root: python3 -m mounted.model --seed 1 --ops 2000000
"""
