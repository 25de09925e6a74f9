"""All the checks. Their order means nothing."""

from ..check import Check
from .bounds import Bounds
from .changed_input import ChangedInput
from .changed_model import ChangedModel
from .conversion import Conversion
from .exact import Exact
from .failure import Failures
from .loading import Loading
from .methods import METHOD_CHECKS
from .other_model import OtherModel
from .paths import Paths
from .peer import Peer
from .recorded import Recorded
from .stability import Stability

CHECKS: tuple[type[Check], ...] = (
    *(Bounds, ChangedInput, ChangedModel, Conversion, Exact, Failures, Loading, OtherModel, Paths, Peer),
    *(Recorded, Stability, *METHOD_CHECKS),
)
# Stored reproducers may also name two checks that are now part of `Bounds`.
BY_NAME = {check.name: check for check in CHECKS} | {"bias": Bounds, "context": Bounds}
