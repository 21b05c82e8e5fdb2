from relay.errors import Reason
from relay.pqact.backlog import Backlog


def test_a_damaged_job_is_dropped_and_counted(tmp_path):
    backlog, reports = Backlog(tmp_path), []
    backlog.database.execute(
        "insert into jobs (state, rule, destination, received, size, job, checksum) "
        "values ('parked', '', '', 0, 0, 'rubbish', 0)"
    )
    for _ in range(2):
        backlog.drop_damaged(lambda reason, _, count: reports.append((reason, count)))
    backlog.database.close()
    assert reports == [(Reason.DAMAGED, 1)]
