import copy

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import to_torch_csr_tensor

import einloom as el
from einloom import nn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
NODES = 60


@pytest.fixture
def graph():
    """Features, and edges that repeat, loop, and leave the last nodes alone."""
    torch.manual_seed(0)
    edges = torch.cat([torch.randint(NODES - 3, (2, 300)), torch.tensor([[4, 4, 9], [4, 4, 9]])], 1)
    return torch.randn(NODES, 12) * (torch.rand(NODES, 12) < 0.4), edges


def assert_alike(ours, theirs, given, their_given=None, leaves=()):
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    ours.load_state_dict(theirs.state_dict())
    results = ours(*given), theirs(*(their_given or given))
    torch.testing.assert_close(*results)
    weights, names = torch.randn_like(results[1]), [name for name, _ in theirs.named_parameters()]
    gradients = (
        torch.autograd.grad(result, [*map(model.get_parameter, names), *leaves], weights)
        for model, result in zip((ours, theirs), results)
    )
    torch.testing.assert_close(*gradients, atol=5e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"improved": True},
        {"add_self_loops": False, "bias": False},
        {"normalize": False},
        {"flow": "target_to_source"},
    ],
)
@pytest.mark.parametrize("has_weights", [False, True])
def test_gcnconv_equals_pygs(graph, options, has_weights):
    x, edges = graph
    edges = (
        edges.unique(dim=1) if has_weights else edges
    )  # PyG gives each of two loops the gradient of the one that counts
    weights = [torch.rand(edges.shape[1], requires_grad=True)] * has_weights
    layers = nn.GCNConv(12, 7, **options), pyg.GCNConv(12, 7, **options)
    assert_alike(*layers, (x.requires_grad_(), edges, *weights), leaves=(x, *weights))


@pytest.mark.parametrize(
    "kind", [lambda own: own, torch.Tensor.to_sparse_coo, el.sparse, lambda own: el.sparse(own).to_scipy()]
)
def test_a_gcn_takes_sparse_features_and_a_sparse_adjacency(graph, kind):
    x, edges = graph
    adjacency = to_torch_csr_tensor(edges.unique(dim=1), size=NODES)
    given = kind(x.to_sparse_csr()), kind(adjacency)
    assert_alike(nn.GCN(-1, 20, 3, 5), pyg.GCN(12, 20, 3, 5), given, (x, adjacency))


@pytest.mark.parametrize("options", [{}, {"heads": 3}, {"heads": 2, "concat": False, "add_self_loops": False}])
def test_gatconv_equals_pygs(graph, options):
    x, edges = graph
    assert_alike(nn.GATConv(12, 5, **options), pyg.GATConv(12, 5, **options), (x.requires_grad_(), edges), leaves=[x])


def test_attention_stays_finite_with_scores_far_from_0(graph):
    (x, edges), ours, theirs = graph, nn.GATConv(12, 5), pyg.GATConv(12, 5)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours.double()(1e4 * x.double(), edges), theirs.double()(1e4 * x.double(), edges))


def test_a_graph_is_remembered_only_while_it_stays_the_same(graph):
    (x, edges), ours, theirs = graph, nn.GCNConv(12, 4), pyg.GCNConv(12, 4)
    with torch.inference_mode():
        ours(x, edges)
    assert_alike(ours, theirs, (x, edges))
    assert nn.normalized_adjacency(edges, NODES) is nn.normalized_adjacency(edges, NODES)
    edges.numpy()[0] //= 2  # which PyTorch does not see
    assert_alike(ours, theirs, (x, edges))


