"""All the checks."""

from ..check import Check
from .bias import Bias
from .bounds import Bounds
from .changed_input import ChangedInput
from .changed_model import ChangedModel
from .context import Context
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

# In the order in which they detect, since an earlier one's fault may explain what a later one sees.
CHECKS: tuple[type[Check], ...] = (
    *(Failures, Loading, ChangedModel, ChangedInput, Stability),
    *(Bounds, Bias, Context, Peer, Paths, Exact, OtherModel, Conversion, Recorded),
    *METHOD_CHECKS,
)
BY_NAME = {check.name: check for check in CHECKS}
