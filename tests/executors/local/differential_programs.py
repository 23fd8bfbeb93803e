"""The programs that `test_differential.py` runs with and without Tidegate.

Python sources are valid from 3.8 on. A program writes its files to the directory `$OUT`, and never prints that path.
"""

from dataclasses import dataclass, field
from textwrap import dedent

BASH = ("bash", "-e", "-o", "pipefail", "-c")


@dataclass(frozen=True)
class Program:
    name: str
    source: str
    is_python: bool
    succeeds: bool = True  # without Tidegate; asserted, so that two equally broken runs do not pass
    module: str = ""  # by default, derived from `name`
    project_files: dict = field(default_factory=dict)
    step_keys: dict = field(default_factory=dict)
    reference_command: tuple = BASH  # takes `source` as its last argument; () executes it as a script
    has_background_process: bool = False  # Tidegate then runs a later step, which creates `$OUT.ended`
    documented_difference: dict = field(default_factory=dict)  # the `Result` fields that differ under Tidegate

    @property
    def module_name(self):
        return self.module or f"program_{self.name}"


def define_python(name, source, **options):
    return Program(name, dedent(source).lstrip("\n"), is_python=True, **options)


def define_shell(name, source, **options):
    return Program(name, dedent(source).lstrip("\n"), is_python=False, **options)


STATE_MUTATOR = """
import atexit, builtins, codecs, decimal, faulthandler, gc, io, json, locale, logging, multiprocessing, os, random
import resource, signal, socket, sys, tempfile, threading, time, types, warnings

def main():
    os.environ.update(LEAKED="1", TZ="Asia/Tokyo", PATH="/nonexistent")
    os.environ.pop("HOME", None)
    os.putenv("LEAKED_BY_PUTENV", "1")
    time.tzset()
    os.umask(0o777)
    os.nice(1)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    os.dup2(os.open(__file__, os.O_RDONLY), 0)
    os.chdir("/")
    for limit, value in ((resource.RLIMIT_NOFILE, 64), (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, 1000)):
        resource.setrlimit(limit, (value, value))
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGINT])
    signal.alarm(1000)
    sys.path.insert(0, "/leaked")
    sys.argv.append("--leaked")
    sys.modules["shared_settings"] = types.SimpleNamespace(VALUES=["leaked"])
    sys.modules["csv"] = None
    sys.meta_path.append(types.SimpleNamespace(leaked=True, find_spec=lambda *arguments: None))
    sys.setrecursionlimit(200)
    sys.setswitchinterval(1)
    sys.excepthook = sys.unraisablehook = threading.excepthook = lambda *arguments: None
    sys.addaudithook(lambda event, arguments: event == "leak.probe" and print("leaked audit hook"))
    os.register_at_fork(after_in_child=lambda: os.write(1, b"leaked fork hook"))
    builtins.leaked = True
    builtins.sorted = lambda values, **options: ["leaked"]
    json.JSONEncoder.item_separator = "leaked"
    logging.basicConfig(level=logging.DEBUG, format="leaked %(message)s")
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    random.seed(1234)
    locale.setlocale(locale.LC_ALL, "C")
    decimal.getcontext().prec = 2
    socket.setdefaulttimeout(0.001)
    tempfile.tempdir = "/leaked"
    multiprocessing.set_start_method("spawn", force=True)
    codecs.register_error("leaked", lambda error: ("", error.end))
    faulthandler.enable()
    gc.disable()
    threading.current_thread().name = "leaked"
    threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
    atexit.register(os.write, 1, b"exit handler of the state mutator")
    sys.stdout = sys.stderr = io.StringIO()
"""

