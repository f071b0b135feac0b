"""The boundary: check what users pass and turn it into rows. Inside, everything is trusted."""

from anyols._inputs.alignment import check_indexes
from anyols._inputs.arrays import (
    as_array,
    beside,
    check_same_place,
    check_whole,
    columns_beside,
    float_bits,
    has_float64,
    result_type,
    storage_eps,
)
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.host import LazyMatrix, column_labels, from_columns, read_numbers, series_name, whole
from anyols._inputs.labels import (
    Codes,
    Encoded,
    Levels,
    encode,
    host_labels,
    label_sets,
    look_up,
    on_device,
    regroup,
    without_unlabelled,
)
from anyols._inputs.lazy import row_chunks
from anyols._inputs.model import Data, Layout, Model
from anyols._inputs.options import (
    Options,
    check_choice,
    check_count,
    check_flag,
    check_level,
    coefficient_names,
)
from anyols._inputs.problem import (
    MOST_COLUMNS,
    align_outcomes,
    align_weights,
    check_columns,
    read_design,
    read_problem,
)
from anyols._inputs.sending import narrowed, needs_sending, send
from anyols._inputs.times import Clocks, Times, date_digits, fractions, read_clocks
from anyols._inputs.weights import MOST_OBSERVATIONS, Frequency, refuse_count, unwrap
