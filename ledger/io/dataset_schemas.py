"""The column names of public datasets other than AMLworld, and their detection from a header."""

from collections.abc import Sequence
from dataclasses import dataclass

from amlbase.ledger.io.table import normalize_column_name


@dataclass(frozen=True)
class DatasetSchema:
    """The column names of a public dataset, where they differ from AMLworld's.

    Attributes:
        name: The value of `ReadSchema.layout`.
        account_columns: The payer's and the payee's column, which identify the dataset.
        fields_by_column: The field of each other column.
        time_unit: The unit of its times, if they are step counts.
        marker_columns: If any, one is required, to distinguish it from a later schema with the same account columns.
    """

    name: str
    account_columns: tuple[str, str]
    fields_by_column: dict[str, str]
    time_unit: str | None = None
    marker_columns: tuple[str, ...] = ()

    @property
    def fields_by_normalized_name(self) -> dict[str, str]:
        """The field of each column, accounts included, by the result of `normalize_column_name`."""
        account_fields = dict(zip(self.account_columns, ("from_account", "to_account"), strict=True))
        return {normalize_column_name(name): field for name, field in (account_fields | self.fields_by_column).items()}


_SIMULATOR_LOG_FIELDS = {"step": "time", "type": "payment_format", "action": "payment_format"}
_AMLSIM_FIELDS = {"TX_TYPE": "payment_format", "IS_FRAUD": "label", "IS_SAR": "label"}
DATASET_SCHEMAS = (
    DatasetSchema(
        name="Multi-GNN",
        account_columns=("from_id", "to_id"),
        fields_by_column={
            "Amount Sent": "amount_paid",
            "Sent Currency": "payment_currency",
            "Received Currency": "receiving_currency",
        },
        time_unit="seconds",
        marker_columns=("Amount Sent",),
    ),
    DatasetSchema(
        name="SAML-D",
        account_columns=("Sender_account", "Receiver_account"),
        fields_by_column={"Received_currency": "receiving_currency", "Payment_type": "payment_format"},
    ),
    DatasetSchema(
        name="AMLSim sample",
        account_columns=("sourceNodeId", "targetNodeId"),
        fields_by_column={"value": "amount"},
        time_unit="days",
    ),
    DatasetSchema(
        name="AMLSim",
        account_columns=("SENDER_ACCOUNT_ID", "RECEIVER_ACCOUNT_ID"),
        fields_by_column=_AMLSIM_FIELDS | {"TX_AMOUNT": "amount"},
        time_unit="days",
    ),
    DatasetSchema(
        name="AMLSim",
        account_columns=("orig_acct", "bene_acct"),
        fields_by_column=_AMLSIM_FIELDS | {"base_amt": "amount", "tran_timestamp": "time"},
        time_unit="days",
    ),
    DatasetSchema(
        name="AMLSim log",
        account_columns=("nameOrig", "nameDest"),
        fields_by_column=_SIMULATOR_LOG_FIELDS | {"isSAR": "label"},
        time_unit="days",
        marker_columns=("isSAR", "alertID"),
    ),
    DatasetSchema(
        name="PaySim",
        account_columns=("nameOrig", "nameDest"),
        fields_by_column=_SIMULATOR_LOG_FIELDS | {"isFraud": "label"},
        time_unit="hours",
    ),
)


def find_dataset_schema(header: Sequence[str], training_schema_name: str | None = None) -> DatasetSchema | None:
    """Return the first of DATASET_SCHEMAS that matches `header`, or None.

    The schema named `training_schema_name` needs no marker column, which may be a label that a later file lacks.
    """
    names = {normalize_column_name(name) for name in header}
    for schema in DATASET_SCHEMAS:
        requires_marker = bool(schema.marker_columns) and schema.name != training_schema_name
        if requires_marker and names.isdisjoint(map(normalize_column_name, schema.marker_columns)):
            continue
        if names.issuperset(map(normalize_column_name, schema.account_columns)):
            return schema
    return None
