import pytest
from threadpoolctl import threadpool_limits

import sprylearn
from sprylearn._base.runtime import threads


@pytest.mark.parametrize(("n_jobs", "want"), [(None, 8), (-1, 8), (-3, 6), (-20, 1), (3, 3), (99, 8)])
def test_n_jobs_only_lowers_the_count(n_jobs, want, monkeypatch):
    monkeypatch.setattr(threads, "count_available_threads", lambda: 8)
    assert threads.thread_count(n_jobs, 1e12) == want
    assert threads.thread_count(n_jobs, 1000) == 1


def test_threadpoolctl_lowers_the_count(capsys):
    with threadpool_limits(1):
        sprylearn.show_config()
    assert "threads          1\n" in capsys.readouterr().out
