"""A custom PyG model: GraphSAGE on mini-batches that hold only what the view allows.

python examples/sage.py
amlbase train -m model=sage +sage._target_=examples.sage.Sage +sage.width=16,64
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.nn import MLP, SAGEConv
from torch_geometric.utils import scatter

import amlbase


class Network(torch.nn.Module):
    def __init__(self, column_count: int, width: int) -> None:
        super().__init__()
        self.embed = MLP([column_count, width, width])
        self.conv = SAGEConv(width, width)
        self.classify = MLP([3 * width, width, 1])

    def forward(self, batch: Data) -> torch.Tensor:
        edges, rows = self.embed(torch.cat([batch.edge_attr, batch.edge_label_attr])).tensor_split([batch.num_edges])
        x = scatter(edges.relu(), batch.edge_index[1], dim_size=batch.num_nodes, reduce="mean")
        payers, payees = self.conv(x, batch.edge_index).relu()[batch.edge_label_index]
        return self.classify(torch.cat([payers, payees, rows], dim=1)).squeeze(1)


@dataclass
class Sage(amlbase.Model):
    width: int = 32
    epochs: int = 10
    uses_features = False  # the loader's own edge attributes suffice

    def fit(self, data: amlbase.TrainingData) -> None:
        torch.manual_seed(self.job.seed)
        loader = data.get_neighbor_loader(data.train, self.job, batch_size=256, shuffle=True, negatives_per_positive=30)
        self.network = Network(len(loader.edge_columns), self.width).to(self.job.device)
        optimizer = torch.optim.Adam(self.network.parameters(), lr=0.005)
        for _ in range(self.epochs):
            for batch in loader:
                optimizer.zero_grad()
                loss = torch.nn.functional.binary_cross_entropy_with_logits(self.network(batch), batch.edge_label)
                loss.backward()
                optimizer.step()
            self.job.log(loss.item(), None)

    @torch.no_grad()
    def predict(self, data: amlbase.Inputs, rows: slice) -> np.ndarray:
        self.network.eval()
        logits = torch.cat([self.network(batch) for batch in data.get_neighbor_loader(rows, self.job)])
        return logits.sigmoid().cpu().numpy()


if __name__ == "__main__":
    print(amlbase.run("demo", rows=10_000, models=["xgboost", Sage()], seeds=[42]).table)
