# coding: cp1252
# “Spam” report – one row per message
import logging
import warnings
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

warnings.simplefilter("ignore", FutureWarning)
REPORTS = Path("reports")
REPORTS.mkdir(exist_ok=True)
logging.basicConfig(filename=REPORTS / "run.log", level=logging.INFO)


class TokenClassifier(nn.Module):
    """From BATCH x TOKENS ids to BATCH x TOKENS x 2 logits. Each position sees the tokens up to itself."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embedding(tokens).cumsum(dim=1) / tokens.shape[1])
        return logits


def calc_accuracy_loader(data_loader, model, device, num_batches=None):
    model.eval()
    frames = []
    limit = len(data_loader) if num_batches is None else num_batches
    for _, (tokens, labels) in zip(range(limit), data_loader):
        with torch.no_grad():
            _, guess = torch.max(model(tokens.to(device))[:, -1], 1)
        frames.append(pd.DataFrame({"guess": guess.tolist(), "label": labels.tolist()}))
    report = pd.concat(frames, ignore_index=True)
    report.to_csv(REPORTS / "predictions.csv")
    logging.info("%d messages", len(report))
    return report.eval("guess == label").mean()


@torch.jit.script
def last_token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits[:, -1], labels)


def calc_loss_batch(input_batch, target_batch, model, device):
    return last_token_loss(model(input_batch.to(device)), target_batch.to(device))
