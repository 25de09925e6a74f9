"""Ctrl-C while the thread that draws cases is starting must not keep Python from exiting."""

import subprocess
import sys

PROGRAM = """
import threading
from difftest.cases import search

start = threading.Thread.start


def interrupted(thread):
    start(thread)
    raise KeyboardInterrupt


threading.Thread.start = interrupted
try:
    search._in_drawing_thread(lambda: None)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_python_still_exits():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "interrupted\n")
