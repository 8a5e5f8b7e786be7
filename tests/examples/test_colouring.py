import pytest

from examples.colouring import main

# A wheel with five spokes needs four colours.
WHEEL = [(1, rim) for rim in range(2, 7)] + [(2, 3), (3, 4), (4, 5), (5, 6), (6, 2)]


@pytest.fixture
def wheel(tmp_path):
    path = tmp_path / "wheel.col"
    path.write_text("p edge 6 10\n" + "".join(f"e {a} {b}\n" for a, b in WHEEL))
    return str(path)


def test_neighbours_get_different_colours(wheel, capsys):
    main([wheel, "4"])
    answer, headline = capsys.readouterr().out.splitlines()
    colours = answer.split()
    assert all(colours[a - 1] != colours[b - 1] for a, b in WHEEL)
    assert set(colours) == set("1234")
    assert headline == "graphs coloured: 1"


def test_too_few_colours_are_proved_too_few(wheel, capsys):
    main([wheel, "3"])
    assert capsys.readouterr().out == "no solution\ngraphs coloured: 0\n"
