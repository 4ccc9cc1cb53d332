"""Forked children for tests: cheap to make, and never left behind."""

import mmap
import os
import signal
import subprocess
import sys
import textwrap
import time
import traceback

PATIENCE = 60  # seconds; only a hang takes this long


class Child:
    """Runs `function(*arguments)` in a forked process, which ends without closing anything."""

    def __init__(self, function, *arguments):
        self.exit_code = None
        self.pid = os.fork()
        if self.pid == 0:
            code = 1
            try:
                function(*arguments)
                code = 0
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            finally:
                os._exit(code)

    def has_ended(self):
        if self.exit_code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return self.exit_code is not None

    def wait(self):
        """Wait for the end. True if that was a SIGKILL, False if the function returned."""
        try:
            wait_until(self.has_ended)
        finally:
            self.send(signal.SIGKILL)
        assert self.exit_code in (0, -signal.SIGKILL), f"the child ended with {self.exit_code}"
        return self.exit_code != 0

    def wait_for_stop(self):
        _, status = os.waitpid(self.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            self.exit_code = os.waitstatus_to_exitcode(status)
        assert self.exit_code is None, f"the child ended with {self.exit_code} and did not stop"

    def send(self, number):
        if self.exit_code is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send(signal.SIGKILL)
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


def run_script(script, *arguments, **environment):
    """Run `script` in a new interpreter, which must end well and silently."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def shared_words(count):
    """Integers that a parent and its children all see."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("q")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE} s in vain"
        time.sleep(0.0005)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)
