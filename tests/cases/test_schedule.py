from difftest.cases.case import Case, Origin
from difftest.cases.schedule import Schedule
from difftest.formats.files import read_model
from difftest.options import Options
from tests.scripts import add_model


def test_a_recorded_sequence_ends_where_it_needs_state_that_a_backend_cannot_share(tmp_path):
    path = add_model(tmp_path / "add.tflite")
    schedule = Schedule(path, read_model(path), "0", Options(cases=0, out=tmp_path), 1)
    plan = [(0, True), (0, False), (1, False), (0, False), (1, True)]
    schedule.stored = [Case((), *step, Origin.RECORDED, number) for number, step in enumerate(plan)]
    assert [[case.number for case in sequence] for sequence in schedule] == [[0, 1, 2, 3], [4]]
    schedule.mixes_signatures = False
    assert [[case.number for case in sequence] for sequence in schedule] == [[0, 1], [4]]
    assert "2 recorded cases were not run" in schedule.gaps[0]
