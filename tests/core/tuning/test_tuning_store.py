"""The tuning store under crowds, crashes, bad folders and bad files."""

import errno
import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opreg

CALL = ("Affine", (2, 3), (3,))
VERSION_1 = Path(__file__).parent / "data" / "tunings-v1.json"
(ENTRY,) = json.loads(VERSION_1.read_text())["entries"]


def document(*entries):
    return json.dumps({"version": 1, "entries": entries}).encode()


@pytest.mark.parametrize(
    "content",
    [b"", document(ENTRY)[:-9], b'{"version": 2}', b"[" * 10**5, document({"kernel": "a.b"})],
    ids=["empty", "cut short", "newer", "nested", "partial entry"],
)
def test_a_bad_file_is_reported_once_and_never_overwritten(rivals, store, content):
    store.write_bytes(content)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert opreg.explain(*CALL).chosen == "usual.slow"
        assert not opreg.tune(*CALL).stored
        assert opreg.explain(*CALL).chosen == "shy.fast"
    assert len(caught) == 1
    for action in (opreg.tunings.show, opreg.tunings.clear, lambda: opreg.tunings.load(VERSION_1)):
        with pytest.raises(opreg.OpregError, match="move or delete it"):
            action()
    assert store.read_bytes() == content


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_loses_nothing(rivals, store, monkeypatch, code):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    opreg.tunings.load(VERSION_1)
    before = store.read_bytes()
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.warns(RuntimeWarning, match=os.strerror(code)):
        assert not opreg.tune(*CALL).stored
    assert opreg.explain(*CALL).tuned
    assert store.read_bytes() == before
    assert not list(store.parent.glob("*.draft"))


def test_a_file_in_place_of_the_folder(rivals, store, cli):
    shutil.rmtree(store.parent)
    store.parent.write_text("mine")
    assert opreg.explain(*CALL).chosen == "usual.slow"
    status, _, complaints = cli("tune Affine --data 2x3 --gain 3")
    assert status == 1
    assert "could not be stored" in complaints


def test_only_regular_files_are_read_or_replaced(store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for action in (opreg.tunings.load, opreg.tunings.export):
        with pytest.raises(opreg.OpregError, match="not a regular file"):
            action(tmp_path / "pipe")


WRITER = """
import os, signal, sys, opreg
if sys.argv[1] == "killed":
    os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
sys.stdin.read()
for path in sys.argv[2:]:
    opreg.tunings.load(path)
"""


def test_writers_at_once_and_a_killed_one_lose_no_choice(store, tmp_path):
    paths = [tmp_path / f"{number}.json" for number in range(1, 31)]
    for path in paths:
        path.write_bytes(document(ENTRY | {"num_threads": int(path.stem)}))
    jobs = [("killed", VERSION_1), *(("whole", *paths[start::3]) for start in range(3))]
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, *job], stdin=subprocess.PIPE)
        for job in jobs
    ]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [-9, 0, 0, 0]
    assert sorted(entry["num_threads"] for entry in opreg.tunings.show()) == [*range(1, 31)]


def test_a_write_waits_for_a_reader_as_windows_needs(store, monkeypatch):
    replace, refusals = os.replace, [PermissionError(13, "Access is denied")] * 2

    def as_on_windows(draft, target):
        if refusals:
            raise refusals.pop()
        replace(draft, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    opreg.tunings.load(VERSION_1)
    assert opreg.tunings.show()
    assert not refusals


def test_explain_reads_the_store_without_heavy_imports(store, run_python):
    opreg.tunings.load(VERSION_1)
    done = run_python(
        "import sys, opreg; opreg.explain('Convolution', (1, 1, 4), (1, 1, 2));"
        "print({'numba', 'scipy', 'filelock'} & set(sys.modules))"
    )
    assert done.stdout == "set()\n"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["_values", "data"]), inner),
    max_leaves=4,
)
FILES = st.one_of(
    st.binary(),
    st.builds(lambda v, e: json.dumps({"version": v, "entries": e}).encode(), VALUES, VALUES),
    st.builds(lambda k, v: document(ENTRY | {k: v}), st.sampled_from(list(ENTRY)), VALUES),
)


@settings(max_examples=50, suppress_health_check=list(HealthCheck))
@given(content=FILES)
def test_any_file_gives_an_opreg_error_or_one_warning(rivals, store, cli, content):
    store.write_bytes(content)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [opreg.explain(*CALL).chosen for _ in range(2)] == ["usual.slow"] * 2
    assert len(caught) <= 1
    assert cli("tunings show")[0] in (0, 1)
    assert store.read_bytes() == content
