"""Parsing of an uncompressed CSV file on the GPU with cuDF. All later steps are the same as on the CPU."""

import logging
from importlib.util import find_spec

import pyarrow as pa

from amlbase.ledger.io.file_table import FileTable
from amlbase.ledger.io.header import AMLWORLD_HEADER
from amlbase.ledger.io.table import get_index_names

log = logging.getLogger(__name__)

MAX_GPU_FILE_BYTES = 4 << 30  # parsing needs several times the file's size in GPU memory


def parse_on_gpu(table: FileTable, column_types: dict[int, pa.DataType]) -> dict[int, pa.ChunkedArray] | None:
    """Return the columns by index, or None if the file needs Arrow's parser, which also reports invalid rows."""
    if find_spec("cudf") is None:
        log.info("cuDF is not installed, so the file is parsed on the CPU")
        return None
    if not _is_supported_file(table):
        log.info("The file is parsed on the CPU: cuDF is used for .csv files with AMLworld's header, up to 4 GiB")
        return None
    import cupy

    # Importing cuDF gives CuPy an allocator without a pool, which would make every later array a call to the driver.
    allocator = cupy.cuda.get_allocator()
    import cudf

    cupy.cuda.set_allocator(allocator)

    # cuDF pads short rows, truncates long ones and reads an invalid number as null. So every cell is read as a string,
    # and an additional column detects long rows. Arrow then converts the amounts, with the same bits as its own parser.
    names = list(get_index_names(len(table.header) + 1))
    frame = cudf.read_csv(
        table.path, header=None, skiprows=1, names=names, dtype="str", keep_default_na=False, na_values=[""]
    )
    expected_non_null_counts = [len(frame)] * len(table.header) + [0]
    if len(frame) == 0 or frame.count().to_arrow().to_pylist() != expected_non_null_counts:
        return None
    arrays = {}
    for index, dtype in column_types.items():
        if dtype == pa.float64():
            try:
                values = frame[names[index]].to_arrow().cast(dtype)
            except pa.ArrowInvalid:
                return None
        else:
            values = frame[names[index]].astype("category").to_arrow()
        arrays[index] = pa.chunked_array([values])
    return arrays


def _is_supported_file(table: FileTable) -> bool:
    header = tuple(name.removesuffix(".1") for name in table.header)  # pandas saves the second Account as Account.1
    return (
        header == tuple(AMLWORLD_HEADER.values())
        and table.delimiter == ","
        and table.header_line == 1
        and table.path.suffix == ".csv"
        and table.path.stat().st_size <= MAX_GPU_FILE_BYTES
    )
