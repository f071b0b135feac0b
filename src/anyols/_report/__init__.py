"""Results in words: errors, warnings, summaries and tables."""

from anyols._report.messages import raise_on_failure, report, warn_if_undefined, warn_of_singletons
from anyols._report.summary import covariance_details, host_fields, p_value, summarise
from anyols._report.table import Section, Table, number
from anyols._report.tidy import leading_axes, to_frame
