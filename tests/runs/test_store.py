"""The record format and the store, on copies of records from real runs."""

import csv
import json
import shutil
import subprocess
import sys

import pytest
from runs_support import FORMAT_1, cell, contents, gnnlib, settings, stored_runs, tamper

from gnnlib.errors import InputError
from gnnlib.runs.spec import parse_shard, run_key
from gnnlib.runs.store import Store, StoreError
from gnnlib.runs.workers import machine


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "store")


@pytest.fixture
def finished():
    return [
        record for record in Store(FORMAT_1) if record.get("model") == "mlp" and record["state"] == "done"
    ]


def test_format_1_still_opens_and_keeps_its_keys(tmp_path):
    kinds = {(record["kind"], record["state"]) for record in Store(FORMAT_1)}
    assert {("run", "done"), ("run", "failed"), ("statistics", "no-data"), ("measurement", "done")} <= kinds
    for record in stored_runs(FORMAT_1):
        assert record["key"] == run_key(record["model"], record["settings"], record["seed"], record["data"])

    assert gnnlib("export", tmp_path / "all.csv", "--store", FORMAT_1).exit_code == 0
    rows = {row["key"]: row for row in csv.DictReader((tmp_path / "all.csv").read_text().splitlines())}
    assert len(rows) == len(stored_runs(FORMAT_1))
    record = next(record for record in stored_runs(FORMAT_1) if record["state"] == "done")
    test = next(result["test"] for result in record["selected"] if "accuracy" in result["by"])
    assert float(rows[record["key"]]["test_accuracy"]) == sum(test["correct"]) / sum(test["support"])


def test_key_follows_model_settings_seed_and_data_but_not_switched_off_options():
    plain = settings()
    key = run_key("mlp", plain, 0, "a")
    others = [
        run_key("gcn", plain, 0, "a"),
        run_key("mlp", settings(lr=0.02), 0, "a"),
        run_key("mlp", settings(loss="weighted"), 0, "a"),
        run_key("mlp", plain, 1, "a"),
        run_key("mlp", plain, 0, "b"),
    ]
    assert len({key, *others}) == 6
    before_the_option = {name: value for name, value in reversed(plain.items()) if name != "loss"}
    assert run_key("mlp", before_the_option, 0, "a") == key
    assert run_key("mlp", settings(lr="1e-2", hidden="64"), 0, "a") == key


def test_a_torn_last_line_loses_only_itself(store):
    file = store / "demo" / "mlp.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:-40])
    assert len(Store(store).find("demo", "mlp")) == whole.count(b"\n") - 1
    assert Store(store).merge(Store(FORMAT_1)) == 1
    assert file.read_bytes() == whole


@pytest.mark.parametrize(
    "line",
    [
        b'{"format":1,"key":"12',
        b"\xff\xfe\x00",
        b"[1, 2]",
        b'{"format":1,"kind":"run","state":"done"}',
        b"{}",
    ],
)
def test_other_damage_is_named_by_file_and_line_and_never_overwritten(store, line):
    file = store / "demo" / "mlp.jsonl"
    first, *rest = file.read_bytes().splitlines()
    file.write_bytes(b"\n".join([first, line, *rest, b""]))
    before = contents(store)
    with pytest.raises(StoreError, match=r"mlp\.jsonl, line 2, is damaged"):
        Store(store).merge(Store(FORMAT_1))
    assert contents(store) == before


def test_a_record_without_its_counts_is_damage(store, finished):
    file = store / "demo" / "mlp.jsonl"
    file.write_text(json.dumps(finished[0]) + "\n")
    tamper(file, lambda record: record["selected"][0]["test"].pop("correct"))
    with pytest.raises(StoreError, match="line 1, is damaged: its results are incomplete"):
        list(Store(store))


def test_a_newer_format_is_refused_by_a_real_process_without_a_traceback(store):
    tamper(store / "demo" / "mlp.jsonl", lambda record: record.update(format=2))
    command = [sys.executable, "-m", "gnnlib", "merge", FORMAT_1, "--store", store]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "version 2, which is newer" in done.stderr and "Traceback" not in done.stderr


