import itertools

import pytest

from difftest.cases.case import Case, Origin
from difftest.conversion.check import Conversion
from difftest.conversion.generation import Generated
from difftest.formats.model import open_model
from difftest.judge.tolerance import Tolerance
from difftest.lanes.discovery import registered_backend
from difftest.lanes.pool import Pool
from difftest.options import Options


@pytest.fixture
def compare(tmp_path):
    """Compares two builders' models in this process, and returns the comparison and the fault."""
    pytest.importorskip("onnx")
    numbers = itertools.count()
    with Pool(tmp_path, 1) as pool:

        def saved(builder):
            return open_model(builder.save(tmp_path / f"{next(numbers)}.{builder.graph().format}"))

        def run(converted, source, samples=(), advises=False, **limits):
            lane, model = pool.lane(registered_backend("reference"), "copy"), saved(converted)
            check = Conversion(lane, Tolerance(**limits), other_model=saved(source))
            pairing = check.pairing(model.graph)
            cases = [
                Case(item if isinstance(item, tuple) else (item,), origin=Origin.RECORDED) for item in samples
            ]
            return check.compare(model, pairing, cases, Generated(pairing, Options(), 1), advises=advises)

        yield run
