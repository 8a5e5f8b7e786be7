import gzip
import struct

import pytest
import torch

from examples.digits import DigitNet, Digits, distort, load_digits, read_idx
from examples.puzzles.handwriting import (
    choose_glyphs,
    cut_cells,
    fill_cells,
    has_ink,
    join_cells,
    read_cells,
)


@pytest.fixture(scope="module")
def bundled():
    return load_digits()


def idx(tensor):
    header = struct.pack(f">3sB{tensor.dim()}I", b"\0\0\x08", tensor.dim(), *tensor.shape)
    return header + tensor.numpy().tobytes()


def test_bundled_training_and_test_digits_share_no_picture(bundled):
    train, test = ({image.numpy().tobytes() for image in part.images} for part in bundled)
    assert (len(train), len(test), len(train & test)) == (4000, 1000, 0)


def test_mnist_is_read_gzipped_or_plain(tmp_path):
    images, labels = torch.randint(256, (3, 28, 28)).byte(), torch.tensor([7, 0, 4]).byte()
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(images[:2]))
    with pytest.raises(ValueError, match="t10k-labels"):
        load_digits(tmp_path)
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(labels[:2]))
    train, test = load_digits(tmp_path)
    assert train.images[:, 0].equal(images / 255)
    assert test.labels.tolist() == [7, 0]


@pytest.mark.parametrize("name", ["cut", "cut.gz"])
def test_a_truncated_idx_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(idx(torch.zeros(5).byte())[:-1])
    with pytest.raises(ValueError, match=name):
        read_idx(tmp_path / name)


def test_picked_pictures_show_the_digits_asked_for():
    digits = Digits(torch.zeros(6, 1, 28, 28), torch.tensor([3, 1, 3, 2, 1, 3]))
    wanted = torch.tensor([1, 2, 3]).repeat(50, 1)
    picked = digits.pick(wanted, torch.Generator().manual_seed(0))
    assert digits.labels[picked].equal(wanted)
    assert len(picked.unique()) == 6
    with pytest.raises(ValueError, match=r"\[4\]"):
        digits.pick(torch.tensor([4]))


def test_distortion_grows_from_nothing_with_strength(bundled):
    images = bundled[1].images[::20]
    changes = [
        (distort(images, strength, torch.Generator().manual_seed(0)) - images).abs().mean()
        for strength in (0, 0.3, 1)
    ]
    assert changes[0] < 1e-5 < changes[1] < changes[2]


def test_every_bundled_digit_counts_as_ink(bundled):
    assert all(has_ink(part.images).all() for part in bundled)


def test_cells_survive_a_round_trip_through_a_picture_and_blanks_read_as_zero(bundled):
    clues = torch.tensor([[[0, -1], [-1, 1]]])
    cells = fill_cells(choose_glyphs(clues, bundled[1]), bundled[1].images)
    picture = join_cells(cells)
    assert picture[0, 28:, 28:].equal(cells[0, 1, 1, 0])
    assert cut_cells(picture, 2).equal(cells)
    outputs = read_cells(DigitNet(width=4).eval(), cells)
    assert outputs.ne(0).any(-1).equal(clues >= 0)
