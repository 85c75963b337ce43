"""A loss, applied to what really happened."""

import numpy as np
import pandas as pd
import torch

from sroml.decisions.losses import BaseLoss
from sroml.decisions.outcomes import Outcomes


def realised_losses(
    loss: BaseLoss, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame
) -> np.ndarray:
    """Each row's loss, with that row's outcome as the only draw, plus the loss's own trading costs."""
    draws = Outcomes(torch.tensor(outcomes.to_numpy())[:, None])
    with torch.no_grad():
        values = loss.aligned(decisions.columns).value(torch.tensor(decisions.to_numpy()), draws)
    return values.numpy() + (decisions - holdings).abs().to_numpy() @ loss.cost_rates(decisions.columns)
