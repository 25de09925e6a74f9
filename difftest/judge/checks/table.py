"""All the checks of lanes. Their order means nothing."""

from ..check import Check
from .bounds import Bounds
from .changed_input import ChangedInput
from .changed_model import ChangedModel
from .changed_output import ChangedOutput
from .exact import Exact
from .failure import Failures
from .loading import Loading
from .methods import METHOD_CHECKS
from .paths import Paths
from .peer import Peer
from .races import Races
from .recorded import Recorded
from .stability import Stability

CHECKS: tuple[type[Check], ...] = (
    *(Bounds, ChangedInput, ChangedModel, ChangedOutput, Exact, Failures, Loading, Paths, Peer),
    *(Races, Recorded, Stability),
    *METHOD_CHECKS,
)
