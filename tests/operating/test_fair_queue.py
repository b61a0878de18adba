from hotplate.background.fair_queue import FairQueue
from hotplate.model.background import Job
from hotplate.model.function import Environment, Function, Handler, Scaling


def filled(counts, limit=100, budget=None, **scaling):
    def function(name):
        return Function(
            name, "", Handler("f.py"), Environment("e"), memory=10, scaling=Scaling(**scaling)
        )

    queue = FairQueue(function, limit, budget)
    for name, count in counts.items():
        for number in range(count):
            queue.add(Job(f"{name}{number}", name, 0, 0))
    return queue, list(iter(queue.take, None))


def test_functions_take_turns():
    _, taken = filled({"a": 5, "b": 2}, limit=5)
    assert [job.id for job in taken] == ["a0", "b0", "a1", "b1", "a2"]


def test_a_job_that_is_sent_again_waits_for_its_last_attempt():
    queue, [job] = filled({"a": 1})
    queue.add(job)
    assert queue.take() is None
    queue.done(job)
    assert queue.take() is job


def test_half_of_a_function_s_slots_are_left_for_direct_calls():
    queue, taken = filled({"a": 50}, concurrency=3, max_instances=4)
    assert len(taken) == 6
    queue.done(taken[0])
    assert [job.id for job in iter(queue.take, None)] == ["a6"]


def test_half_of_the_memory_is_left_too_but_one_call_always_runs():
    many = dict.fromkeys("abcdefgh", 1)
    assert len(filled(many, budget=60)[1]) == 3
    assert len(filled(many, budget=10)[1]) == 1
    assert len(filled({"a": 50}, budget=40, concurrency=5)[1]) == 10
