import pytest

from jitgrad.runtime import dispatcher


@pytest.fixture
def traces(monkeypatch):
    """Gains an item for each trace that a call makes."""
    made, record = [], dispatcher.record
    monkeypatch.setattr(dispatcher, "record", lambda *args: made.append(1) or record(*args))
    return made
