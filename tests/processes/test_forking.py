import subprocess
import sys

import pytest

# In a process of its own, since only one with a single thread is cloned.
PROGRAM = """
import os, signal, sys
from pathlib import Path
from difftest.processes.child import Child, Death, Limits

class Answers:
    def state(self):
        return marker, os.path.exists(f"/proc/self/fd/{held}"), os.getpgid(0) == os.getpid()

    def die(self):
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGTERM)

def serve(channel):
    channel.answer(Answers())

marker, held = "set in the parent", os.dup2(0, 200)
signal.signal(signal.SIGTERM, lambda *_: None)
child = Child("__main__", Path(sys.argv[1]), clones=True)
print(child.call(Limits(20), "state"), flush=True)
try:
    child.call(Limits(20), "die")
except Death as death:
    print(death.signal, death.log)
child.close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux clones")
def test_a_clone_has_the_parents_memory_but_not_its_files_or_signal_handlers(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["('set in the parent', False, True)", "SIGTERM last words"]
