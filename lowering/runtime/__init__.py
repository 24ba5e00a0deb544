from lowering.runtime.evaluation import *
from lowering.runtime.evaluation import lock as lock
