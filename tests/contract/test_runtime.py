"""Fits end, show progress and can be stopped; predictions are safe from threads and forked children."""

import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.exceptions import ConvergenceWarning

from tests.contract.spec import assert_same, for_cases
from tests.contract.test_input import predicts


@for_cases(lambda case: case.takes("max_iter") and case.takes("tol"))
def test_an_unfinished_fit_warns(case):
    X, y = case.data(n=3000)
    with pytest.warns(ConvergenceWarning):
        case.model(max_iter=1, tol=1e-12).fit(X, y)


@for_cases(lambda case: case.takes("verbose"))
def test_verbose_shows_a_bar(case, capsys):
    X, y = case.data()
    case.model().fit(X, y)
    assert capsys.readouterr() == ("", "")
    case.model(verbose=True).fit(X, y)
    assert case.cls.__name__ in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@for_cases()
def test_ctrl_c_is_answered(case):
    call = case.spec.long_call(case.model())
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.thread_time()  # this thread's own CPU time, which a busy machine does not stretch
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.thread_time() - start < 1.3


@for_cases(predicts)
def test_concurrent_predictions(case):
    model, X, _ = case.fitted(n=2000)
    batches = [X[start : start + size] for start in range(0, 200, 20) for size in (1, 30, 1500)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: case.outputs(model, batch), batches))
    for batch, got in zip(batches, together, strict=True):
        assert_same(got, case.outputs(model, batch))


@for_cases(lambda case: predicts(case) and case.spec.sklearn_checks)
def test_one_row_equals_its_batch(case):
    model, X, _ = case.fitted()
    batch = case.outputs(model, X)
    for i in (0, 1, len(X) - 1):
        row = {name: output[i : i + 1] for name, output in batch.items()}
        assert_same(case.outputs(model, X[i : i + 1]), row, 1e-10)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@for_cases()
def test_forked_child(case):
    model, X, y = case.fitted(n=case.spec.threaded_rows)
    want = case.outputs(model, X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(case.outputs(case.model().fit(X, y), X), want), daemon=True
    )
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
