"""What stands between square brackets, and the operators that do the same."""

from lazy._ops.indexing.advanced import *
