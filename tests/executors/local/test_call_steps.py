import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.interpreters import find_oldest_python
from tidegate.context import Context

CONTEXT_VARIABLES = {
    "TG_JOB": "report",
    "TG_INSTANCE": "20260303",
    "TG_STEP": "main",
    "TG_ATTEMPT": "2",
    "TG_EXECUTE_ID": "17",
    "TG_KIND": "rerun",
    "TG_FIRES_AT": "2026-03-03T02:00:00-05:00",
    "TG_WINDOW_START": "2026-03-02T00:00:00-05:00",
    "TG_WINDOW_END": "2026-03-03T00:00:00-05:00",
    "TG_WINDOW_DATE": "2026-03-02",
    "TG_IDEMPOTENCY_KEY": "abc",
}


def test_each_attempt_has_a_new_process(project):
    assert len({project.run_successfully(call="calls:print_pid") for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("window", "{'window': 'context'}"),
        ("truncate=False", "{'truncate': False}"),
        ("truncate=False, ctx=None", "{'ctx': 'context', 'truncate': False}"),
        ("truncate=False, context=None, /", "{'context': 'context', 'truncate': False}"),
        ("*, ctx", "{'ctx': 'context'}"),
        ("*, window", "{'window': 'context'}"),
        ("*, dry_run=False", "{'dry_run': False}"),
        ("*args", "{'args': ['context']}"),
        ("truncate=False, *args", "{'args': ['context'], 'truncate': False}"),
        ("**kwargs", "{'kwargs': {}}"),
    ],
)
def test_the_context_goes_only_to_a_parameter_that_expects_it(project, parameters, expected):
    project.write_file(
        "job.py",
        f"""
        import functools

        def describe(value):
            if isinstance(value, tuple):
                return [describe(item) for item in value]
            return "context" if hasattr(value, "job") else value

        def plain({parameters}):
            print({{name: describe(value) for name, value in sorted(locals().items())}})

        @functools.wraps(plain)
        def decorated(*args, **kwargs):
            plain(*args, **kwargs)

        partial = functools.partial(plain)
        """,
    )
    for name in ("plain", "decorated", "partial"):
        assert project.run_successfully(call=f"job:{name}", env=CONTEXT_VARIABLES) == expected + "\n"


@pytest.mark.parametrize(
    "statement",
    [
        "kept = open('result', 'w'); kept.write('done')",
        "os.kept = open('result', 'w'); os.kept.write('done')",
        "kept = type('Kept', (), {'__del__': lambda self: write_result()})()",
        "kept = generate(); next(kept)",
        "import atexit; atexit.register(write_result)",
        "import threading; threading.Timer(0.05, write_result).start()",
        "import sys; sys.stdout = type('Stream', (), {'flush': lambda self: write_result()})()",
    ],
)
def test_the_result_counts_only_after_pythons_finalization(project, statement):
    project.write_file(
        "job.py",
        f"""
        import os

        def write_result(fd=os.open("result", os.O_WRONLY | os.O_CREAT), write=os.pwrite):
            write(fd, b"done", 0)

        def generate():
            try:
                yield
            finally:
                write_result()

        def main():
            global kept
            {statement}
        """,
    )
    project.run_successfully(call="job:main")
    assert (project.directory / "result").read_text() == "done"


@pytest.mark.parametrize("optional_source", ["import absent_dependency", "def invalid_syntax("])
def test_exit_handlers_run_after_a_failed_optional_import(project, optional_source):
    project.write_file("optional.py", optional_source)
    project.write_file(
        "job.py",
        """
        import atexit

        try:
            import optional
        except Exception:
            pass

        def main():
            atexit.register(print, "exit handler")
        """,
    )
    assert project.run_successfully(call="job:main") == "exit handler\n"


@pytest.mark.parametrize("reuse_process", [False, True])
def test_modules_in_cwd_are_importable_and_shadow_no_others(project, reuse_process):
    project.write_file("etl/job.py", "import calls, json\ndef main(): print(json.dumps(calls.do_nothing()))")
    project.write_file("etl/calls.py", "raise RuntimeError")
    project.write_file("etl/json.py", "raise RuntimeError")
    assert project.run_successfully(call="job:main", cwd="etl", reuse_process=reuse_process) == "null\n"
    assert project.run_attempt(call="job:main", reuse_process=reuse_process)[0].ending == "failed"


