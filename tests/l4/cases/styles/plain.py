import numpy as np
import torch
import pandas as pd
import matplotlib.pyplot as plt
from sklearn.model_selection import train_test_split


class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super(ModelClass, self).__init__()
        self.args = args
        # TODO: layers
        self.linear = torch.nn.Linear(input_dim, 1)
        # Your code ends here

    def forward(self, data):
        # TODO: forward pass
        out = self.linear(data)
        if self.args.model_type == "nll":
            out = torch.sigmoid(out)
        # Your code ends here
        return out

    def loss(self, pred, label):
        # TODO: the three losses
        pred = pred.view(-1)
        label = label.view(-1)
        if self.args.model_type == "nll":
            loss = -torch.mean(label * torch.log(pred) + (1 - label) * torch.log(1 - pred))
        elif self.args.model_type == "svm":
            y = 2 * label - 1
            loss = torch.mean(torch.clamp(1 - y * pred, min=0))
        elif self.args.model_type == "ranking":
            pos = pred[label == 1]
            neg = pred[label == 0]
            loss = torch.sum(torch.relu(neg.unsqueeze(0) - pos.unsqueeze(1)))
        # Your code ends here
        return loss


def evaluate(loader, model):
    model.eval()
    # TODO: evaluation
    correct = 0
    total = 0
    for data, label in loader:
        with torch.no_grad():
            out = model(data).view(-1)
        label = label.view(-1)
        if model.args.model_type == "nll":
            correct += ((out > 0.5) == label).sum().item()
        elif model.args.model_type == "svm":
            correct += ((out >= 0) == label).sum().item()
        else:
            p, n = out[label == 1], out[label == 0]
            correct += (p[:, None] > n[None, :]).sum().item()
        total += len(label)
    if model.args.model_type == "ranking":
        return correct
    # Your code ends here
    return correct / total
