"""The quantising example. It needs the `demo`, `onnx` and `peers` extras, and downloads weights."""

import re
from pathlib import Path

from processes import run

import resnet18_int8

CATS = {"281", "282", "285"}


def test_both_forms_see_a_cat():
    done = run(Path(resnet18_int8.__file__))
    assert done.returncode == 0, done.stderr
    found = re.findall(r"(\w+): (\d+) MB.*\n *[\d.]+% +(\d+)", done.stdout)
    assert [(form, size) for form, size, _ in found] == [("float32", "47"), ("int8", "12")]
    assert {best for _, _, best in found} <= CATS
