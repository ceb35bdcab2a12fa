from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helpers.evaluation import Meter, measuring, send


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
    meter = Meter()
    with measuring(model):
        for batch in islice(data_loader, num_batches):
            tokens, labels = send(batch, device)
            meter.add(model(tokens).select(1, -1).topk(1).indices.squeeze(1) == labels)
    return meter.share


def calc_loss_batch(input_batch, target_batch, model, device):
    tokens, labels = send((input_batch, target_batch), device)
    return -model(tokens)[:, -1].log_softmax(-1).gather(1, labels[:, None]).mean()