_PROCESS_STATE = [
    define_python(
        "environment",
        """
        import os, subprocess, zlib
        def main():
            inherited = subprocess.check_output(["env", "-0"]).split(b"\\0")[:-1]
            for variables in (os.environb, dict(entry.split(b"=", 1) for entry in inherited)):
                for name, value in sorted(variables.items()):
                    if not name.startswith((b"TG_", b"TIDEGATE_", b"OUT", b"PWD")):
                        print(name, zlib.crc32(value))
            print(type(os.environ))
        """,
    ),
    define_python(
        "directory_and_umask",
        """
        import os
        def main():
            open(os.environ["OUT"] + "/file", "w").close()
            print(os.getcwd(), oct(os.umask(0)), os.nice(0))
        """,
    ),
    define_python(
        "resource_limits",
        """
        import resource
        def main():
            print([(name, resource.getrlimit(getattr(resource, name))) for name in dir(resource) if "RLIMIT_" in name])
        """,
    ),
    define_python(
        "signal_state",
        """
        import signal
        def main():
            for number in signal.Signals:
                if number != signal.SIGTERM:  # a stop raises inside the function
                    print(number.name, signal.getsignal(number))
            print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.alarm(0), signal.set_wakeup_fd(-1))
        """,
    ),
    define_python(
        "interpreter_settings",
        """
        import builtins, faulthandler, gc, sys, threading, warnings
        def main():
            print(sys.flags, sys.warnoptions, sys._xoptions, sys.dont_write_bytecode, __debug__)
            print(sys.getrecursionlimit(), sys.getswitchinterval(), sys.gettrace(), sys.getprofile())
            print(gc.isenabled(), gc.get_threshold(), faulthandler.is_enabled(), hasattr(builtins, "leaked"))
            print(sys.excepthook is sys.__excepthook__, sys.unraisablehook is sys.__unraisablehook__)
            print([thread.name for thread in threading.enumerate()], [entry[0] for entry in warnings.filters])
            print(threading.current_thread() is threading.main_thread(), sys.exc_info(), exit)
            print([finder for finder in sys.meta_path if hasattr(finder, "leaked")])
            print(sys.executable, sys.prefix)
            sys.audit("leak.probe")
        """,
    ),
    define_python(
        "library_state",
        """
        import decimal, json, locale, multiprocessing, random, socket, tempfile, time
        def main():
            print(random.random() == random.Random(1234).random(), json.dumps([1, 2]), decimal.Decimal(1) / 3)
            print(time.tzname, time.localtime(0), locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout())
            print(tempfile.gettempdir(), multiprocessing.get_start_method(allow_none=True))
            print(multiprocessing.current_process().name, multiprocessing.parent_process())
        """,
    ),
    define_python(
        "module_state",
        """
        import shared_settings
        def main():
            shared_settings.VALUES.append("appended")
            print(shared_settings.VALUES)
        """,
        project_files={"shared_settings.py": "VALUES = []\nprint('imported')\n"},
    ),
    define_python(
        "search_path",
        """
        import os, sys
        def main():
            print([os.path.abspath(entry) for entry in sys.path], __name__, os.path.abspath(__file__))
        """,
    ),
    *(
        define_python(
            f"own_config_{region}",
            f"""
            import sys
            sys.path.insert(0, "{region}")
            import config
            def main():
                print(config.REGION)
            """,
            project_files={f"{region}/config.py": f"REGION = {region!r}\n"},
        )
        for region in ("eu", "us")
    ),
    *(
        define_python(
            f"cached_{stage}",
            """
            import functools, os
            @functools.lru_cache(None)
            def get_database_url():
                return os.environ["DB_URL"]
            def main():
                print(get_database_url())
            """,
            module="cached_settings",
            step_keys={"env": {"DB_URL": stage}},
        )
        for stage in ("production", "staging")
    ),
    define_python(
        "startup_variables",
        """
        import sys, time, vendored
        def main():
            print(hash("text"), time.localtime(0).tm_hour, sys.stdout.encoding, __debug__, vendored.__name__, "é")
        """,
        project_files={"vendor/vendored.py": ""},
        step_keys={
            "env": {
                "PYTHONHASHSEED": "7",
                "PYTHONIOENCODING": "latin-1",
                "PYTHONOPTIMIZE": "1",
                "PYTHONPATH": "vendor",
                "TZ": "JST-9",
            }
        },
    ),
    define_python(
        "arguments",
        """
        import argparse, sys
        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--limit", default=5)
            print(parser.parse_args(), sys.argv[1:])
        """,
    ),
    define_python(
        "main_module",
        """
        import __main__
        def main():
            print(__main__.__name__, hasattr(__main__, "__file__"), __main__.__spec__, hasattr(__main__, "main"))
        if __name__ == "__main__":
            print("executed as a script")
        """,
    ),
    define_python(
        "standard_streams",
        """
        import os, sys
        def main():
            print(repr(sys.stdin.read()), os.read(0, 1))
            for name in ("stdin", "stdout", "stderr"):
                stream = getattr(sys, name)
                print(stream.fileno(), stream.name, stream.mode, stream.encoding, stream.errors, stream.isatty())
                print(stream is getattr(sys, "__%s__" % name), os.get_blocking(stream.fileno()))
        """,
    ),
    define_python("input_at_eof", "def main():\n    input('continue? ')\n", succeeds=False),
    define_python(
        "inherited_descriptors",
        """
        import subprocess
        def main():
            subprocess.run(["ls", "/proc/self/fd"], close_fds=False)
        """,
    ),
    define_python(
        "closed_descriptors",
        """
        import os
        def main():
            global files
            os.closerange(3, 1024)
            files = [open("%s/%d" % (os.environ["OUT"], index), "w") for index in range(20)]
            for file in files:
                file.write("only this")
        """,
    ),
    define_python(
        "no_child_processes",
        """
        import os
        def main():
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError as error:
                print(error)
        """,
    ),
    define_python(
        "package_module",
        """
        import pickle
        from . import sibling
        class Row:
            pass
        def main():
            print(__name__, __package__, sibling.VALUE, type(pickle.loads(pickle.dumps(Row()))))
        """,
        module="reports.daily",
        project_files={"reports/__init__.py": "print('package')\n", "reports/sibling.py": "VALUE = 1\n"},
    ),
]

