import threading
import warnings

import numpy as np

from difftest.lanes.pool import scratch_folder
from difftest.options import Options
from difftest.runner.job import Job, Observer
from difftest.runner.parallel import check_jobs
from difftest.runner.run import backends_for
from tests.scripts import add_model


class Noisy(Observer):
    """Does in the middle of a check what makes NumPy warn."""

    results = ()

    def working(self, stage):
        thread = threading.Thread(target=self.compute)
        thread.start()
        thread.join()

    def compute(self):
        self.results = np.zeros(0).mean(), np.float32(3e38) * np.float32(9)


def test_no_thread_of_a_check_lets_a_numpy_warning_out(tmp_path):
    options, observer = Options(backends=["reference"], cases=1, out=tmp_path), Noisy()
    with warnings.catch_warnings(record=True, action="always") as caught, scratch_folder() as scratch:
        job = Job(str(add_model(tmp_path / "add.tflite")), options, backends_for(options, scratch), 1)
        list(check_jobs([job], 1, 1, scratch, observer))
        assert observer.results and not caught
        observer.compute()
        assert caught
