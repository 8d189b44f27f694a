"""Parts of the report that appear only where the runs have the columns or files for them.

Each module has `panels(study, palette)`, which gives its tables and charts by file name.
"""

from typing import TypeAlias

from hrleval.analysis.canvas import Chart
from hrleval.analysis.tables import Table

Panels: TypeAlias = dict[str, Table | Chart | None]
