"""A backend that can be broken and mended between runs, and a way to run the commands."""

import json
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path

from difftest.cli.main import main
from difftest.nightly.conclusion import conclude
from difftest.nightly.run import _subject
from difftest.nightly.tracking import Run
from difftest.options import Options
from difftest.results import Provenance, Result
from difftest.runner import parallel
from difftest.runner.job import Job

_NUMBERS = count(1)

_SCRIPT = """\
import os, time
from pathlib import Path

import numpy as np


def load(path, wrong=lambda x: False):
    def run(inputs):
        result = inputs[0] + np.array([1.25, 2.5, 3.75, 5.5], np.float32)
        return [result + 1000 if wrong(inputs[0]) else result]

    return run


def load_no_copy(path):
    {prelude}
    return load(path, lambda x: {wrong})
"""


def write_backend(wrong="False", prelude="pass", name="mine"):
    """Computes what `add_model` does. Its no-copy lane errs where `wrong` holds of the input x."""
    Path(f"{name}.py").write_text(_SCRIPT.format(wrong=wrong, prelude=prelude))


def rename_findings(monkeypatch, names):
    """Stands for a later release, which gives a finding the new fingerprints `names(finding)`."""
    check = parallel._check_model

    def renaming(job, *arguments):
        result = check(job, *arguments)
        findings = (
            replace(item, fingerprint=name, earlier_fingerprints=item.fingerprints).marked(job.options.known)
            for item in result.findings
            for name in names(item)
        )
        return replace(result, findings=tuple(findings))

    monkeypatch.setattr(parallel, "_check_model", renaming)


def enter_night(*models, own=None, shares_data=False, **options):
    """Enters made-up results in the folders out and site. `own` has more options for some models, by path."""
    number, subjects = next(_NUMBERS), {}
    for path in (model.path for model in models):
        job = Job(path, Options(**options | (own or {}).get(path, {})), (), 1)
        subjects[path] = replace(_subject(path, job), publishes_data=shares_data)
    result = Result(1, models, strict=options.get("strict", False))
    run = Run(result, Provenance((f"night{number}",), subjects), f"{2000 + number}-01-01T00:00:00+00:00", 1.0)
    return conclude(Path("out"), run, None, is_whole=True, public=Path("site")).result


class Commands:
    def __init__(self, capsys):
        self._capsys = capsys
        self.out = self.err = ""

    def __call__(self, *arguments):
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        handlers = {number: signal.getsignal(number) for number in numbers}
        try:
            status = main(list(map(str, arguments)))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self.out, self.err = self._capsys.readouterr()
        return status

    def nightly(self, *arguments, model="models", out="out", backend="mine.py"):
        common = ("--model", model, "--backend", backend, "--out", out, "--cases", 2, "--jobs", 1)
        return self("nightly", *common, *arguments)


def report(out="out"):
    return json.loads(Path(out, "report.json").read_text())


def statuses(out="out"):
    return [item["status"] for item in report(out)["history"]["findings"]]
