"""A five-column table of forty days, and the same rows in the formats of other systems and public datasets."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

TABLE_START_TIME = pd.Timestamp("2022-09-01")
LABEL_NAMES = ["Is Laundering", "Is_laundering", "isFraud", "isSAR", "label", "IS_FRAUD", "is_sar"]


class TableVariant(NamedTuple):
    """Another representation of the rows of `generate_table`."""

    convert: Callable[[pd.DataFrame], pd.DataFrame]
    settings: Mapping = MappingProxyType({})  # the keyword arguments that `read_ledger` needs for it
    resolution: str = "s"  # of its times, as a pandas frequency
    time_origin: pd.Timestamp = pd.Timestamp(0)  # the time that it represents as 0


def generate_table(rows=1_500, seed=0):
    """Return a DataFrame in time order. Large amounts are mostly illicit, so that a model has something to learn."""
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(6, 1.5, rows).round(2)
    return pd.DataFrame(
        {
            "Timestamp": TABLE_START_TIME + pd.to_timedelta(np.sort(rng.integers(0, 40 * 86_400, rows)), unit="s"),
            "From Account": rng.integers(0, rows // 4, rows),
            "To Account": rng.integers(0, rows // 4, rows),
            "Amount": amount,
            "Is Laundering": ((amount > 3_000) & (rng.random(rows) < 0.8)).astype(int),
        }
    )


def save_table(table, path):
    """Write the DataFrame `table` as an Excel workbook if `path` ends in .xlsx, and otherwise as CSV. Return `path`."""
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False)
    return path


class ArrowStreamFrame:
    """A table with only the Arrow PyCapsule stream interface, whose strings are string views as in polars."""

    def __init__(self, frame):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        self._table = pa.table({name: _to_string_views(table[name].combine_chunks()) for name in table.column_names})

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


def _to_string_views(array):
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.uint32()), _to_string_views(array.dictionary))
    return array.cast(pa.string_view()) if array.type in (pa.string(), pa.large_string()) else array


def _map_column(name, convert_values):
    """Return a converter that replaces the column `name` by `convert_values` of it."""
    return lambda table: table.assign(**{name: convert_values(table[name])})


def _format_times(time_format):
    return _map_column("Timestamp", lambda times: times.dt.strftime(time_format))


def _count_steps(times, unit):
    return (times - TABLE_START_TIME) // pd.Timedelta(1, unit)


def _create_step_variant(unit, header=None, settings=None, **added_columns):
    """Return a variant whose times count `unit`. `header` has comma-separated names for the five columns."""

    def convert_table(table):
        table = table.assign(Timestamp=_count_steps(table["Timestamp"], unit))
        return table.set_axis(header.split(",") if header else table.columns, axis=1).assign(**added_columns)

    return TableVariant(convert_table, settings or {}, resolution=unit, time_origin=TABLE_START_TIME)


def _split_timestamps(table, get_clock=lambda times: times.dt.strftime("%H:%M:%S")):
    times = table["Timestamp"]
    return table.drop(columns="Timestamp").assign(Time=get_clock(times), Date=times.dt.date)


def _to_clock_in_1900(table):
    times = table["Timestamp"]
    return table.assign(Timestamp=times.dt.strftime("1900-01-01 %H:%M:%S"), Date=times.dt.strftime("%d/%m/%Y"))


def _to_saml_d(table):
    names = {"From Account": "Sender_account", "To Account": "Receiver_account", "Is Laundering": "Is_laundering"}
    table = _split_timestamps(table).rename(columns=names)
    return table.assign(
        Payment_currency="UK pounds",
        Received_currency="Euro",
        Payment_type="Cheque",
        Sender_bank_location="UK",
        Laundering_type="x",
    )


def _to_multi_gnn(table):
    added_columns = {
        "EdgeID": table.index,
        "Sent Currency": 0,
        "Amount Received": table["Amount"],
        "Received Currency": 0,
        "Payment Format": 1,
    }
    table = table.rename(columns={"From Account": "from_id", "To Account": "to_id", "Amount": "Amount Sent"})
    return table.assign(Timestamp=_count_steps(table["Timestamp"], "s"), **added_columns)


def _to_converted_amlsim(table):
    table = _format_times("%Y-%m-%dT00:00:00Z")(table)
    return table.set_axis(["tran_timestamp", "orig_acct", "bene_acct", "base_amt", "is_sar"], axis=1).assign(
        alert_id=-1
    )


TABLE_VARIANTS = {
    "hour digits": TableVariant(_format_times("%Y%m%d%H"), resolution="h"),
    "day digits": TableVariant(_format_times("%Y%m%d"), resolution="D"),
    "minute digits": TableVariant(_format_times("%Y%m%d%H%M"), resolution="min"),
    "second digits": TableVariant(_format_times("%Y%m%d%H%M%S")),
    "day-first digits": TableVariant(
        _map_column("Timestamp", lambda times: times.dt.strftime("%d%m%Y").astype(int)),
        settings={"time_format": "%d%m%Y"},
        resolution="D",
    ),
    "day first": TableVariant(_format_times("%d/%m/%Y %H:%M"), resolution="min"),
    "epoch fractions": TableVariant(
        _map_column("Timestamp", lambda times: _count_steps(times, "s") + TABLE_START_TIME.timestamp() + 0.75)
    ),
    "milliseconds": TableVariant(_map_column("Timestamp", lambda times: times.dt.as_unit("ms").astype("int64"))),
    "nanoseconds": TableVariant(_map_column("Timestamp", lambda times: times.dt.as_unit("ns").astype("int64"))),
    "steps": _create_step_variant("D", settings={"time_format": "days"}),
    "minutes": _create_step_variant("min", settings={"time_format": "minutes"}),
    "durations": TableVariant(
        _map_column("Timestamp", lambda times: times - TABLE_START_TIME), time_origin=TABLE_START_TIME
    ),
    "date and time": TableVariant(_split_timestamps),
    "named date": TableVariant(
        lambda table: _split_timestamps(table).rename(columns={"Date": "booked on", "Time": "at"}),
        settings={"columns": {"date": "booked on", "time": "at"}},
    ),
    "date and hour": TableVariant(
        lambda table: _split_timestamps(table, lambda times: times.dt.hour),
        settings={"time_format": "hours"},
        resolution="h",
    ),
    "date and clock digits": TableVariant(
        lambda table: _split_timestamps(table, lambda times: times.dt.strftime("%H%M%S").astype(int)),
        settings={"time_format": "%Y-%m-%d %H%M%S"},
    ),
    "day-first date, clock in 1900": TableVariant(_to_clock_in_1900),
    "date and duration": TableVariant(
        lambda table: _split_timestamps(table, lambda times: pd.to_timedelta(times.dt.strftime("%H:%M:%S")))
    ),
    "UTC suffix": TableVariant(_format_times("%Y-%m-%d %H:%M:%S UTC")),
    "compact ISO": TableVariant(_format_times("%Y%m%dT%H%M%S")),
    "unrelated date column": TableVariant(lambda table: table.assign(Date="2001-01-01")),
    "yes and no": TableVariant(lambda table: table.replace({"Is Laundering": {0: "N", 1: "Y"}})),
    "dollar signs": TableVariant(_map_column("Amount", lambda amounts: amounts.map("${:,.2f}".format))),
    "euros": TableVariant(_map_column("Amount", lambda amounts: amounts.map("{:.2f} €".format).str.replace(".", ","))),
    "ids as floats": TableVariant(lambda table: table.astype({"To Account": float})),
    "Multi-GNN": TableVariant(_to_multi_gnn, time_origin=TABLE_START_TIME),
    "SAML-D": TableVariant(_to_saml_d),
    "PaySim": _create_step_variant("h", "step,nameOrig,nameDest,amount,isFraud", type="PAYMENT", isFlaggedFraud=0),
    "AMLSim log": _create_step_variant("D", "step,nameOrig,nameDest,amount,isSAR"),
    "AMLSim sample": _create_step_variant("D", "time,sourceNodeId,targetNodeId,value,label"),
    "AMLSim on Kaggle": _create_step_variant("D", "TIMESTAMP,SENDER_ACCOUNT_ID,RECEIVER_ACCOUNT_ID,TX_AMOUNT,IS_FRAUD"),
    "AMLSim converted": TableVariant(_to_converted_amlsim, resolution="D"),
}