_INTERPRETER_EXIT = [
    define_python(
        "unflushed_global",
        """
        import csv, os
        writer = csv.writer(open(os.environ["OUT"] + "/rows.csv", "w"))
        def main():
            writer.writerows([index, "row"] for index in range(100))
        """,
    ),
    define_python(
        "unflushed_after_exception",
        """
        import os
        file = open(os.environ["OUT"] + "/global", "w")
        def main():
            local_file = open(os.environ["OUT"] + "/local", "w")
            file.write("global")
            local_file.write("local")
            raise KeyError("missing")
        """,
        succeeds=False,
    ),
    define_python(
        "unflushed_after_exit",
        """
        import os, sys
        def main():
            file = open(os.environ["OUT"] + "/local", "w")
            file.write("local")
            sys.exit()
        """,
    ),
    define_python(
        "unflushed_return_value",
        """
        import os
        def main():
            file = open(os.environ["OUT"] + "/returned", "w")
            file.write("returned")
            return file
        """,
    ),
    define_python(
        "unflushed_in_other_modules",
        """
        import builtins, json, os, sys
        def main():
            for module in (builtins, json, os, sys):
                module.report_file = open(os.environ["OUT"] + "/" + module.__name__, "w")
                module.report_file.write("text")
        """,
    ),
    define_python(
        "unclosed_archive",
        """
        import os, zipfile
        archive = zipfile.ZipFile(os.environ["OUT"] + "/rows.zip", "w")
        def main():
            archive.writestr(zipfile.ZipInfo("rows"), "row")
        """,
    ),
    define_python(
        "finalizers",
        """
        import os, weakref
        class Buffer:
            def __init__(self, name):
                self.name = name
                self.descriptor = os.open(os.environ["OUT"] + "/" + name, os.O_CREAT | os.O_WRONLY)
            def __del__(self, write=os.write):
                write(self.descriptor, b"finalized")
        buffer = Buffer("global")
        def main():
            cycle = Buffer("cycle")
            cycle.reference = cycle
            weakref.finalize(buffer, print, "weakref.finalize")
        """,
    ),
    define_python(
        "suspended_generator",
        """
        def generate_rows():
            try:
                yield 1
            finally:
                print("generator closed")
        rows = generate_rows()
        def main():
            next(rows)
        """,
    ),
    define_python(
        "temporary_files",
        """
        import os, tempfile
        def main():
            global directory, file
            directory = tempfile.TemporaryDirectory(dir=os.environ["OUT"])
            file = tempfile.NamedTemporaryFile(dir=os.environ["OUT"])
            print(len(os.listdir(os.environ["OUT"])))
        """,
    ),
    define_python(
        "exit_order",
        """
        import atexit, threading
        atexit.register(print, "registered at import")
        def wait_for_main_thread():
            threading.main_thread().join()
            print("thread")
        def main():
            atexit.register(print, "registered first")
            atexit.register(print, "registered last")
            threading.Thread(target=wait_for_main_thread).start()
        """,
    ),
    define_python(
        "exit_handler_after_exception",
        """
        import atexit
        def main():
            atexit.register(print, "handler")
            raise ValueError("bad row") from OSError("cause")
        """,
        succeeds=False,
    ),
    define_python(
        "exit_handler_fails", "import atexit, os\nmain = lambda: atexit.register(os._exit, 3)\n", succeeds=False
    ),
    define_python(
        "slow_thread",
        """
        import os, threading, time
        def write_lines():
            for index in range(4):
                time.sleep(0.3)
                with open(os.environ["OUT"] + "/lines", "a") as file:
                    print(index, file=file)
        def main():
            threading.Thread(target=write_lines).start()
            threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
        """,
    ),
    define_python(
        "thread_pool",
        """
        import time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        def main():
            for index in range(3):
                pool.submit(lambda index=index: (time.sleep(0.05), print(index)))
        """,
    ),
    define_python(
        "thread_exception",
        """
        import threading
        def main():
            threading.Thread(target=lambda: 1 / 0, name="loader").start()
        """,
    ),
    define_python(
        "c_stdio",
        """
        import ctypes, os
        def main():
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"buffered in C", ctypes.c_void_p(libc.fopen(os.environb[b"OUT"] + b"/file", b"w")))
            libc.printf(b"printf without a newline")
        """,
    ),
    define_python(
        "buffered_log_handler",
        """
        import logging.handlers, os
        def main():
            logger = logging.getLogger("buffered")
            logger.propagate = False
            target = logging.FileHandler(os.environ["OUT"] + "/log")
            logger.addHandler(logging.handlers.MemoryHandler(100, target=target))
            logger.warning("flushed by logging.shutdown")
        """,
    ),
]

