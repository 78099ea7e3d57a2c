"""Downloads of the AMLworld files, from a loopback server with Kaggle's protocol."""

import hashlib
import random
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from kagglehub.handle import parse_dataset_handle
from kagglehub.http_resolver import _build_dataset_download_request
from kagglesdk.kaggle_http_client import KaggleHttpClient

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.downloads import amlworld, kaggle
from support.kaggle_server import serve_kaggle

CONTENT = random.Random(0).randbytes(5 * kaggle.DOWNLOAD_CHUNK_BYTES)
FILE_NAME = "HI-Medium_Trans.csv"  # no SHA-256 is recorded for it


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("KAGGLE_API_TOKEN", "test-token")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(kaggle, "RETRY", kaggle.RETRY.new(backoff_factor=0))
    with serve_kaggle(CONTENT) as server:
        monkeypatch.setattr(kaggle, "get_download_url", lambda: server.url)
        yield server


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(kaggle, "TIMEOUT_SECONDS", 0.3)


def assert_only_complete_file(directory):
    assert [path.name for path in directory.iterdir() if path.suffix != ".lock"] == [FILE_NAME]
    assert (directory / FILE_NAME).read_bytes() == CONTENT


def test_recorded_digests_equal_published_digests(shared):
    published = (shared / "release/data/amlworld_sha256.txt").read_text()
    published += (shared / "amlworld/facts.md").read_text()
    for name, digest in amlworld.SHA256.items():
        assert f"{digest}  {name}" in published or f"`{name}` `{digest}`" in published


def test_download_url_equals_kaggle_sdk():
    expected = KaggleHttpClient()._get_request_url("datasets.DatasetApiService", "DownloadDataset")
    assert kaggle.get_download_url() == expected


def test_request_equals_kagglehub_request(server, tmp_path):
    amlworld.fetch_file(tmp_path / FILE_NAME)
    handle = parse_dataset_handle(f"{amlworld.KAGGLE_SLUG}/versions/{amlworld.KAGGLE_VERSION}")
    expected = _build_dataset_download_request(handle, FILE_NAME)
    assert server.api_requests == [type(expected).to_dict(expected)]
    assert server.authorizations == ["Bearer test-token"]


def test_file_with_wrong_sha256_raises_without_redownload(server, tmp_path, monkeypatch):
    with pytest.raises(AmlbaseError, match=r"HI-Small_Trans\.csv is not the published file"):
        amlworld.fetch_amlworld("HI-Small", tmp_path)
    monkeypatch.setattr(amlworld, "SHA256", dict.fromkeys(amlworld.SHA256, hashlib.sha256(CONTENT).hexdigest()))
    paths = amlworld.fetch_amlworld("HI-Small", tmp_path)
    assert [path.name for path in paths] == [request["fileName"] for request in server.api_requests]


def test_stalled_response_times_out_without_holding_lock(server, short_timeout, tmp_path):
    server.api_faults = ["stall"] * 10
    expected_message = f"no response within 0.3 s.*kaggle.com.* save it as {tmp_path}/{FILE_NAME}"
    with pytest.raises(AmlbaseError, match=expected_message):
        amlworld.fetch_file(tmp_path / FILE_NAME)
    assert len(server.api_requests) == 1 + kaggle.RETRY.total
    with FileLock(tmp_path / f".{FILE_NAME}.lock", timeout=0):
        assert not (tmp_path / FILE_NAME).exists()


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("fault", ["disconnect", "stall"])
def test_interrupted_body_resumes_at_its_offset(fault, is_zipped, server, short_timeout, tmp_path):
    server.is_zipped = is_zipped
    server.body_faults = [(fault, 2 * kaggle.DOWNLOAD_CHUNK_BYTES)]
    amlworld.fetch_file(tmp_path / FILE_NAME)
    assert max(server.range_starts) == 2 * kaggle.DOWNLOAD_CHUNK_BYTES
    assert_only_complete_file(tmp_path)


def test_server_without_ranges_restarts_from_zero(server, tmp_path):
    server.supports_ranges = False
    server.body_faults = [("disconnect", 2 * kaggle.DOWNLOAD_CHUNK_BYTES)]
    amlworld.fetch_file(tmp_path / FILE_NAME)
    assert_only_complete_file(tmp_path)


def test_repeated_disconnects_without_progress_raise(server, tmp_path):
    server.body_faults = [("disconnect", 0)] * 20
    with pytest.raises(AmlbaseError, match="was interrupted after 0 bytes") as raised:
        amlworld.fetch_file(tmp_path / FILE_NAME)
    assert len(server.api_requests) == kaggle.MAX_ATTEMPTS_WITHOUT_PROGRESS
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "remedy", "request_count"), [(401, "credentials", 1), (429, "request rate", 4), (503, "unavailable", 4)]
)
def test_http_error_names_status_with_remedy(status, remedy, request_count, server, tmp_path):
    server.api_faults = [status] * 10
    with pytest.raises(AmlbaseError, match=f"HTTP {status} .*{remedy}"):
        amlworld.fetch_file(tmp_path / FILE_NAME)
    assert len(server.api_requests) == request_count


def test_transient_http_errors_are_retried(server, tmp_path):
    server.api_faults = [503, 429]
    amlworld.fetch_file(tmp_path / FILE_NAME)
    assert_only_complete_file(tmp_path)


def test_checksum_mismatch_discards_download(server, tmp_path):
    server.checksum_content = b"other bytes"
    with pytest.raises(AmlbaseError, match="MD5"):
        amlworld.fetch_file(tmp_path / FILE_NAME)
    server.checksum_content = None
    amlworld.fetch_file(tmp_path / FILE_NAME)
    assert server.range_starts == [0, 0]
    assert_only_complete_file(tmp_path)


def test_download_resumes_after_sigterm(server, tmp_path):
    server.body_faults = [("stall", 2 * kaggle.DOWNLOAD_CHUNK_BYTES)]
    code = (
        "import pathlib, sys; from amlbase.ledger.downloads import amlworld, kaggle; "
        "kaggle.get_download_url = lambda: sys.argv[1]; amlworld.fetch_file(pathlib.Path(sys.argv[2]))"
    )
    with subprocess.Popen([sys.executable, "-c", code, server.url, tmp_path / FILE_NAME]) as process:
        assert server.has_stalled.wait(timeout=60)
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*.partial")):
            time.sleep(0.01)
        process.terminate()
    assert not (tmp_path / FILE_NAME).exists()
    amlworld.fetch_file(tmp_path / FILE_NAME)
    assert server.range_starts[-1] >= kaggle.DOWNLOAD_CHUNK_BYTES
    assert_only_complete_file(tmp_path)
