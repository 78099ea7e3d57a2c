"""`get_neighbor_loader`: its batches against brute force, its labels, its sampling and its devices."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger
from amlbase.models import Job
from support.model_inputs import build_inputs, prepare_training_data
from support.payments import generate_payments

ALL_NEIGHBORS = 1_000


@cache
def get_payment_data(view="past"):
    """Return 400 rows among 60 accounts, with self-loops, parallel edges and equal timestamps."""
    payments = generate_payments(day_count=10)
    payments["time"] = payments.time.dt.floor("3h")
    return prepare_training_data(read_ledger(payments), view=view, features="raw")


def unroll_batch(batch, node, hop_count):
    """Return the paths that end at `node`, as tuples of (row, is_reverse), with their multiplicities."""
    paths = Counter()
    for edge in (batch.edge_index[1] == node).nonzero()[:, 0].tolist() if hop_count else []:
        step = (int(batch.e_id[edge]), bool(batch.edge_attr[edge, -1]))
        paths[(step,)] += 1
        for path, count in unroll_batch(batch, batch.edge_index[0, edge], hop_count - 1).items():
            paths[(step, *path)] += count
    return paths


def unroll_ledger(rows, account, time, hop_count, row_stop):
    """Return what `unroll_batch` must. Unless `time` is None, each step is strictly earlier than the one before."""
    paths = Counter()
    for row in range(row_stop if hop_count else 0):
        for is_reverse, target, source in ((False, rows.dst, rows.src), (True, rows.src, rows.dst)):
            if target[row] == account and (time is None or rows.time[row] < time):
                step = (row, is_reverse)
                paths[(step,)] += 1
                source_time = None if time is None else rows.time[row]
                for path, count in unroll_ledger(rows, source[row], source_time, hop_count - 1, row_stop).items():
                    paths[(step, *path)] += count
    return paths


@pytest.mark.parametrize("view", ["past", "published"])
@pytest.mark.parametrize("hop_count", [1, 2])
def test_neighborhoods_match_brute_force(view, hop_count):
    data = get_payment_data(view)
    transactions = data.transactions
    rows = [300, 10, 250, 251]  # the last of them lie in the validation set
    (batch,) = data.get_neighbor_loader(rows, hop_count=hop_count, neighbor_count=ALL_NEIGHBORS)
    assert batch.validate()
    assert batch.input_id.tolist() == rows
    for row, nodes in zip(rows, batch.edge_label_index.T, strict=True):
        time = transactions.time[row] if view == "past" else None
        for node, account in zip(nodes, (transactions.src[row], transactions.dst[row]), strict=True):
            expected = unroll_ledger(transactions, account, time, hop_count, len(data.labels))
            assert unroll_batch(batch, node, hop_count) == expected


def test_past_view_keeps_the_latest_edges():
    data = get_payment_data()
    rows = data.transactions
    (batch,) = data.get_neighbor_loader([399], hop_count=1, neighbor_count=2, reverse=False)
    payee_edges = batch.e_id[batch.edge_index[1] == batch.edge_label_index[1, 0]]
    earlier_times = rows.time[(rows.dst == rows.dst[399]) & (rows.time < rows.time[399])]
    assert len(earlier_times) > 2
    assert sorted(rows.time[payee_edges]) == sorted(earlier_times)[-2:]
    assert not batch.edge_attr[:, -1].any()


@pytest.mark.parametrize("view", ["past", "published"])
def test_neighborhood_ignores_the_rest_of_the_batch(view):
    data = get_payment_data(view)
    (alone,) = data.get_neighbor_loader([350], neighbor_count=3)
    (together,) = data.get_neighbor_loader(slice(350, None), neighbor_count=3)
    for endpoint in range(2):
        expected = unroll_batch(alone, alone.edge_label_index[endpoint, 0], hop_count=2)
        assert unroll_batch(together, together.edge_label_index[endpoint, 0], hop_count=2) == expected


def test_attributes_are_signed_logarithms_of_the_features():
    data = get_payment_data()
    loader = data.get_neighbor_loader(data.validation)
    (batch,) = loader
    column = loader.edge_columns.index("amount_paid")
    expected = np.log1p(data.transactions.amount_paid)
    np.testing.assert_allclose(batch.edge_label_attr[:, column], expected[data.validation], atol=2e-3)
    np.testing.assert_allclose(batch.edge_attr[:, column], expected[batch.e_id], atol=2e-3)
    assert batch.edge_attr.shape[1] == batch.edge_label_attr.shape[1] == len(loader.edge_columns)


def test_only_training_and_validation_rows_have_labels():
    data = get_payment_data()
    (labeled,) = data.get_neighbor_loader(slice(0, len(data.labels)))
    (mixed,) = data.get_neighbor_loader(slice(0, len(data.labels) + 1))
    (unlabeled,) = build_inputs(data.transactions, data.encoding, features="raw").get_neighbor_loader(slice(0, 5))
    assert labeled.edge_label.tolist() == data.labels.tolist()
    assert "edge_label" not in mixed
    assert "edge_label" not in unlabeled


def list_rows(loader):
    return [row for batch in loader for row in batch.input_id.tolist()]


def test_each_pass_has_a_new_seeded_order():
    data = get_payment_data()
    loader = data.get_neighbor_loader(data.train, Job(3), batch_size=100, shuffle=True)
    first_pass = list_rows(loader)
    assert len(loader) == 3
    assert sorted(first_pass) == list(range(data.train.stop))
    assert list_rows(loader) != first_pass
    assert list_rows(data.get_neighbor_loader(data.train, Job(3), batch_size=100, shuffle=True)) == first_pass


def test_negative_sampling_keeps_every_illicit_row():
    data = get_payment_data()
    illicit_rows = set(np.flatnonzero(data.labels[data.train]).tolist())
    loader = data.get_neighbor_loader(data.train, negatives_per_positive=2)
    first_pass = list_rows(loader)
    assert illicit_rows < set(first_pass)
    assert len(set(first_pass)) == len(first_pass) == 3 * len(illicit_rows)
    assert list_rows(loader) != first_pass


def test_no_rows_give_no_batch():
    assert list(get_payment_data().get_neighbor_loader(slice(0, 0))) == []


def test_batches_are_equal_on_every_device(device):
    data = get_payment_data()
    (expected,) = data.get_neighbor_loader(data.validation)
    (actual,) = data.get_neighbor_loader(data.validation, Job(0, device, kernel_device=device))
    assert all(tensor.is_cuda == (device == "cuda") for _, tensor in actual)
    torch.testing.assert_close({name: tensor.cpu() for name, tensor in actual}, expected.to_dict(), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("rows", "options", "expected_message"),
    [
        ([0], {"hop_count": 0}, "hop_count=0"),
        ([0], {"neighbor_count": [10, 10]}, "neighbor_count="),
        ([400], {}, "among 400 rows"),
        ([399], {"negatives_per_positive": 5}, "training or validation rows"),
        ([0], {"negatives_per_positive": 0}, "must be positive"),
    ],
)
def test_invalid_argument_is_rejected(rows, options, expected_message):
    with pytest.raises(AmlbaseError, match=expected_message):
        get_payment_data().get_neighbor_loader(rows, **options)
