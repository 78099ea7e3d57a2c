"""A stream's account keys and its saved state."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xxhash

from amlbase.core.errors import AmlbaseError
from amlbase.features import GraphFeaturePreprocessor, gfp_signals
from amlbase.features.gfp.queue_state import QUEUE_STATE_FIELDS
from amlbase.features.gfp.stream import streaming_graph
from amlbase.features.gfp.stream.saving import STORED_STATE_FIELDS
from amlbase.features.gfp_settings import DEGREE, TIME_COLUMN, VIEWS
from support.graphs import get_feature
from support.streams import generate_case, split_randomly

DEGREE_PARAMS = {"time_window": 100, "fan": False, "vertex_stats_feats": [DEGREE]}
FORMAT_1_ARRAYS = ("accounts", "gone", "settled", "time", "flags", "edges", "values", "at")


def get_out_degree(preprocessor, payer, time):
    """Insert an edge from `payer`, and return its first feature, which is the out-degree under DEGREE_PARAMS."""
    return preprocessor.transform([[time, payer, 5, time]])[0, TIME_COLUMN + 1]


def convert_to_format_1(path, text_accounts=()):
    """Rewrite the state as 0.2.0 wrote it, if it had been given these integer accounts as text."""
    with np.load(path) as saved:
        header = json.loads(saved["header"].tobytes()) | {"format": 1}
        arrays = {name: saved[name] for name in FORMAT_1_ARRAYS}
    header.pop("array_names", None)
    for account in text_accounts:
        arrays["accounts"][arrays["accounts"] == account] = xxhash.xxh3_64_intdigest(str(account).encode()) - 2**63
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("view", VIEWS)
def test_number_equals_its_text_as_an_account(view):
    preprocessor = GraphFeaturePreprocessor(view=view, **DEGREE_PARAMS)
    payers = [100, "100", 100.0, "100.0", np.int32(100), "0100", "100.5", "-100", -100]
    actual = [get_out_degree(preprocessor, payer, time) for time, payer in enumerate(payers)]
    assert actual == [1, 2, 3, 4, 5, 1, 1, 1, 2]


def test_long_account_numbers_stay_exact():
    preprocessor = GraphFeaturePreprocessor(**DEGREE_PARAMS)
    preprocessor.fit(pd.DataFrame({"id": [0], "payer": [2**62 + 1], "payee": [5], "time": [0]}))
    assert get_out_degree(preprocessor, str(2**62), 1) == 1
    assert get_out_degree(preprocessor, str(2**62 + 1), 2) == 2
    assert get_out_degree(preprocessor, 2**62 + 1, 3) == 3


def test_batch_path_merges_a_number_with_its_text():
    actual = gfp_signals([100, 7], ["7", "100"], [0, 1], [1, 1], device="cpu")
    assert get_feature(actual[1], "cycle_2") == 1


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("seed", range(8))
def test_restored_stream_continues_identically(view, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming_graph, "MIN_BUFFER_CAPACITY", 16)
    rng, params, table = generate_case(seed, max_delay=30 * (seed % 3))
    batches = split_randomly(rng, table, 30)
    batches.insert(3, batches[2])
    uninterrupted = GraphFeaturePreprocessor(view=view, **params).fit(batches[0])
    restored = GraphFeaturePreprocessor(view=view, **params).fit(batches[0])
    for index, batch in enumerate(batches):
        if index % 2:
            restored.save(tmp_path / "state")
            restored = GraphFeaturePreprocessor.load(tmp_path / "state")
        else:
            restored = pickle.loads(pickle.dumps(restored))
        assert restored.transform(batch).tobytes() == uninterrupted.transform(batch).tobytes()


def test_another_process_continues_from_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming_graph, "MIN_BUFFER_CAPACITY", 16)
    _, params, table = generate_case(0, max_delay=30)
    preprocessor = GraphFeaturePreprocessor(**params).partial_fit(table[:300])
    preprocessor.save(tmp_path / "state")
    np.save(tmp_path / "input.npy", table[300:])
    code = (
        "import numpy as np; from amlbase.features import GraphFeaturePreprocessor; "
        "np.save('output.npy', GraphFeaturePreprocessor.load('state').transform(np.load('input.npy')))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "output.npy").tobytes() == preprocessor.transform(table[300:]).tobytes()


def test_every_queue_state_field_is_stored():
    assert sorted(STORED_STATE_FIELDS) == sorted(QUEUE_STATE_FIELDS)


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])


def replace_array(path, name, convert):
    with np.load(path) as saved:
        arrays = dict(saved)
    np.savez(path, **arrays | {name: convert(arrays[name])})


def increase_format_version(header):
    return np.frombuffer(header.tobytes().replace(b'"format": 2', b'"format": 9'), np.uint8)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (truncate_file, "corrupt"),
        (lambda path: path.write_bytes(pickle.dumps({})), "not a saved"),
        (lambda path: replace_array(path, "edges", lambda edges: edges + 10**6), "corrupt"),
        (lambda path: replace_array(path, "at", lambda state: state[:-1]), "corrupt"),
        (lambda path: replace_array(path, "header", increase_format_version), "format 9"),
        (lambda path: path.unlink(), "cannot be read"),
    ],
    ids=["truncated", "pickle", "unknown_vertices", "short_queue_state", "newer_format", "missing"],
)
def test_load_raises_for_an_invalid_file(corrupt_file, message, tmp_path):
    path = tmp_path / "state.npz"
    GraphFeaturePreprocessor().fit(generate_case(0).table).save(path)
    corrupt_file(path)
    with pytest.raises(AmlbaseError, match=message):
        GraphFeaturePreprocessor.load(path)


def test_hashed_format_1_accounts_keep_their_history(tmp_path):
    path = tmp_path / "state.npz"
    GraphFeaturePreprocessor(**DEGREE_PARAMS).fit([[0, 100, 5, 0], [1, 200, 5, 1]]).save(path)
    convert_to_format_1(path, text_accounts=[100])
    actual = []
    for time, payer in enumerate(["100", 100, "200", 200, "300", 300], start=2):
        preprocessor = GraphFeaturePreprocessor.load(path)
        actual.append(get_out_degree(preprocessor, payer, time))
        preprocessor.save(path)
    assert actual == [2, 3, 2, 3, 1, 2]


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: path.write_text("notes"),
        lambda path: np.savez(path, weights=np.ones(3)),
        lambda path: np.savez(path, header=np.frombuffer(b'{"kind": "other"}', np.uint8)),
        lambda path: np.savez(path, header=np.frombuffer(b"[]", np.uint8)),
    ],
)
def test_save_does_not_overwrite_user_files(write_file, tmp_path):
    path = tmp_path / "user.npz"
    write_file(path)
    expected = path.read_bytes()
    with pytest.raises(AmlbaseError, match=r"already exists.*another path"):
        GraphFeaturePreprocessor().save(path)
    assert path.read_bytes() == expected


def test_save_replaces_an_empty_file(tmp_path):
    (tmp_path / "empty").touch()
    GraphFeaturePreprocessor(fan_tw=9).save(tmp_path / "empty")
    assert GraphFeaturePreprocessor.load(tmp_path / "empty").get_params()["fan_tw"] == 9


def test_save_does_not_replace_a_special_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(AmlbaseError, match="already exists"):
        GraphFeaturePreprocessor().save(tmp_path / "pipe")


@pytest.mark.parametrize("format_version", [1, 2])
def test_flipped_bit_raises_or_loads_the_identical_state(format_version, tmp_path):
    path = tmp_path / "state.npz"
    GraphFeaturePreprocessor(view="past", **DEGREE_PARAMS).fit([[0, 1, 2, 0], [1, 2, 3, 1]]).save(path)
    if format_version == 1:
        convert_to_format_1(path)
    content = path.read_bytes()
    expected_header, expected_arrays = GraphFeaturePreprocessor.load(path).__getstate__()
    # Every bit of the first directory entry and of the end record, which no checksum covers, and a sample of the rest.
    directory_start = 8 * content.index(b"PK\x01\x02")
    bit_count = 8 * len(content)
    bit_indices = np.r_[directory_start : directory_start + 8 * 46, bit_count - 8 * 22 : bit_count, 0:bit_count:499]
    error_count = 0
    for bit_index in bit_indices.tolist():
        corrupt_content = bytearray(content)
        corrupt_content[bit_index // 8] ^= 1 << bit_index % 8
        path.write_bytes(corrupt_content)
        try:
            header, arrays = GraphFeaturePreprocessor.load(path).__getstate__()
        except AmlbaseError:
            error_count += 1
            continue
        assert header == expected_header
        np.testing.assert_equal(arrays, expected_arrays)
    assert error_count > len(bit_indices) / 3
