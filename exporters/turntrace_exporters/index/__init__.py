"""Looks turns up in a log, a file or a folder, through a SQLite index that only readers build.

The log is the only truth. By default each method first catches up with it, open turns included, and a deleted,
stale or damaged index is rebuilt. One `Index` serves any number of threads, and several processes may share its
file. The methods block, for seconds on a large log that is new to the index. A log that does not exist is empty.

`store` owns the database, which `catching_up` and `tables` fill. `lookup` asks it, with the SQL of `filters`,
`sums` and `conversations`, and `runs` reads the turns that it points to.
"""

from turntrace_exporters.index.filters import EVERYTHING, Filter
from turntrace_exporters.index.lookup import Index, Mark
from turntrace_exporters.index.runs import Run
from turntrace_exporters.index.sums import By, Totals

__all__ = ["EVERYTHING", "By", "Filter", "Index", "Mark", "Run", "Totals"]
