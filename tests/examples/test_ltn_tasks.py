import pytest
import torch

from benchmarks import ltn_tasks as twins
from examples.ltn_tasks import tasks, theories
from examples.ltn_tasks.__main__ import NAMES, main
from examples.ltn_tasks.table import read_table

FLOORS = dict(zip(NAMES, [0.93, 0.9, 0.85, 0.85, 0.3, 0.8, 0.75], strict=True))
TABLE = "width,height,kind\n" + "".join(f"{k}.5,{k % 2},{k % 2}\n" for k in range(40))


@pytest.mark.parametrize("name", NAMES)
def test_each_task_is_learned(name, capsys):
    main(["--task", name, "--steps", "150"])
    assert float(capsys.readouterr().out.split(": ")[-1]) > FLOORS[name]


@pytest.mark.parametrize("name", NAMES)
def test_each_twin_states_the_same_rules_in_more_lines(name):
    task, theory, twin = getattr(tasks, name)(), getattr(theories, name), twins.TWINS[name]
    batch = task.batch()
    tasks.train(task, twin(task.model), steps=10)
    ours = theory(task.model).with_semantics("product")(**batch).loss
    # LTNtorch's stable operators shift every truth a little.
    assert ours.item() == pytest.approx(twin(task.model)(**batch).item(), abs=1e-3)
    assert twins.lines(theory) < twins.lines(twin)


def test_the_benchmark_prints_a_row_for_each_task(capsys):
    twins.main(["--seeds", "2", "--steps", "1", "--task", "binary", "smokers"])
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["binary", "smokers"]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffMy plants\r\n\r\n" + TABLE.replace("\n", "\r\n") + ",,\r\n",
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("\n", ",\n"),
        TABLE.replace(",", "\t").split("\n", 1)[1],
    ],
)
def test_a_table_reads_alike_however_it_is_saved(tmp_path, text):
    (path := tmp_path / "plants.csv").write_bytes(text.encode())
    features, targets = read_table(path, "binary")
    assert torch.equal(features[:, 0], torch.arange(40) + 0.5)
    assert targets.tolist() == [0, 1] * 20


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("#DIV/0!,1,0", "line 42: expected finite"),
        ("1,0", "expected 3 columns"),
        ("1,1,2", "0 to 1"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, row, cause):
    (path := tmp_path / "plants.csv").write_text(TABLE + row)
    with pytest.raises(ValueError, match=cause):
        read_table(path, "binary")


def test_a_task_takes_a_table_by_its_path(tmp_path, capsys):
    (path := tmp_path / "plants.csv").write_text(TABLE)
    main(["--task", "binary", "--data", str(path)])
    assert capsys.readouterr().out == "binary accuracy: 1.0000\n"
