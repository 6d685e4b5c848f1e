"""Training with distributed features and graphs gives what one rank gives. It runs under mpiexec and torchrun."""

import numpy as np
import pytest
import torch

import einloom as el
from einloom import nn
from einloom.distributed.job import world

torch.manual_seed(0)
NODES = 700
edges, labels, mask = torch.randint(NODES, (2, 4000)), torch.randint(5, (NODES,)), torch.rand(NODES) < 0.3
dense = (torch.randn(NODES, 40) * (torch.rand(NODES, 40) < 0.2)).double()
adjacency = el.sparse(torch.sparse_coo_tensor(edges, torch.ones(4000), (NODES, NODES), check_invariants=False))


def losses(make, x, graph):
    torch.manual_seed(1)
    model, found = make().double(), []
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := nn.cross_entropy(model(x, graph), labels, mask)).backward()
        optimizer.step()
        found.append(loss.item())
    return found


def gcn():
    return nn.GCN(40, 16, 2, 5, dropout=0.3, input_dropout=0.3)


cases = [
    (gcn, dense, edges, False),
    (gcn, el.sparse(dense), adjacency, True),
    (lambda: nn.GATConv(40, 3, heads=2, dropout=0.3), dense, edges, False),
]
# Each case is trained alone by one rank only, since planning and compiling take most of the time.
alone = [losses(*case[:3]) if number % world().ranks == world().rank else None for number, case in enumerate(cases)]
for (make, x, graph, spreads_graph), expected in zip(cases, zip(*world().share(alone))):
    spread = el.distribute(x), el.distribute(graph) if spreads_graph else graph
    np.testing.assert_allclose(losses(make, *spread), next(filter(None, expected)), 1e-9)

# Through moves and gathers, to sparse values, and twice.
values, scale = (torch.rand(n, dtype=torch.float64, requires_grad=True) for n in (adjacency.nnz, 40))
found = []
for x, whole in ((dense, lambda own: own), (el.distribute(dense), lambda own: el.gather(el.distribute(own, mode=1)))):
    loss = whole(el.einsum("ij,jf,f->if", adjacency.with_values(values), x, scale)).sin().sum()
    first = torch.autograd.grad(loss, (values, scale), create_graph=True)
    found.append((*first, *torch.autograd.grad(first[1].square().sum(), (values, scale))))
torch.testing.assert_close(*found)

torch.manual_seed(world().rank)
model = gcn().double()
with pytest.raises(ValueError, match="different parameters"):
    model(el.distribute(dense), edges)
with pytest.raises(ValueError, match=r"only here. \(on rank 1\)"):
    el.distribute(dense).map(lambda own: int("only here") if world().rank == 1 else own)

sampler = nn.SaintSampler(nn.normalized_adjacency(edges, NODES), "walk", 50, distributed=True)
assert len({tuple(own) for own in world().share(next(iter(sampler)).nodes.tolist())}) == world().ranks
for parameter in model.parameters():
    parameter.grad = torch.full_like(parameter, world().rank)
sampler.average_gradients(model)
assert all((own.grad == (world().ranks - 1) / 2).all() for own in model.parameters())
print(f"passed on {type(world()).__name__}")
