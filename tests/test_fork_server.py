"""The processes from which a local run's jobs are forked."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from subprocess import CalledProcessError

import pytest

from senone.execution.fork_server import ForkServerPool

STATE_PROBE = """
import os, sys, tempfile
is_preloaded = "senone.utils.job_logs" in sys.modules
print(os.getppid(), is_preloaded, hasattr(sys, "mark"), tempfile.gettempdir())
from senone.utils.job_logs import JobLog
sys.mark = 1
"""


@pytest.fixture
def run_script(tmp_path):
    pool = ForkServerPool()

    def run_script(text, name="a job.py", temporary_directory=None):
        (tmp_path / name).write_text(text)
        pool.run(str(tmp_path / name), temporary_directory)

    return run_script


def test_jobs_share_only_their_imports(run_script, tmp_path, capfd):
    run_script(STATE_PROBE, temporary_directory=str(tmp_path))
    run_script(STATE_PROBE)
    first, second = (line.split() for line in capfd.readouterr().out.splitlines())
    assert first[:3] == second[:3] == [first[0], "True", "False"] and int(first[0]) != os.getpid()
    assert first[3] == str(tmp_path) != second[3]


@pytest.mark.parametrize(
    ("last_line", "exit_status"),
    [
        ("raise SystemExit(3)", 3),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("os.kill(os.getppid(), 9)", -signal.SIGKILL),
    ],
)
def test_pool_reports_a_failure_and_runs_the_next_job(run_script, capfd, last_line, exit_status):
    with pytest.raises(CalledProcessError) as error:
        run_script(f"import os\n{last_line}")
    run_script("print('next')")
    assert error.value.returncode == exit_status and capfd.readouterr().out == "next\n"


def test_jobs_run_at_the_same_time(run_script, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(2) as pool:
        writer = pool.submit(run_script, f"print('hello', file=open({str(pipe)!r}, 'w'))", "one.py")
        reader = pool.submit(
            run_script, f"assert open({str(pipe)!r}).read() == 'hello\\n'", "two.py"
        )
        assert writer.exception(60) is None and reader.exception(60) is None
