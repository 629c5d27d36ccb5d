"""What `write_bundle` does to a folder, and what it refuses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bundles import family_model, small_model, snapshot
from edge_gru_export.bundle import write_bundle
from edge_gru_export.graph import nodes as g
from edge_gru_kernels import c_sources
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import load
from networks import file_of, graph_of


@pytest.fixture
def folder(tmp_path):
    return write_bundle(small_model(), tmp_path / "deep" / "gru", "net").folder


def refusal(folder, *arguments, **options):
    before = snapshot(folder)
    with pytest.raises(EdgeGruError) as caught:
        write_bundle(small_model(seed=1), folder, *arguments, **options)
    assert snapshot(folder) == before
    return str(caught.value)


def test_the_runtime_is_copied_unchanged(folder):
    copied = {path.name: path.read_bytes() for path in (folder / "runtime").iterdir()}
    originals = {path.name: path.read_bytes() for path in c_sources.FOLDER.rglob("*.[ch]")}
    assert copied.keys() == originals.keys()
    assert len(originals) == len(list(c_sources.FOLDER.rglob("*.[ch]"))), "two files share a name"
    assert [name for name in copied if copied[name] != originals[name]] == ["egru_config.h"]


def test_the_readme_fits_one_screen(folder):
    assert len((folder / "README.md").read_text().splitlines()) <= 40


def test_a_retrained_model_replaces_its_own_files_alone(folder):
    (folder / "main.c").write_text("mine")
    before, date = snapshot(folder), (folder / "runtime/egru_run.c").stat().st_mtime_ns
    write_bundle(small_model(seed=1), folder, "net")
    changed = {path.name for path, content in snapshot(folder).items() if content != before[path]}
    assert changed == {"net.c", "net_dsp.inc", "net_test.c", "edge-gru.json"}
    assert (folder / "runtime/egru_run.c").stat().st_mtime_ns == date


@pytest.mark.parametrize("name", ["Makefile", "README.md", "net.h", "runtime/egru.h", "edge-gru.json"])
def test_a_file_of_the_users_own_stops_it(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert name in refusal(tmp_path, "net")


@pytest.mark.parametrize("name", ["Makefile", "net.c", "examples/net_example.c"])
def test_so_does_one_that_the_user_edited(folder, name):
    with (folder / name).open("a") as file:
        file.write("\n")
    assert f"{name} (edited)" in refusal(folder, "net")


def test_line_ends_that_git_changed_are_no_edit(folder):
    path = folder / "net.c"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    write_bundle(small_model(seed=1), folder, "net")
    assert b"\r" not in path.read_bytes()


def test_a_link_is_not_written_through(folder, tmp_path):
    (folder / "net.c").rename(tmp_path / "elsewhere.c")
    (folder / "net.c").symlink_to(tmp_path / "elsewhere.c")
    assert "net.c" in refusal(folder, "net")


def test_a_file_in_place_of_a_folder(tmp_path):
    (tmp_path / "runtime").write_text("mine")
    assert "Cannot write" in refusal(tmp_path)
    with pytest.raises(EdgeGruError, match="Cannot write"):
        write_bundle(small_model(), tmp_path / "runtime")


def test_deleting_a_models_source_takes_it_out_of_the_folder(folder):
    alone = snapshot(folder)
    write_bundle(family_model("loops"), folder, "old")
    (folder / "old.c").unlink()
    assert write_bundle(small_model(), folder, "net").models == ("net",)
    assert snapshot(folder) == alone


def test_a_file_of_an_older_runtime_goes(folder):
    ledger = json.loads((folder / "edge-gru.json").read_text())
    ledger["files"]["runtime/egru_old.c"] = ledger["files"]["runtime/egru_run.c"]
    (folder / "runtime/egru_old.c").write_bytes((folder / "runtime/egru_run.c").read_bytes())
    (folder / "edge-gru.json").write_text(json.dumps(ledger))
    write_bundle(small_model(), folder, "net")
    assert not (folder / "runtime/egru_old.c").exists()


@pytest.mark.parametrize(("key", "entry"), [("files", "../outside.c"), ("models", "$(shell date)")])
def test_a_ledger_cannot_name_what_no_bundle_has(folder, key, entry):
    ledger = json.loads((folder / "edge-gru.json").read_text())
    ledger[key][entry] = 1
    (folder / "edge-gru.json").write_text(json.dumps(ledger))
    assert "edge-gru.json" in refusal(folder, "net")


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("failing", [1, 2, 3, 4, 7])
def test_a_failure_part_way_changes_nothing(folder, tmp_path, monkeypatch, is_new, failing):
    replace, calls = Path.replace, []

    def full_disk(path, target):
        calls.append(path)
        if len(calls) == failing:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    before = snapshot(tmp_path)
    assert "No space" in refusal(tmp_path / "new" / "gru" if is_new else folder, "net")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    ["", "2fast", "a b", "a-b", "../up", "x;rm", "$(x)", "é", "a\n", "egru", "EGRU_x", "stdio", "n" * 49],
)
def test_a_name_that_c_cannot_take(tmp_path, name):
    assert "--name" in refusal(tmp_path, name)


def test_names_that_differ_only_in_case(folder):
    assert "--name net" in refusal(folder, "Net")


@pytest.mark.parametrize(
    ("stem", "name"),
    [("wake word-v2", "wake_word_v2"), ("2024", "model_2024"), ("模型", "model"), ("time", "model_time")],
)
def test_the_default_name_follows_the_file(tmp_path, stem, name):
    (tmp_path / f"{stem}.egru").write_bytes(small_model().data)
    assert write_bundle(load(tmp_path / f"{stem}.egru"), tmp_path / "out").name == name


def test_an_assumed_forward_pass_never_reaches_firmware(tmp_path):
    record = {"forward_assumed": True, "forward": "y = fc(gru(x))", "read": {"layers": "gru,fc"}}
    with pytest.raises(EdgeGruError, match="--layers gru,fc"):
        write_bundle(small_model(record=record), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("steps", [0, 2**29, 2**31])
def test_a_length_that_no_static_buffer_holds(tmp_path, steps):
    with pytest.raises(EdgeGruError, match="--max-steps"):
        write_bundle(family_model("pooling"), tmp_path, max_steps=steps)


def test_a_length_that_no_window_fits(tmp_path):
    x = g.Input((), 1)
    model = load(file_of(graph_of([x], [g.Reduce((g.Window((x,), 200),), "max")])))
    with pytest.raises(EdgeGruError, match="larger --max-steps"):
        write_bundle(model, tmp_path)
    assert write_bundle(model, tmp_path, max_steps=200).max_steps == 200


def test_it_needs_only_the_base_install():
    code = "import sys, edge_gru_export.bundle; print(*{name.split('.')[0] for name in sys.modules})"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "onnx", "onnxruntime", "matplotlib", "rich"}.intersection(modules)
