"""Tests the command deploy/package itself."""

import tarfile
import unittest
from contextlib import ExitStack

from common import CHART, CHECKOUT, attempt, run, scratch

PACKAGE = CHECKOUT / "deploy/package"


class Command(unittest.TestCase):
    """These tests run the command, and install nothing."""

    def test_bad_input_is_named_and_leaves_nothing(self) -> None:
        folder = scratch(self.enterContext(ExitStack()))
        (folder / "other").mkdir()
        (folder / "other/gpuledger").symlink_to("/bin/true")
        cases = [
            (["--binaries", f"{folder}/none"], f"there is no program {folder}/none/gpuledger"),
            (["--binaries", f"{folder}/other"], "is not gpuledger"),
            (["--binaries"], "--binaries takes a value"),
            (["--only", "rpm"], "--only takes tar, deb, chart or kit"),
            (["--fast"], "unknown argument --fast"),
        ]
        for words, cause in cases:
            with self.subTest(words):
                outcome = attempt(PACKAGE, "--out", folder / "out", *words)
                self.assertEqual((outcome.returncode, outcome.stdout), (1, ""))
                self.assertIn(cause, outcome.stderr)
                self.assertFalse((folder / "out").exists())

    def test_the_charts_archive_has_the_rules_themselves(self) -> None:
        folder = scratch(self.enterContext(ExitStack()))
        made = run(PACKAGE, "--only", "chart", "--out", folder).split()
        self.assertEqual(made, [str(folder / CHART.name), str(folder / "SHA256SUMS")])
        with tarfile.open(made[0]) as archive:
            rules = archive.getmember("gpuledger/rules.yaml")
        self.assertEqual(rules.size, (CHECKOUT / "dashboards/prometheus/rules.yaml").stat().st_size)
