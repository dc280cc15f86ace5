import pytest

from fissure.runtime.threads import run_task_queue, thread_budget, thread_imap, thread_map


@pytest.mark.parametrize("n_threads", [1, 2, 5])
@pytest.mark.parametrize("n_items", [0, 1, 7])
def test_results_come_in_order(n_threads, n_items):
    expected = [-item for item in range(n_items)]
    assert list(thread_imap(int.__neg__, range(n_items), n_threads)) == expected
    with thread_budget(n_threads):
        assert thread_map(int.__neg__, range(n_items), brief=True) == expected


def test_a_stream_runs_only_a_little_ahead():
    begun = []
    stream = thread_imap(begun.append, range(100), 2)
    next(stream)
    assert len(begun) <= 3


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_a_queue_does_every_job_and_gives_a_lone_one_all_threads(n_threads):
    done = []

    def halve(size, threads):
        done.append((size, threads))
        return [size // 2] * 2 * (size > 1)

    run_task_queue(halve, 16, float, n_threads)
    assert done[0] == (16, n_threads)
    assert sorted(size for size, _ in done) == [1] * 16 + [2] * 8 + [4] * 4 + [8] * 2 + [16]


def test_an_error_in_a_queued_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_task_queue(lambda job, _: [0] * (3 // job), 1, lambda _: 1, 2)