_EXIT_STATUS = [
    *(
        define_python(name, f"import os, signal, sys\ndef main():\n    print('started')\n    {statement}\n", **options)
        for name, statement, options in [
            ("exit_zero", "sys.exit(0)", {}),
            ("exit_false", "sys.exit(False)", {}),
            ("exit_three", "sys.exit(3)", {"succeeds": False}),
            ("exit_negative", "sys.exit(-1)", {"succeeds": False}),
            ("exit_message", "sys.exit('no rows')", {"succeeds": False}),
            ("exit_empty_message", "sys.exit('')", {"succeeds": False}),
            ("exit_float_zero", "sys.exit(0.0)", {"succeeds": False}),
            ("exit_beyond_int64", "sys.exit(2 ** 63)", {"succeeds": False}),
            ("exit_256", "sys.exit(256)", {"documented_difference": {"succeeded": False}}),
            ("exit_beyond_int32", "sys.exit(3000000000)", {"documented_difference": {"succeeded": False}}),
            ("immediate_exit_zero", "os._exit(0)", {}),
            ("immediate_exit_one", "os._exit(1)", {"succeeds": False}),
            ("return_one", "return 1", {}),
            ("return_false", "return False", {}),
            ("exec_success", "os.execvp('echo', ['echo', 'replaced'])", {}),
            ("exec_failure", "os.execvp('false', ['false'])", {"succeeds": False}),
            ("sigkill", "os.kill(os.getpid(), signal.SIGKILL)", {"succeeds": False}),
            ("sigint", "signal.raise_signal(signal.SIGINT)", {"succeeds": False}),
            ("sighup", "signal.raise_signal(signal.SIGHUP)", {"succeeds": False}),
            ("base_exception", "raise GeneratorExit", {"succeeds": False}),
            ("stop_iteration", "next(iter([]))", {"succeeds": False}),
            ("unencodable_message", r"raise ValueError('nul \0 surrogate \udcff')", {"succeeds": False}),
            ("unprintable_exception", "raise type('E', (Exception,), {'__str__': None})", {"succeeds": False}),
        ]
    ),
    define_python(
        "exit_at_import",
        "import sys\nsys.exit(0)\ndef main():\n    print('called')\n",
        documented_difference={"succeeded": False, "output": None},
    ),
    define_python(
        "immediate_exit_at_import",
        "import os\nos._exit(0)\ndef main():\n    print('called')\n",
        documented_difference={"succeeded": False, "output": None},
    ),
    define_python("import_error", "import missing_dependency\n", succeeds=False),
    define_python("syntax_error", "def main(:\n", succeeds=False),
    define_python(
        "custom_excepthook",
        """
        import sys
        def main():
            sys.excepthook = lambda kind, error, traceback: print("reported", error)
            raise ValueError("bad row")
        """,
        succeeds=False,
    ),
    define_python(
        "failed_final_flush",
        """
        import sys
        def main():
            sys.stdout = open("/dev/full", "w")
            print("lost")
        """,
        succeeds=False,
    ),
]

