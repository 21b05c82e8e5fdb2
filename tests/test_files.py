import os

from relay import files, linux


def test_a_file_is_synced_though_its_directory_may_not_be_opened(tmp_path, monkeypatch):
    def open_unless_directory(path, flags, open_anyway=os.open):
        if path == str(tmp_path):
            raise PermissionError
        return open_anyway(path, flags)

    (path := tmp_path / "product").touch()
    synced = []
    monkeypatch.setattr(os, "open", open_unless_directory)
    monkeypatch.setattr(linux, "syncfs", lambda each: synced.append(os.fstat(each).st_dev))
    files.sync_many({str(path): path.stat().st_dev})
    assert synced == [path.stat().st_dev]
