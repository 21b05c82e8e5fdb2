import shutil
import sqlite3
from contextlib import closing

import pytest

from relay.errors import DamagedError
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.queue.damage import take_news
from relay.queue.database import setting_aside_damage
from relay.subscriptions.parsing import parse_subscription


def news_of_opening(site):
    with setting_aside_damage(site, "mqtt/*.db", "things are lost") as note_opened:
        (site / "mqtt").mkdir(exist_ok=True)
        with closing(sqlite3.connect(site / "mqtt" / "a.db")) as database:
            database.execute("create table if not exists things (thing)")
        note_opened()
    return list(take_news(site))


@pytest.mark.parametrize("harm", [lambda path: shutil.rmtree(path.parent), lambda path: path.write_text("")])
def test_a_deleted_database_is_reported_once(tmp_path, harm):
    assert news_of_opening(tmp_path) == news_of_opening(tmp_path) == []
    harm(path := tmp_path / "mqtt" / "a.db")
    assert news_of_opening(tmp_path) == [f"{path} was deleted or emptied, so things are lost"]
    assert news_of_opening(tmp_path) == []


def test_a_database_that_is_set_aside_does_not_count_as_deleted_too(tmp_path):
    news_of_opening(tmp_path)
    (tmp_path / "mqtt" / "a.db").write_text("rubbish" * 1000)
    with pytest.raises(DamagedError):
        news_of_opening(tmp_path)
    [news] = news_of_opening(tmp_path)
    assert "set aside" in news


def test_a_deleted_cursor_is_reported_once(bench):
    def news_of_resuming():
        Cursor(Site(bench.directory), parse_subscription("*"), 0.0, name="worker.actions").close()
        return list(take_news(bench.directory))

    assert news_of_resuming() == []
    shutil.rmtree(bench.directory / "cursors")
    [news] = news_of_resuming()
    assert "worker.actions.v1 was deleted" in news and news_of_resuming() == []
