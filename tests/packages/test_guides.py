"""Follows every guide in docs/guides, and the commands of the README."""

import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from common import CHECKOUT, scratch
from guides import dashboards, fleet, funding, ledger, node, sending, shim, sign_in, slurm, workstation
from guides.computer import GUIDES, Computer
from guides.kubernetes import kubernetes
from guides.runner import Reader, read_blocks, succeeded_blocks

PAGES = [CHECKOUT / "README.md", *sorted(GUIDES.glob("*.md"))]

GuideTest = Callable[[Computer], None]
# Each row is one machine. Its guides are followed in this order, and each finds the machine as the last one left it.
MACHINES: list[list[GuideTest]] = [
    [fleet.install, fleet.report_progress, fleet.troubleshooting, sign_in.sign_in],
    [slurm.slurm, slurm.import_usage, shim.load_the_shim],
    [ledger.close_a_month, sending.send_statements, ledger.back_up_and_restore],
    [
        node.install_from_tarball,
        dashboards.dashboards_and_alerts,
        node.replace_dcgm_exporter,
        node.throttle_a_noisy_neighbour,
        node.hardware_check,
    ],
    [workstation.single_machine, workstation.readme],
    [dashboards.dashboards_on_the_demo],
]


def follow(tests: list[GuideTest]) -> None:
    with ExitStack() as stack:
        computer = Computer(stack)
        for test in tests:
            test(computer)


class Guides(unittest.TestCase):
    """The guides mostly wait, so the machines and the Kubernetes cluster run side by side."""

    def test_every_block_of_every_guide_runs_and_gives_what_the_guide_says(self) -> None:
        with ThreadPoolExecutor(len(MACHINES) + 2) as pool:
            runs = {tests[0].__name__: pool.submit(follow, tests) for tests in MACHINES}
            runs["kubernetes"] = pool.submit(kubernetes)
            runs["finish_the_month"] = pool.submit(funding.finish_the_month)
        for first_guide, outcome in runs.items():
            with self.subTest(first_guide):
                outcome.result()

        for page in PAGES:
            with self.subTest(page.name):
                required = [block for block in read_blocks(page) if block.must_run()]
                self.assertTrue(required, "the page has no block that a test could run")
                self.assertEqual([str(block) for block in required if block not in succeeded_blocks], [], "not run")

    def test_the_manual_lists_the_blocks_that_are_not_run(self) -> None:
        manual = (CHECKOUT / "docs/development/testing.md").read_text()
        table = manual.partition("| Block that is not run |")[2].partition("\n\n")[0]
        listed = [row.split("`")[1] for row in table.splitlines()[2:]]
        skipped = [block for page in PAGES for block in read_blocks(page) if block.reason_not_run]
        self.assertEqual(len(listed), len(skipped))
        for command, block in zip(listed, skipped, strict=True):
            self.assertTrue(block.code.startswith(command), f"{block} does not start with {command}")


class Runner(unittest.TestCase):
    """These tests give the runner a small page of their own."""

    def reader(self, text: str, **variables: str) -> Reader:
        stack = self.enterContext(ExitStack())
        page = scratch(stack) / "page.md"
        page.write_text(text)
        return Reader(stack, page, [], Path("/"), variables)

    def test_blocks_share_a_shell_and_only_the_first_ones_variables_are_overridden(self) -> None:
        page = "## 1. Set\n```sh\nA=1\nB=2\n```\n## 2. Use\n```sh\necho $A $B\n## not a heading\nA=3\necho $A\n```\n"
        self.assertEqual(self.reader(page, A="one").run("1.", "2."), "one 2\n3\n")
        with self.assertRaisesRegex(AssertionError, "does not set C"):
            self.reader(page, C="one").run("1.")

    def test_only_a_marked_block_and_other_languages_are_left_out(self) -> None:
        page = "## Steps\n<!-- not run: no GPU -->\n\n```sh\necho a\n```\n```text\necho b\n```\n```sh\necho c\n```\n"
        self.assertEqual(self.reader(page).run("Steps"), "c\n")

    def test_a_command_that_fails_anywhere_in_a_block_fails_the_block(self) -> None:
        for command in ("false", "false | cat", "echo $UNSET"):
            reader = self.reader(f"## Steps\n```sh\n{command}\ntrue\n```\n")
            with self.subTest(command), self.assertRaisesRegex(AssertionError, "page.md:2 ended with"):
                reader.run("Steps")
            self.assertNotIn(reader.blocks[0], succeeded_blocks)