def test_term_ends_a_forked_child_however_soon_it_arrives(project):
    project.write_file(
        "job.py",
        """
        import os, signal

        def main():
            for _ in range(100):
                if not (pid := os.fork()):
                    signal.pause()
                os.kill(pid, signal.SIGTERM)
                assert os.waitpid(pid, 0)[1] == signal.SIGTERM
        """,
    )
    project.run_successfully(call="job:main", timeout=20)


def test_a_result_is_awaited_for_as_long_as_it_is_awaitable(project):
    project.write_file("job.py", "async def inner(): print('done')\nasync def main(): return inner()")
    assert project.run_successfully(call="job:main") == "done\n"


def test_the_context_can_be_passed_to_another_process(project):
    project.write_file(
        "job.py",
        """
        import multiprocessing

        def get_day(ctx):
            return ctx.window_start.day

        def main(ctx):
            with multiprocessing.Pool(1) as pool:
                print(pool.apply(get_day, [ctx]))
        """,
    )
    assert project.run_successfully(call="job:main", env=CONTEXT_VARIABLES) == "2\n"


@pytest.mark.parametrize("statement", ["sys.exit()", "sys.exit(0)", "os._exit(0)"])
@pytest.mark.parametrize("reuse_process", [False, True])
def test_an_exit_during_the_import_is_a_failure(project, statement, reuse_process):
    project.write_file("job.py", f"import os, sys\n{statement}\ndef main(): pass")
    result, _ = project.run_attempt(call="job:main", reuse_process=reuse_process)
    assert result.ending == "failed"
    assert "during its import" in result.message


@pytest.mark.parametrize("reuse_process", [False, True])
@pytest.mark.parametrize("function", ["wait", "wait_async"])
def test_a_stop_runs_finally_blocks_and_exit_handlers(project, function, reuse_process):
    project.write_file(
        "job.py",
        """
        import asyncio, atexit, calls

        atexit.register(print, "exit handler")

        def wait():
            try:
                calls.wait_for_go_file()
            except Exception:
                print("swallowed")
            finally:
                print("finally")

        async def wait_async():
            async def run_task():
                wait()

            await asyncio.gather(run_task(), return_exceptions=True)
        """,
    )
    spec = project.start_attempt(call=f"job:{function}", reuse_process=reuse_process, kill_after=600)
    project.wait_for_pid()
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    lines = project.read_log(spec).splitlines()
    assert (lines[0], lines[-1]) == ("finally", "exit handler")


def test_info_logging_reaches_the_log_and_basic_config_still_works(project):
    project.write_file(
        "job.py",
        """
        import logging

        def log_by_default():
            logging.getLogger("job").debug("hidden")
            logging.getLogger("job").info("shown")

        def log_configured():
            logging.basicConfig(format="%(levelname)s! %(message)s", level=logging.DEBUG)
            log_by_default()
        """,
    )
    assert project.run_successfully(call="job:log_by_default") == "shown\n"
    assert project.run_successfully(call="job:log_configured") == "DEBUG! hidden\nINFO! shown\n"


def test_a_package_installed_since_the_last_attempt_is_found(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.directory / "venv"], check=True)
    project.write_file("elsewhere/library.py", "def main(): print('installed')")
    assert project.run_attempt(call="library:main", python="venv/bin/python")[0].ending == "failed"
    [site_directory] = project.directory.glob("venv/lib/*/site-packages")
    (site_directory / "library.pth").write_text(f"{project.directory}/elsewhere")
    assert project.run_successfully(call="library:main", python="venv/bin/python") == "installed\n"


