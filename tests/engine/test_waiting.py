from triptych.engine.job import Job
from triptych.engine.waiting import WaitingLine
from triptych.types import Prompt, Sampling


def test_clients_take_turns_and_a_paused_job_goes_first():
    line = WaitingLine()
    jobs = [Job(Prompt((1,)), Sampling(1), None, client=client) for client in "aaaaabb"]
    for job in jobs:
        line.append(job)
    assert line.firsts() == [jobs[0], jobs[5]]
    assert [line.place_of(job) for job in jobs] == [1, 2, 3, 4, 5, 2, 4]
    line.remove(jobs[6])
    assert (line.place_of(jobs[6]), len(line)) == (0, 6)
    line.put_back(jobs[6])
    assert line.firsts() == [jobs[6], jobs[0]]
