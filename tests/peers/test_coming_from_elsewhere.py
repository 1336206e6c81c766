"""The page that sets other libraries' calls beside ours, and asserts that they agree."""

import shutil

from test_docs import NEEDS_PEERS, ROOT, run_examples


def test_the_examples_run(tmp_path):
    shutil.copytree(ROOT / "tests" / "data", tmp_path / "tests" / "data")
    run_examples(NEEDS_PEERS, tmp_path)
