from . import models as models
from .api.added_variable_search import added_variable_search as added_variable_search
from .api.cluster_search import cluster_search as cluster_search
from .api.fan_search import fan_search as fan_search
from .api.firm_tree import FirmTree as FirmTree
from .api.firm_tree import firm_tree as firm_tree
from .api.forward_search import forward_search as forward_search
from .api.load import load as load
from .api.model_tree import ModelTree as ModelTree
from .api.model_tree import model_tree as model_tree
from .api.search import Search as Search
from .api.tree import Tree as Tree
from .data.reading import read as read
from .data.types import Nominal as Nominal
from .data.types import Numeric as Numeric
from .data.types import Ordinal as Ordinal
from .errors import DataError as DataError
from .errors import FissureError as FissureError
from .errors import FitError as FitError
from .errors import FormulaError as FormulaError
from .errors import LimitError as LimitError
from .errors import ModelFileError as ModelFileError
from .errors import OptionError as OptionError

__version__: str