def test_the_context_has_what_its_type_declares(project):
    project.write_file(
        "job.py",
        f"""
        def show(ctx):
            print(*(type(getattr(ctx, name)).__name__ for name in {list(Context.__annotations__)}))
            print(ctx.attempt + 1, ctx.window_end - ctx.window_start, ctx.fires_at.isoformat(), hasattr(ctx, "other"))
        """,
    )
    types, values = project.run_successfully(call="job:show", env=CONTEXT_VARIABLES).splitlines()
    assert types.split() == [kind.__name__.replace("Literal", "str") for kind in Context.__annotations__.values()]
    assert values == "3 1 day, 0:00:00 2026-03-03T02:00:00-05:00 False"


def test_async_decorated_and_partial_functions_are_callable(project):
    project.write_file(
        "pack/job.py",
        """
        import asyncio, functools

        async def waits(ctx):
            await asyncio.sleep(0)
            print(ctx.job)

        def bare():
            print("report")

        @functools.wraps(bare)
        def decorated(*arguments):
            bare(*arguments)

        partial = functools.partial(lambda name, ctx: print(getattr(ctx, name)), "job")
        """,
    )
    for name in ("waits", "bare", "decorated", "partial"):
        assert project.run_successfully(call=f"pack.job:{name}", env=CONTEXT_VARIABLES) == "report\n"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_traceback_holds_only_the_users_frames(project, kind):
    project.write_file("job.py", f"{kind} main():\n    import inner")
    project.write_file("inner.py", "raise ValueError('bad\\nrow')")
    result, log = project.run_attempt(call="job:main")
    assert (result.ending, result.message) == ("failed", "ValueError: bad row")
    files = [Path(line.split('"')[1]).name for line in log.splitlines() if line.startswith("  File")]
    assert files == ["job.py", "inner.py"]