def test_bad_graphs_are_named(graph):
    (x, edges), layer = graph, nn.GCNConv(12, 4)
    for arguments, message in [
        ((x, edges + 4), "has the node 60, but the features are for the nodes 0 to 59"),
        ((x, edges - 1), "has the node -1"),
        ((x, edges.T), r"shape \(2, edges\)"),
        ((x, edges, -torch.ones(303)), "has the degree -"),
        ((x, edges, torch.ones(5)), "there are 303 edges"),
        ((x[:, :5], edges), "takes 12 features, but was given 5"),
        ((x, el.sparse(np.eye(5))), "features for 60 nodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(*arguments)


def test_dropout_is_unbiased_uncorrelated_and_the_same_for_the_gradient():
    torch.manual_seed(0)
    x = torch.ones(2000, 500, requires_grad=True)
    (dropped := nn.dropout(x, 0.25)).sum().backward()
    torch.testing.assert_close(x.grad, dropped.detach())
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean().item() == pytest.approx(1, abs=0.003)
    for kept in (dropped.detach()[:, :200].T, dropped.detach()[:200]):
        correlations = (kept.corrcoef() - torch.eye(200)) * kept.shape[1] ** 0.5
        assert 0.95 < correlations.std() < 1.05
    sparse = nn.dropout(el.sparse(np.eye(3000)), 0.5)
    assert (sparse.nnz, sparse.sum()) == (3000, pytest.approx(3000, rel=0.06))
    assert nn.dropout(torch.ones(20, 9, 50)).sum((0, 2)).tolist() == pytest.approx([1000] * 9, rel=0.15)
    assert nn.dropout(x, 0.5, training=False) is x and not nn.dropout(x, 1).any()


def test_a_gcn_with_dropout_has_the_gradient_of_its_own_output(graph):
    x, edges = graph
    model, features = nn.GCN(12, 6, 2, 3, dropout=0.5, input_dropout=0.3).double(), el.sparse(x.double())
    names, leaves = zip(*((name, torch.randn_like(own).requires_grad_()) for name, own in model.named_parameters()))

    def function(*parameters):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return torch.func.functional_call(model, dict(zip(names, parameters)), (features, edges))

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
    assert not torch.equal(model(features, edges), model(features, edges))


@pytest.mark.parametrize("spread", [lambda own: own, lambda own: el.distribute(np.ones((30, 4), "f4")) * own])
def test_the_loss_equals_pytorchs(spread):
    scores, labels, mask = 50 * torch.randn(30, 4), torch.randint(4, (30,)), torch.arange(30) % 3 > 0
    ignoring, weights, theirs = labels.where(mask, -100), torch.rand(30), torch.nn.functional.cross_entropy
    broken = scores.where(mask[:, None], torch.nan).requires_grad_()
    for ours, expected in [
        (nn.cross_entropy(spread(broken), labels.where(mask, -1), mask), theirs(broken[mask], labels[mask])),
        (nn.cross_entropy(spread(broken), ignoring.tolist()), theirs(broken[mask], labels[mask])),
        (
            nn.cross_entropy(spread(broken), labels * mask, ignore_index=0),
            theirs(broken, labels * mask, ignore_index=0),
        ),
        (
            nn.cross_entropy(spread(broken), ignoring, weights),
            theirs(broken, ignoring, reduction="none") @ weights,
        ),
    ]:
        ours = el.gather(ours) if isinstance(ours, el.DistTensor) else ours
        torch.testing.assert_close(ours, expected)
        gradient = torch.autograd.grad(expected, broken)[0].nan_to_num()
        torch.testing.assert_close(torch.autograd.grad(ours, broken)[0], gradient)
    with pytest.raises(ValueError, match="label 4 is none"):
        nn.cross_entropy(spread(scores), labels.where(~mask, 4), mask)
    with pytest.raises(TypeError, match="must be integers"):
        nn.cross_entropy(spread(scores), labels + 0.5)


def test_graphs_of_about_one_size_share_their_plans(graph, monkeypatch):
    (x, edges), layers = graph, (nn.GCNConv(12, 7), pyg.GCNConv(12, 7))
    assert_alike(*layers, (x, edges))
    monkeypatch.delattr(el.Program, "_new_call")
    assert_alike(*layers, (x[:-1], edges))


def test_a_sparse_linear_layer_equals_a_masked_dense_one_and_saves_its_pattern():
    dense, x = torch.nn.Linear(9, 7), torch.randn(2, 5, 9, requires_grad=True)
    dense.weight.data *= (mask := torch.rand(7, 9) < 0.3)
    layer = nn.SparseLinear(dense.weight, dense.bias)
    ours, theirs = (
        torch.autograd.grad(own(x).square().sum(), [x, w, own.bias])
        for own, w in ((layer, layer.values), (dense, dense.weight))
    )
    torch.testing.assert_close(ours, (theirs[0], theirs[1][mask], theirs[2]))
    (other := nn.SparseLinear(dense.weight.flip(0)))(x)
    other.load_state_dict(copy.deepcopy(layer).state_dict())
    torch.testing.assert_close(other(x), dense(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_layers_train_in_half_precision(graph, dtype):
    x, edges = graph
    for layer in (nn.GCN(12, 8, 2), nn.GATConv(12, 4, 2), nn.SparseLinear(x)):
        given = (edges,) * (not isinstance(layer, nn.SparseLinear))
        expected, result = layer(x, *given), layer.to(dtype)(x.to(dtype), *given)
        torch.testing.assert_close(result, expected.to(dtype), atol=0.08, rtol=0.03)
        result.sum().backward()
        assert all(own.grad.dtype == dtype and own.grad.isfinite().all() for own in layer.parameters())


@pytest.mark.parametrize("kind", ["node", "edge", "walk"])
def test_graphsaint_estimates_the_whole_aggregation_without_bias(graph, kind):
    x, edges = graph
    adjacency = nn.normalized_adjacency(torch.cat([edges, edges.flip(0)], 1), NODES)
    total, weights, x = np.zeros((NODES, 12)), np.zeros(NODES), x.abs().numpy()
    for nodes, matrix, own in nn.SaintSampler(adjacency, kind, 25, steps=1500, coverage=1500):
        nodes, own = nodes.numpy(), own.numpy()
        total[nodes] += own[:, None] * matrix.to_dense() @ x[nodes]
        weights[nodes] += own
    expected = adjacency @ x
    assert np.linalg.norm(total * NODES / 1500 - expected) < 0.1 * np.linalg.norm(expected)
    assert np.abs(weights * NODES / 1500 - 1).mean() < 0.05