_CALLING = [
    define_python("default_parameter", "def main(truncate=False, *, limit=3, **options):\n    print(locals())\n"),
    define_python(
        "decorated_function",
        """
        import functools
        def decorate(function):
            @functools.wraps(function)
            def wrapper(*arguments, **options):
                return function(*arguments, **options)
            return wrapper
        @decorate
        def main(truncate=False):
            print(truncate)
        """,
    ),
    define_python("partial_function", "import functools\nmain = functools.partial(lambda a, b=2: print(a, b), 1)\n"),
    define_python("class_target", "class main:\n    def __init__(self, truncate=False):\n        print(truncate)\n"),
    define_python(
        "own_event_loop",
        """
        import asyncio
        async def run_child():
            process = await asyncio.create_subprocess_exec("sh", "-c", "exit 4")
            print(await process.wait())
        def main():
            asyncio.run(run_child())
        """,
    ),
    define_python(
        "nested_awaitable",
        """
        async def load():
            print("loaded")
        async def prepare():
            return load()
        def main():
            return prepare()
        """,
        documented_difference={"output": b"loaded\n"},
    ),
    define_python(
        "recursion_depth",
        """
        def recurse(depth):
            return depth and recurse(depth - 1)
        def main():
            print(recurse(950))
        """,
    ),
]

_CHILD_PROCESSES = [
    *(
        define_python(
            f"multiprocessing_{method}",
            f"""
            import multiprocessing, os
            def describe(value):
                return value * 2, os.path.isdir(os.environ["OUT"])
            def main():
                context = multiprocessing.get_context("{method}")
                pool = context.Pool(1)
                print(pool.map(describe, [1, 2]))
                pool.close()
                pool.join()
            """,
        )
        for method in ("fork", "spawn", "forkserver")
    ),
    define_python(
        "unjoined_processes",
        """
        import multiprocessing, time
        def print_later():
            time.sleep(0.2)
            print("child")
        def main():
            multiprocessing.set_start_method("fork")
            multiprocessing.Process(target=time.sleep, args=(1000,), daemon=True).start()
            multiprocessing.Process(target=print_later).start()
        """,
    ),
    *(
        define_python(
            f"forked_child_{name}",
            f"""
            import atexit, os, sys
            def main():
                atexit.register(print, "handler")
                if os.fork() == 0:
                    {child_statement}
                print("child status", os.wait()[1])
                {parent_statement}
            """,
            succeeds=succeeds,
        )
        for name, child_statement, parent_statement, succeeds in [
            ("returns", "return", "sys.exit(1)", False),
            ("exits", "sys.exit(5)", "return", True),
            ("raises", "raise ValueError('in the child')", "return", True),
        ]
    ),
    define_python(
        "terminated_child",
        """
        import multiprocessing, time
        def wait_forever(started):
            started.set()
            while True:
                time.sleep(0.01)
        def main():
            context = multiprocessing.get_context("fork")
            started = context.Event()
            child = context.Process(target=wait_forever, args=(started,))
            child.start()
            started.wait()
            child.terminate()
            child.join()
            print(child.exitcode)
        """,
    ),
    define_python(
        "subprocess_signals",
        """
        import os, subprocess
        def main():
            subprocess.run(["env", "--list-signal-handling", "true"])
            print(subprocess.call(["sh", "-c", "exit 7"]), os.system("exit 2"))
        """,
    ),
    define_python(
        "unawaited_subprocess",
        """
        import subprocess
        def main():
            subprocess.Popen('sleep 0.8; test -e "$OUT.ended" || echo done > "$OUT/file"', shell=True)
        """,
        has_background_process=True,
    ),
    define_python(
        "broken_pipe",
        """
        import os
        def main():
            reader, writer = os.pipe()
            os.close(reader)
            try:
                os.write(writer, b"row")
            except BrokenPipeError as error:
                print(error)
        """,
    ),
    define_python(
        "process_group_signal",
        """
        import os, signal
        def main():
            signal.signal(signal.SIGUSR1, lambda *arguments: print("received"))
            os.killpg(0, signal.SIGUSR1)
        """,
    ),
]

