from world.user_code.module_finder import is_installed


def test_only_files_in_a_pip_record_count_as_installed(tmp_path):
    (tmp_path / "big").mkdir()
    (tmp_path / "big-1.0.dist-info").mkdir()
    (tmp_path / "big-1.0.dist-info/RECORD").write_text("big/core.py,,\n")
    for name in ("big/core.py", "mine.py"):
        (tmp_path / name).touch()
    assert is_installed(tmp_path / "big/core.py")
    assert not is_installed(tmp_path / "mine.py")
