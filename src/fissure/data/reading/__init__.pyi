from .columns import LateTypeError as LateTypeError
from .files import stored_bytes as stored_bytes
from .notes import ReadWarning as ReadWarning
from .options import ReadOptions as ReadOptions
from .tables import read as read
from .tables import read_batches as read_batches
