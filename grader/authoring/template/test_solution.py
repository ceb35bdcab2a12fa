import torch
from assignment import squared_error


def test_the_solution_equals_torchs_own():
    pred, target = torch.randn(2, 20, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(squared_error(pred, target), torch.nn.functional.mse_loss(pred, target))
