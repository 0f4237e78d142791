"""Runs one of CPython's test modules in the current folder: cpython_outcomes.py MODULE OUTPUT.

OUTPUT is JSON: the tests that passed, and the reason for each of the others.
"""

import json
import sys
import unittest

from test.support import os_helper


class Outcomes(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.passed = []

    def addSuccess(self, test):
        self.passed.append(test.id())


def main(module, output):
    # The probe for xattrs removes a folder that holds an open file, which NFS refuses. The simulated share has them.
    os_helper._can_xattr = True
    outcomes = Outcomes()
    unittest.defaultTestLoader.loadTestsFromName(f"test.{module}").run(outcomes)
    others = {test.id(): reason for test, reason in outcomes.errors + outcomes.failures + outcomes.skipped}
    with open(output, "w") as file:
        json.dump({"passed": outcomes.passed, "others": others}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
