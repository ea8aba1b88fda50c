import fcntl
import os

from s2s.files.storage import new_folder, write_file


def test_where_fsync_is_not_enough_the_drive_is_flushed_before_the_rename(tmp_path, monkeypatch):
    calls, replace = [], os.replace
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    monkeypatch.setattr(os, "replace", lambda *paths: calls.append("rename") or replace(*paths))
    write_file(tmp_path / "file", b"text")
    assert calls == [51, "rename", 51]


def test_a_stale_partial_folder_adds_nothing_to_a_new_one(tmp_path):
    (tmp_path / ".model.partial/inner").mkdir(parents=True)
    (tmp_path / ".model.partial/stale").touch()
    with new_folder(tmp_path / "model") as folder:
        (folder / "fresh").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "fresh"]