def test_merging_in_any_order_gives_the_same_sorted_files(tmp_path, finished):
    for name, part in ("a", finished[:2]), ("b", finished[1:]):
        Store(tmp_path / name).add(part)
    assert (
        "Added 3 records"
        in gnnlib("merge", tmp_path / "a", tmp_path / "b", "--store", tmp_path / "ab").output
    )
    gnnlib("merge", tmp_path / "b", tmp_path / "a", "--store", tmp_path / "ba")
    assert contents(tmp_path / "ab") == contents(tmp_path / "ba")
    lines = (tmp_path / "ab" / "demo" / "mlp.jsonl").read_bytes().splitlines()
    assert lines == sorted(lines) and len(lines) == 3
    assert gnnlib("merge", tmp_path / "typo", "--store", tmp_path / "ab").exit_code == 2


def test_a_finished_run_beats_a_failure_and_a_later_revision_beats_both(tmp_path, finished):
    done = finished[0]
    failed = done | {"state": "failed", "reason": "DivergedError"}
    later = {"revision": [done["revision"][0], done["revision"][1] + 1]}
    for number, (records, kept) in enumerate(
        [
            ([failed, done], [done]),
            ([done, failed], [done]),
            ([done, done | {"seconds": 99.0}], [done]),
            ([done | later, done], [done | later]),
            ([done, failed | later], [done, failed | later]),  # stale scores outlive a failed retry
        ]
    ):
        store = Store(tmp_path / str(number))
        for record in records:
            store.add([record])
        assert list(store) == kept


def test_repeats_left_by_a_union_merge_count_once_and_can_be_tidied(store, finished):
    file = store / "demo" / "mlp.jsonl"
    tidy = file.read_bytes()
    file.write_bytes(tidy + json.dumps(finished[0] | {"seconds": 99.0}).encode() + b"\r\n" + tidy)
    assert list(Store(store)) == list(Store(FORMAT_1))
    gnnlib("merge", store, "--store", store)
    assert file.read_bytes() == tidy


def test_processes_that_write_one_file_at_once_lose_nothing(tmp_path):
    script = """
import sys
from gnnlib.runs.store import Store
record = next(r for r in Store(sys.argv[1]) if r.get("model") == "mlp")
store = Store(sys.argv[2])
print(flush=True)
input()
for number in range(40):
    store.add([record | {"key": f"{sys.argv[3]}{number}"}])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", script, FORMAT_1, tmp_path, n], **pipes) for n in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate(timeout=120)
    assert len(stored_runs(tmp_path)) == 120


def test_a_dataset_name_cannot_leave_the_store(tmp_path):
    assert Store(tmp_path).path("../..", "a/../b:C").resolve().parent.parent == tmp_path.resolve()


def test_a_stored_reason_names_no_path_or_host(monkeypatch):
    monkeypatch.setattr(machine.platform, "node", lambda: "node17")
    error = OSError("No such file: '/home/ann/my.data/x.npz' or C:\\Users\\ann\\x on node17, 3/4 done")
    assert machine.reason(error) == "OSError: No such file: '<path>' or <path> on <host>, 3/4 done"


def test_a_container_limit_bounds_the_free_memory(tmp_path, monkeypatch):
    for folder, limit, used in (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / limit).write_text("5000\n")
        (tmp_path / folder / "memory.stat").write_text(f"{used} 1000\nfile 3000\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    for membership in ("0::/jobs/17\n", "5:cpu:/\n4:memory:/jobs/17\n"):
        (tmp_path / "cgroup").write_text(membership)
        assert machine.free_memory() == 0.9 * 4000


def test_shards_count_from_0_or_1_and_nonsense_is_refused():
    assert {parse_shard(f"{i}/3") for i in (1, 2, 3)} == {parse_shard(f"{i}/3") for i in (0, 1, 2)}
    for text in ("4/3", "1/0", "-1/3", "3", "a/b"):
        with pytest.raises(InputError, match="I/N"):
            parse_shard(text)
    with pytest.raises(InputError, match="runs must be"):
        cell(runs=0)
