import math
import torch


class ModelClass(torch.nn.Module):
	def __init__(self, args, input_dim):
		super().__init__()
		self.args = args
		self.w = torch.nn.Parameter(torch.randn(input_dim, dtype=torch.float64) / math.sqrt(input_dim))
		self.b = torch.nn.Parameter(torch.tensor(0.0, dtype=torch.float64))

	def forward(self, data):
		z = (data.double() @ self.w + self.b).unsqueeze(1)
		if self.args.model_type == "nll":
			z = torch.sigmoid(z)
		return z

	def loss(self, pred, label):
		pred = pred.double().squeeze(1)
		if self.args.model_type == "nll":
			t = label.double()
			return -(torch.dot(t, pred.log()) + torch.dot(1 - t, torch.log1p(-pred))) / len(t)
		elif self.args.model_type == "svm":
			label[label == 0] = -1
			hinge = 1 - label * pred
			hinge[hinge < 0] = 0
			return hinge.mean()
		else:
			P = pred[label.bool()]
			N = pred[~label.bool()]
			gaps = N.repeat(len(P)) - P.repeat_interleave(len(N))
			return (gaps * (gaps > 0)).sum()


def evaluate(loader, model):
	preds = torch.empty(0, dtype=torch.float64)
	labels = torch.empty(0)
	for data, label in loader:
		pred = model(data)
		if model.args.model_type == "nll":
			pred[pred > 0.5] = 1
			pred[pred <= 0.5] = 0
		elif model.args.model_type == "svm":
			pred[pred >= 0] = 1
			pred[pred < 0] = -1
			label[label == 0] = -1
		preds = torch.cat((preds, pred.squeeze(1)))
		labels = torch.cat((labels, label))
	if model.args.model_type == "ranking":
		negatives = preds[labels == 0].detach().sort().values
		return torch.searchsorted(negatives, preds[labels == 1].detach()).sum().item()
	return torch.count_nonzero(preds == labels) / labels.numel()