_OUTPUT = [
    define_python(
        "interleaved_output",
        """
        import os, sys
        def main():
            print("stdout", end=" ")
            print("stderr", end=" ", file=sys.stderr)
            os.write(1, b"descriptor ")
            os.system("echo child")
            print("no newline", end="")
        """,
    ),
    define_python("binary_output", "import sys\ndef main():\n    sys.stdout.buffer.write(bytes(range(256)) * 2)\n"),
    define_python("unicode_output", "def main():\n    print('données 日本語 🌊\\r50%\\r\\n\\x1b[0m')\n"),
    define_python("large_output", "def main():\n    print('é' * 700000)\n    print('last line')\n"),
    define_python(
        "closed_stdout", "import os, sys\ndef main():\n    print('x')\n    sys.stdout.close()\n    os.close(2)\n"
    ),
    define_python(
        "rewrapped_stdout",
        """
        import io, sys
        def main():
            sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-16-le")
            print("buffered")
        """,
    ),
    define_python(
        "redirected_stdout",
        """
        import os, sys
        def main():
            sys.stdout = open(os.environ["OUT"] + "/stdout", "w")
            print("redirected")
        """,
    ),
    define_python("warning", "import warnings\ndef main():\n    warnings.warn('deprecated column')\n"),
    define_python(
        "basic_config",
        """
        import logging
        logging.basicConfig(level=logging.DEBUG, format="%(levelname)s|%(message)s")
        def main():
            logging.debug("first")
            logging.getLogger("library").info("second")
        """,
    ),
    define_python(
        "basic_config_file",
        """
        import logging, os
        def main():
            logging.basicConfig(filename=os.environ["OUT"] + "/log", level=logging.ERROR)
            logging.warning("filtered")
            logging.error("recorded")
        """,
    ),
    define_python(
        "own_log_handler",
        """
        import logging, sys
        def main():
            logging.getLogger().addHandler(logging.StreamHandler(sys.stdout))
            logging.getLogger().setLevel(logging.INFO)
            logging.getLogger("loader").info("printed once")
        """,
    ),
    define_python(
        "named_log_handler",
        """
        import logging
        def main():
            logger = logging.getLogger("loader")
            logger.addHandler(logging.StreamHandler())
            logger.warning("printed once")
        """,
    ),
]

