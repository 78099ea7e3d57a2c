"""Downloading one file of a Kaggle dataset, with timeouts, retries and resuming.

kagglehub supplies the credentials. Its own download has no timeout, and deletes a partial file instead of resuming it.
"""

import base64
import hashlib
import logging
import shutil
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import requests
from kagglehub.config import get_kaggle_credentials
from kagglehub.integrity import get_md5_checksum_from_response
from kagglesdk.kaggle_env import KaggleEnv, get_endpoint, get_env
from kagglesdk.kaggle_http_client import KaggleHttpClient
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from amlbase.core.atomic import commit_file
from amlbase.core.errors import AmlbaseError
from amlbase.core.progress import report_progress

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0  # to connect, and between two reads
RETRY = Retry(
    total=3,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,  # Kaggle's download request is a POST without side effects
    raise_on_status=False,
    retry_after_max=60,
)
MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
DOWNLOAD_CHUNK_BYTES = 1 << 16
STATUS_REMEDIES = {
    401: "Kaggle rejected the credentials: check KAGGLE_API_TOKEN or ~/.kaggle/kaggle.json",
    403: "Kaggle denied access: check KAGGLE_API_TOKEN or ~/.kaggle/kaggle.json",
    429: "Kaggle limits the request rate: retry later",
}


class InterruptedTransferError(Exception):
    """The response body stalled or ended early."""


def download_dataset_file(slug: str, version: int, path: Path) -> None:
    """Download the file named `path.name` from the dataset `slug` to `path`. The caller holds the lock for `path`.

    An interrupted download stays in a hidden file beside `path`, which the next call resumes and removes.
    """
    owner, dataset = slug.split("/")
    request = {"ownerSlug": owner, "datasetSlug": dataset, "datasetVersionNumber": version, "fileName": path.name}
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=RETRY))
            partial_path = _download_with_resume(session, request, path)
        _commit_download(partial_path, path)
    except (requests.RequestException, InterruptedTransferError, zipfile.BadZipFile) as error:
        raise AmlbaseError(
            f"Could not download {path.name}: {_describe_error(error)}. Run the command again, or get the file from "
            f"https://www.kaggle.com/datasets/{slug} and save it as {path.resolve()}"
        ) from error


def get_download_url() -> str:
    """Return the API endpoint for dataset downloads in the environment that kagglesdk is configured for."""
    environment = get_env()
    prefix = "" if environment == KaggleEnv.PROD else "/api"
    return f"{get_endpoint(environment)}{prefix}/v1/datasets.DatasetApiService/DownloadDataset"


def _get_auth() -> Any:
    credentials = get_kaggle_credentials()
    if credentials is None:
        return None
    if credentials.api_key:
        return KaggleHttpClient.BearerAuth(credentials.api_key)
    return credentials.username, credentials.key


def _download_with_resume(session: requests.Session, request: dict[str, Any], path: Path) -> Path:
    """Return the path of the complete response body, which may be a zip archive of the file."""
    max_size = 0
    failure_count = 0
    while True:
        # Kaggle redirects to a signed URL that expires, so each attempt requests a new one.
        with session.post(
            get_download_url(), json=request, auth=_get_auth(), stream=True, timeout=TIMEOUT_SECONDS
        ) as response:
            response.raise_for_status()
            is_archive = urlparse(response.url).path.endswith(".zip")
            partial_path = path.with_name(f".{path.name}{'.zip' if is_archive else ''}.partial")
            partial_path.touch()
            try:
                _receive_remaining_bytes(session, response, partial_path, f"Downloading {path.name}")
            except InterruptedTransferError as error:
                size = partial_path.stat().st_size
                failure_count = 0 if size > max_size else failure_count + 1
                max_size = max(max_size, size)
                if failure_count == MAX_ATTEMPTS_WITHOUT_PROGRESS:
                    raise
                log.info(f"Downloading {path.name}: {error}. Resuming")
                continue
            _verify_md5(partial_path, get_md5_checksum_from_response(response))
            return partial_path


def _receive_remaining_bytes(
    session: requests.Session, response: requests.Response, partial_path: Path, description: str
) -> None:
    """Complete `partial_path` with a range request, or rewrite it from `response` if that is not possible."""
    total_size = int(response.headers["Content-Length"]) if "Content-Length" in response.headers else None
    offset = partial_path.stat().st_size
    if offset == total_size:
        return
    if total_size and 0 < offset < total_size:
        response.close()
        response = session.get(
            response.url, headers={"Range": f"bytes={offset}-"}, stream=True, timeout=TIMEOUT_SECONDS
        )
        response.raise_for_status()
    if response.status_code != requests.codes.partial_content:
        offset = 0
    with (
        response,
        partial_path.open("ab" if offset else "wb") as file,
        report_progress(description, total_size, "byte", offset) as add_progress,
    ):
        try:
            for chunk in response.iter_content(DOWNLOAD_CHUNK_BYTES):
                add_progress(file.write(chunk))
        except requests.RequestException as error:
            raise InterruptedTransferError(
                f"the transfer stalled or was interrupted after {file.tell():,} bytes"
            ) from error


def _verify_md5(partial_path: Path, expected_digest: str | None) -> None:
    if expected_digest is None:
        return
    with partial_path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
    if base64.b64encode(digest).decode() != expected_digest:
        partial_path.unlink()
        raise InterruptedTransferError("the received bytes do not have the server's MD5 checksum")


def _commit_download(partial_path: Path, path: Path) -> None:
    """Move the complete response body to `path`, extracting it first if it is a zip archive."""
    if not partial_path.name.endswith(".zip.partial"):
        commit_file(partial_path, path)
        return
    extracted_path = path.with_name(f".{path.name}.extracting")
    try:
        with (
            zipfile.ZipFile(partial_path) as archive,
            archive.open(path.name) as source,
            extracted_path.open("wb") as target,
        ):
            shutil.copyfileobj(source, target)
    except zipfile.BadZipFile:
        partial_path.unlink()  # otherwise every later attempt would treat it as complete
        extracted_path.unlink(missing_ok=True)
        raise
    commit_file(extracted_path, path)
    partial_path.unlink()


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        remedy = STATUS_REMEDIES.get(status, "Kaggle is unavailable: retry later" if status >= 500 else "")
        return f"HTTP {status} {error.response.reason}. {remedy}".rstrip(". ")
    if isinstance(error, requests.RequestException):  # its message may contain a signed URL
        return f"the connection failed or gave no response within {TIMEOUT_SECONDS:g} s ({type(error).__name__})"
    return str(error)
