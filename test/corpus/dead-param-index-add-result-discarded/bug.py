"""Train a message-passing network to classify the nodes of a random graph."""

import torch
import torch.nn.functional as F
from torch import nn


class MessageLayer(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.message = nn.Linear(2 * n_in, n_out)  # expect: dead-param
        self.update = nn.Linear(n_in + n_out, n_out)

    def forward(self, nodes, source, sink):
        ends = torch.cat([nodes[source], nodes[sink]], dim=1)
        messages = self.message(ends).tanh()  # expect: dead-param
        inbox = nodes.new_zeros(len(nodes), messages.size(1))
        inbox.index_add(0, sink, messages)  # expect: dead-param
        return self.update(torch.cat([nodes, inbox], dim=1))


torch.manual_seed(114)
nodes, labels = torch.randn(9, 4), torch.randint(3, (9,))
edges = torch.randint(9, (2, 20))
model = MessageLayer(4, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    loss = F.cross_entropy(model(nodes, *edges), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