_SHELL = [
    define_shell("first_line_fails", 'false\necho unreachable > "$OUT/file"\n', succeeds=False),
    define_shell("pipeline_fails", 'cat missing.csv | gzip -n > "$OUT/out.gz"', succeeds=False),
    define_shell("handled_failures", "false || echo handled\nif false; then :; fi\n! true\nfalse && :\necho end"),
    define_shell("errexit_disabled", "set +e +o pipefail\nfalse\nfalse | cat\necho $?"),
    define_shell("last_condition_false", "test -e missing && echo found", succeeds=False),
    define_shell("substitution_fails", "value=$(exit 3)\necho unreachable", succeeds=False),
    define_shell("unset_variable", 'echo "[$UNSET_VARIABLE]" "[$LEAKED$LEAKED_BY_PUTENV]" "$#" "$-" "$SHELLOPTS"'),
    define_shell("bash_syntax", 'rows=(a{1..3}); [[ ${rows[1]} == a* ]] && cat <(echo "${rows[@]}") <<< unused'),
    define_shell("sigpipe", 'yes | head -1 || echo "${PIPESTATUS[@]}"'),
    define_shell("shell_state", "pwd; umask; ulimit -a; nice; trap -p; env --list-signal-handling true"),
    define_shell("shell_descriptors", "ls /proc/self/fd; cat; read -r line || echo end of input; test ! -t 1"),
    define_shell("device_files", "echo one; echo two > /dev/stderr; echo three | tee /dev/stdout; echo four"),
    define_shell("exit_trap", "trap 'echo cleanup $?' EXIT\ntrap 'echo error' ERR\n(exit 9)", succeeds=False),
    define_shell("interrupt_trap", "trap 'echo interrupted' INT\nkill -INT $$\necho end"),
    define_shell("group_termination", "trap 'echo terminated' TERM\nkill 0\necho end"),
    define_shell("shell_killed", "echo started; kill -KILL $$", succeeds=False),
    define_shell(
        "exec_redirection", 'exec > "$OUT/log" 2>&1 3> "$OUT/three"\necho logged\necho three >&3\nexec echo end'
    ),
    define_shell("shell_binary_output", r"printf '\377\376\0\r\n'; seq 100000; printf end"),
    define_shell("literal_text", "echo '{{ instance }} ${HOME} $$ %s ~ é' \\\n  \"a  b\" # comment"),
    define_shell("comment_first", "# not a shebang\n#!/bin/false\necho bash"),
    define_shell("heredoc", "cat <<END > \"$OUT/query.sql\"\nselect $((1 + 1));\nEND\ncat <<'END'\n$HOME\nEND\n"),
    define_shell("stdin_consumer", "cat > /dev/null\necho not consumed"),
    define_shell("waited_failure", "(exit 4) &\nwait $!", succeeds=False),
    define_shell(
        "nohup",
        """nohup sh -c 'sleep 0.8; test -e "$OUT.ended" || echo done > "$OUT/file"' > /dev/null 2>&1 &""",
        has_background_process=True,
    ),
    define_shell(
        "background_process_group",
        'set -m\n( (sleep 0.8; test -e "$OUT.ended" || echo late output; exit 1) & ) &',
        has_background_process=True,
    ),
    define_shell(
        "process_substitution", 'exec > >(sleep 0.8; cat > "$OUT/log")\necho row', has_background_process=True
    ),
    define_shell("shebang_bash", "#!/bin/bash\nfalse\n[[ a == a ]] && echo not strict", reference_command=()),
    define_shell("shebang_option", "#!/bin/sh -e\necho started\nfalse\necho end", reference_command=(), succeeds=False),
    define_shell("shebang_stdin", "#! /usr/bin/env bash\ncat\necho $#\nls /proc/self/fd", reference_command=()),
    define_shell("shebang_awk", '#!/usr/bin/awk -f\nBEGIN { print "awk" }\n', reference_command=()),
    define_shell(
        "shebang_python",
        "#!/usr/bin/env python3\nimport os, sys\nprint(__name__, sys.argv[1:], repr(sys.stdin.read()))\nos._exit(0)\n",
        reference_command=(),
    ),
    define_shell(
        "named_shell",
        "echo started\nfalse\necho unreachable",
        step_keys={"shell": "sh"},
        reference_command=("sh", "-e", "-c"),
        succeeds=False,
    ),
    define_shell(
        "shell_list",
        "false\nfalse | cat\necho $0",
        step_keys={"shell": ["/bin/sh", "-c"]},
        reference_command=("/bin/sh", "-c"),
    ),
]

PROGRAMS = [*_PROCESS_STATE, *_INTERPRETER_EXIT, *_EXIT_STATUS, *_CALLING, *_CHILD_PROCESSES, *_OUTPUT, *_SHELL]

# A project of their own, since these modules hide the standard library's from every program beside them.
# A module that an editable install loads at startup, such as `operator`, cannot be hidden in plain Python either.
_SHADOWED_MODULES = """
    ast asyncio calendar collections contextlib dataclasses datetime email enum functools inspect json logging
    numbers pickle platform queue random re secrets selectors signal socket string struct subprocess tempfile
    token traceback typing
    context protocol runner tidegate
"""
SHADOWING_PROGRAMS = [
    *(
        define_python(f"named_{module}", "def main():\n    print('project module', __name__)\n", module=module)
        for module in _SHADOWED_MODULES.split()
    ),
    define_python("imports_shadowing_module", "import json, signal\ndef main():\n    json.main()\n    signal.main()\n"),
]