@pytest.mark.parametrize(
    ("body", "expected_status", "code", "message"),
    [
        ("sys.exit(0)", "ok", 0, None),
        ("sys.exit(4)", "failed", 4, "exited with code 4"),
        ("sys.exit('no rows')", "failed", 1, "no rows"),
        ("os._exit(0)", "ok", 0, None),
        ("sys.exit(256)", "failed", 256, "exited with code 256"),
        ("sys.exit(2**63)", "failed", None, f"exited with code {2**63}"),
        ("sys.exit(10**5000)", "failed", None, "exited with code (its conversion to text failed)"),
        ("raise OSError('a\\0\\udc80')", "failed", 1, "OSError: a ?"),
        ("raise type('E', (OSError,), {'__str__': None})", "failed", 1, "E: (its conversion to text failed)"),
        ("import atexit; atexit.register(os._exit, 3)", "failed", 3, "exited with code 3"),
        ("return (row for row in ())", "ok", 0, None),
        ("sys.stdout.reconfigure(encoding='ascii')", "ok", 0, None),
        ("os.kill(os.getpid(), 11)", "failed", -11, "ended by signal 11 (Segmentation fault)"),
        ("raise OSError('é' * 10**5)", "failed", 1, "OSError: " + "é" * 495),
        ("yield", "failed", 1, "TypeError: job:main is a generator, so calling it does nothing; remove its `yield`"),
        ("sys.stdout.close()", "ok", 0, None),
        ("sys.stdout = None; os.close(1)", "ok", 0, None),
        ("os.fork() and os.wait()", "ok", 0, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_exit_path_gives_its_result_and_affects_no_later_attempt(project, body, expected_status, code, message):
    project.write_file("job.py", f"import os, sys\ndef main(): {body}")
    result, _ = project.run_attempt(call="job:main")
    assert (result.ending, result.exit_code, result.message) == (expected_status, code, message)
    assert project.run_successfully(call="calls:print_instance", env=CONTEXT_VARIABLES) == "20260303\n"


def test_a_missing_module_is_found_once_it_is_written(project):
    assert project.run_attempt(call="late:main")[0].message == "ModuleNotFoundError: No module named 'late'"
    project.write_file("late.py", "def main(): print('here')")
    assert project.run_successfully(call="late:main") == "here\n"


@pytest.mark.parametrize("name", ["signals", "scheduler", "config", "runner", "local", "resource"])
def test_the_projects_modules_take_precedence(project, name):
    project.write_file(f"{name}.py", "def main(): print('mine')")
    assert project.run_successfully(call=f"{name}:main") == "mine\n"


def test_the_runner_package_directory_is_not_on_the_import_path(project):
    assert "No module named 'protocol'" in project.run_attempt(call="protocol:Launch")[0].message


def test_environment_and_working_directory_do_not_leak(project, monkeypatch):
    monkeypatch.setenv("KEPT", "kept")
    project.open_executor()
    project.write_file(
        "job.py",
        """
        import os

        def mutate_process():
            os.environ.update(ADDED="1", SAME="mutated")
            del os.environ["KEPT"]
            os.putenv("HIDDEN", "1")
            os.chdir("/")

        def show():
            print(os.getcwd(), [os.environ.get(name) for name in ("ADDED", "GIVEN", "KEPT", "SAME")])
            os.system("echo $ADDED $GIVEN $HIDDEN $KEPT $SAME")
        """,
    )
    project.run_successfully(call="job:mutate_process", env={"GIVEN": "1", "SAME": "same"})
    expected = f"{project.directory} [None, None, 'kept', 'same']\nkept same\n"
    assert project.run_successfully(call="job:show", env={"SAME": "same"}) == expected


def test_a_variable_read_on_import_is_each_attempts_own(project):
    project.write_file("job.py", "import os\nPART = os.getenv('PART')\ndef main(): print(PART)")
    outputs = [project.run_successfully(call="job:main", env=env) for env in ({}, {"PART": "a"}, {"PART": "b"})]
    assert outputs == ["None\n", "a\n", "b\n"]


def test_a_variable_set_on_import_is_set_for_every_attempt(project):
    project.write_file("job.py", "import os\nos.environ['LOADED'] = 'yes'\ndef main(): print(os.getenv('LOADED'))")
    assert [project.run_successfully(call="job:main") for _ in range(2)] == ["yes\n", "yes\n"]


def test_variables_that_python_reads_as_it_starts_take_effect(project):
    project.run_successfully(call="calls:do_nothing")
    project.write_file("src/job.py", "import time\ndef main(): print(time.tzname[0])")
    assert project.run_successfully(call="job:main", env={"PYTHONPATH": "src", "TZ": "XYZ3"}) == "XYZ\n"


@pytest.mark.parametrize("reuse_process", [False, True])
def test_edits_take_effect_at_the_next_attempt(project, reuse_process):
    for index in range(6):
        if index % 2 == 0:
            project.write_file("job.py", f"import lib.util\ndef main(): print({index}, lib.util.VALUE)")
        if index % 2 or index == 0:
            path = project.write_file("lib/util.py", f"VALUE = {index}")
            os.utime(path, (1e9, 1e9))
        assert (
            project.run_successfully(call="job:main", reuse_process=reuse_process)
            == f"{index - index % 2} {max(0, index - 1 + index % 2)}\n"
        )


def test_a_call_runs_in_the_users_own_python(project):
    subprocess.run([find_oldest_python(), "-m", "venv", "--without-pip", project.directory / "venv"], check=True)
    project.write_file(
        "job.py",
        """
        import os, sys

        async def main(ctx):
            print(sys.prefix, ctx.window_start.day, os.getenv("LEAK"))
            os.environ["LEAK"] = "1"
            raise KeyError(1)
        """,
    )
    for _ in range(2):
        result, log = project.run_attempt(call="job:main", python="venv/bin/python", env=CONTEXT_VARIABLES)
        assert result.message == "KeyError: 1"
        assert log.startswith(f"{project.directory}/venv 2 None\n")


def test_a_process_pool_sees_its_own_attempts_variables(project):
    project.write_file(
        "job.py",
        """
        import os
        from concurrent.futures import ProcessPoolExecutor

        def instance():
            return os.environ["TG_INSTANCE"]

        def main():
            with ProcessPoolExecutor(1) as pool:
                print(pool.submit(instance).result())
        """,
    )
    for instance in ("20260301", "20260302"):
        assert project.run_successfully(call="job:main", env={"TG_INSTANCE": instance}) == f"{instance}\n"
