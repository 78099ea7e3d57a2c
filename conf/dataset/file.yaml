# Any transactions file. docs/files.md lists the accepted formats, and docs/reference.md is built from these comments.
# null leaves a key at its default, which for `predict` is the value that the model was trained with.

source: file                # Selects a file, as opposed to the demo dataset or an AMLworld download.
path: null                  # The transactions file: CSV (optionally gzip or zip), Parquet or Excel. It is required.
patterns: null              # AMLworld's patterns file, which gives the typologies of illicit rows.
name: null                  # The dataset's name in the export's paths. By default it is derived from the file name.
# Whether the first line holds the column names. If not, columns are named by their index from 0, as in
# `dataset.columns.time=0`, spaces may separate them, and a later file needs the same columns except a trailing label.
header: null
# A strptime pattern, or the unit of a step count: `days`, `hours`, `minutes`, `seconds` or `milliseconds`. With a date
# column, the pattern covers the date and the time, as in `'%d/%m/%Y %H:%M'`. By default it is inferred.
time_format: null
# The factor for every amount. The product may be at most 1e18. By default 1, or 1e-18 for wei: integers that exceed
# that limit and whose non-zero median is at least 1e9.
amount_scale: null
# How to read a negative amount. `reverse` means that the payee pays the payer, as in a refund, and `absolute` drops
# the sign.
negative_amounts: null
# How to read an empty account or a placeholder such as `NULL`, `N/A`, `unknown`, `?` or `-`. `unique` creates a
# separate account for each such cell. `0` is an ordinary id.
missing_accounts: null
# The label of negative rows. Every other label is then positive, as when the labels are typology names. An empty label
# is an error unless this key or `dataset.unlabelled` names it.
negative_label: null
# The label value of unlabeled rows, which stay in the graph but are excluded from training and metrics. `''` means an
# empty cell.
unlabelled: null
# Whether a payer and a payee with the same id are separate accounts, such as a customer and a terminal.
bipartite: false
columns:                    # The column name of each field whose column is not recognized automatically.
  time: null                # The timestamp or step count, or the time of day if there is a date column.
  # The date: one column, or a list such as `[Year,Month,Day]`, optionally followed by hour, minute and second. Months
  # may be names. The order matters unless the column names identify the components.
  date: null
  from_bank: null           # The payer's bank. The same number at two banks is two accounts.
  from_account: null        # The payer's account id.
  to_bank: null             # The payee's bank. It is required if there is a `from_bank`.
  to_account: null          # The payee's account id.
  # The amount both paid and received. `null` accepts an edge list: if no amount column is recognized, each amount is 1.
  amount: auto
  amount_paid: null         # The amount in the payment currency.
  amount_received: null     # The amount in the receiving currency.
  currency: null            # The currency both paid and received.
  payment_currency: null    # The currency that the payer pays in.
  receiving_currency: null  # The currency that the payee receives.
  payment_format: null      # The payment method, such as ACH or Wire.
  label: null               # Whether the row is illicit: 0 or 1, true or false, yes or no, or a class name.
  # Your transaction id. It is read as text, is copied to the outputs and is never a feature. A later file may lack it.
  id: null
extra: null                 # Additional columns to use as features, as in `[channel,balance]`.
categorical: null           # The extra and account columns whose numbers are category codes.
accounts: null              # The path of an account table, which has one row per account.
account_extra: null         # The account table's columns to use as features. By default only those of AMLworld's.
account_columns:            # The account table's column name for each field that is not recognized automatically.
  account: null             # The account id, which is joined to `from_account` and `to_account`.
  bank: null                # The bank, which is part of the join key if the transactions have banks too.
  owner: null               # The id of the account's owner.
