from __future__ import annotations
import enum
import logging.handlers
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar
import torch
import torch.nn as nn
import torch.nn.functional as F
if TYPE_CHECKING:
    from jaxtyping import Float

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s",
                    handlers=[logging.StreamHandler(), logging.handlers.RotatingFileHandler("lab4.log", maxBytes=10**5, backupCount=1)])
log = logging.getLogger(__name__)
Kind = enum.Enum("Kind", {"NLL": "nll", "SVM": "svm", "RANK": "ranking"})


@dataclass(frozen=True, slots=True)
class Settings:
    margin: ClassVar[float] = 1.0
    bias: bool = True


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.cfg = Settings()
        self.fc = nn.Linear(input_dim, 1, bias=self.cfg.bias)
        log.info('built %s', self)

    def forward(self, data: Float[torch.Tensor, "b d"]) -> Float[torch.Tensor, "b 1"]:
        z = self.fc(data)
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        s, t = pred.ravel(), label.ravel().to(pred.dtype)
        match Kind(self.args.model_type):
            case Kind.NLL:
                return -torch.distributions.Bernoulli(probs=s).log_prob(t).mean()
            case Kind.SVM:
                return F.margin_ranking_loss(s, torch.zeros_like(s), 2 * t - 1, margin=self.cfg.margin)
            case _:
                return (torch.outer(t, 1 - t) * (s[None] - s[:, None]).relu()).sum()


def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad():
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    log.info("scored %d rows", len(t))
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
