"""gibbs.torch under PyTorch's layouts, tracers, checkpoints, meta device and distributed training."""

import gc
import io
import math
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hardening.saved_objects import LOSSES
from torch import nn
from torch.autograd import gradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gibbs
from gibbs._adapters.pytorch import keys
from gibbs.torch import NLLLoss, log_prob

CLASSES = gibbs.CrossEntropy()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def python(code, *args):
    env = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, env=env, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 5), (4, 5, 3), (2, 3, 3, 3), (2, 3, 4, 3)])
def test_classes_on_the_second_axis_are_torchs(shape, soft):
    z, teacher = torch.randn(shape, requires_grad=True), torch.randn(shape)
    y = teacher.softmax(1) if soft else teacher.argmax(1)
    theirs, criterion = F.cross_entropy(z, y, reduction="none"), NLLLoss(CLASSES, class_axis=1)
    assert_close(-log_prob(CLASSES, y, z, class_axis=1), theirs)
    assert_close(-criterion.given(z).log_prob(y), theirs)
    assert_close(*(torch.autograd.grad(value, z) for value in (criterion(z, y), theirs.mean())))
    np.testing.assert_array_equal(criterion.given(z).mode(), z.argmax(1))
    if len(shape) > 2:
        for call in (lambda: NLLLoss(CLASSES)(z, y), lambda: log_prob(CLASSES, y.numpy(), z)):
            with pytest.raises(
                ValueError, match="sum to 1" if soft and shape[-1] != shape[1] else "class_axis"
            ):
                call()


@pytest.mark.parametrize("backend", [None, "eager"])
def test_only_a_batch_that_fits_one_layout_settles_it(backend):
    criterion, z = NLLLoss(CLASSES), torch.randn(2, 5, 5)
    call = torch.compile(criterion, backend=backend) if backend else criterion
    criterion(z[0], z[0].argmax(-1))
    with pytest.raises(ValueError, match="class_axis"):
        criterion(z, z.argmax(-1))
    call(z[:, :3], z[:, :3].argmax(-1))
    assert_close(call(z, z.argmax(-1)), F.cross_entropy(z.mT, z.argmax(-1)))
    with pytest.raises(ValueError, match="class_axis"):
        criterion(z[..., :3], z[..., :3].argmax(1))


def test_bad_class_axes():
    with pytest.raises(TypeError, match="loss on classes"):
        NLLLoss(gibbs.Huber(), class_axis=1)
    with pytest.raises(ValueError, match="class_axis=2 is not an axis"):
        log_prob(CLASSES, [0], torch.zeros(1, 3), class_axis=2)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_class_probabilities_in_a_half_type(half):
    z, q = torch.randn(8, 3000), (0.9 * torch.eye(8, 3000) + 0.1 / 3000).to(half)
    for logits, y in [(z, q), (z.to(half), q), (z.to(half), q.float())]:
        assert_close(
            NLLLoss(CLASSES)(logits, y), F.cross_entropy(logits.float(), y.float()), rtol=4e-3, atol=0
        )
    with pytest.raises(ValueError, match="sum to 1"):
        NLLLoss(CLASSES)(z, q / 2)


def test_tails_have_the_gradients_of_torchs_normal():
    tensors = f, scale, low, high = (
        leaf(0.3, 1e6, -2),
        leaf(0.5, 2, 1e-3),
        leaf(0, 1e6 - 1, -2.001),
        leaf(1, 1e6 + 3, -2),
    )
    p, normal = (
        NLLLoss(gibbs.SquaredError()).given(f, scale=scale),
        torch.distributions.Normal(f, scale / 2**0.5),
    )
    for ours, theirs in [
        (p.cdf(high), normal.cdf(high)),
        (p.sf(y=low), 1 - normal.cdf(low)),
        (p.log_cdf(low), normal.cdf(low).log()),
        (p.log_sf(high.detach().numpy()), (1 - normal.cdf(high.detach())).log()),
        (p.log_mass(low, high), (normal.cdf(high) - normal.cdf(low)).log()),
        (p.log_mass(low, math.inf), (1 - normal.cdf(low)).log()),
        (p.log_prob(low), normal.log_prob(low)),
        (p.energy(low), ((low - f) / scale) ** 2),
    ]:
        assert_close(ours, theirs)
        gradients = (
            torch.autograd.grad(v.sum(), tensors, retain_graph=True, materialize_grads=True)
            for v in (ours, theirs)
        )
        assert_close(*gradients, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("method", ["log_sf", "crps"])
@pytest.mark.parametrize(
    "loss",
    [
        gibbs.StudentT(),
        gibbs.Pinball(0.3, support=(0, 9)),
        gibbs.Poisson(),
        gibbs.from_loss(lambda y, f, k: k * y * np.exp(-f) - (k - 1) * np.log(y), k=2.0, support=(0, np.inf)),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_scores_have_gradients_in_every_parameter(loss, method):
    criterion = NLLLoss(loss)

    def score(f, y, *shapes):
        return getattr(criterion.given(f, **dict(zip(loss.shape, shapes, strict=True))), method)(y)

    assert gradcheck(score, [leaf(0.2, 1.1), leaf(1.5, 2.5), *map(leaf, loss.shape.values())], eps=1e-4)


def test_a_learned_scale_gets_a_censored_terms_gradient_and_the_rest_is_numpy():
    criterion, f, y = NLLLoss(gibbs.AbsoluteError(), "scale", scale=2.0), torch.zeros(50), torch.randn(50)
    p = criterion.given(f)
    p.log_sf(6.0).mean().backward()
    assert criterion.raw_scale.grad.item() == pytest.approx(3)
    assert {type(value) for value in (p.mean(), *p.interval(0.9), p.cdf(y.numpy()))} == {np.ndarray}
    plain = pickle.loads(pickle.dumps(p))
    np.testing.assert_allclose(np.exp(p.log_sf(y)), plain.sf(y), rtol=1e-6)
    assert type(plain) is gibbs.Distribution
    np.testing.assert_array_equal(gibbs.diagnose(p, y).pit, gibbs.diagnose(plain, y).pit)
    np.testing.assert_array_equal(gibbs.surprise(p, y), gibbs.surprise(plain, y))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "bounds", [(0, np.inf), (0.1, np.inf), (0, 1), (-3, 0), (-np.inf, 0), (-np.inf, 1e6)]
)
def test_a_saturated_head_stays_strictly_in_range(bounds, dtype):
    criterion = NLLLoss(
        gibbs.from_residual(lambda u, c: u * u + c, c=np.mean(np.clip(bounds, -9, 9)), bounds={"c": bounds})
    )
    raw = torch.tensor([-math.inf, -1e4, -200, -30, 30, 200, 1e4, math.inf], dtype=dtype, requires_grad=True)
    for value in (criterion.constrain("c", raw), torch.stack([criterion.constrain("c", one) for one in raw])):
        assert ((bounds[0] < value.double()) & (value.double() < bounds[1])).all()
        assert torch.autograd.grad(value.sum(), raw)[0].isfinite().all()
    factor = NLLLoss(gibbs.Mahalanobis()).constrain("chol", raw.diag()).diagonal()
    assert ((factor > 0) & factor.isfinite()).all()


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("name", LOSSES)
def test_a_graphs_key_and_a_weights_only_checkpoint_hold_the_loss(name):
    loss = LOSSES[name]()
    key = keys.key_of(loss)
    assert key == keys.key_of(LOSSES[name]()) and keys.loss_of(key) == loss
    assert key.startswith("pickle") == (name != "untraced")
    if name != "untraced":
        torch.save({"hyper_parameters": {"loss": loss, "criterion": NLLLoss(loss, ())}}, file := io.BytesIO())
        stored = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["hyper_parameters"]
        assert stored["loss"] == stored["criterion"].loss == loss


def test_an_exported_program_runs_in_another_process(tmp_path):
    with pytest.warns(gibbs.SlowLossWarning):
        untraced = gibbs.from_residual(math.fabs)
    losses = [gibbs.Huber(1.0), gibbs.from_residual(lambda u: 2 * np.log1p(u * u)), untraced]
    for i, loss in enumerate(losses):
        program = torch.export.export(NLLLoss(loss, "scale"), (torch.ones(3), torch.zeros(3)))
        torch.export.save(program, tmp_path / f"{i}.pt2")
    code = """
import sys, torch, gibbs, gibbs.torch
gibbs.torch.NLLLoss(gibbs.Huber(5.0))
for i in range(3):
    try:
        criterion = torch.export.load(f"{sys.argv[1]}/{i}.pt2").module()
        print(criterion(torch.zeros(3), torch.full((3,), 9.0)).item())
    except ValueError as error:
        print(error)
"""
    *values, refusal = python(code, tmp_path).splitlines()
    assert list(map(float, values)) == pytest.approx([-loss.given(0.0).log_prob(9.0) for loss in losses[:2]])
    assert "does not hold its loss" in refusal


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_records_the_loss_and_not_its_result(mode):
    criterion = NLLLoss(gibbs.LogCosh())

    def backward(f, y):
        return torch.autograd.grad(criterion(f, y), f)

    curvature = torch.func.grad(lambda f, y: torch.func.grad(criterion)(f, y).sum())
    for function in (criterion, backward, torch.func.grad(criterion), curvature):
        graph = make_fx(function, tracing_mode=mode)(torch.zeros(3, requires_grad=True), torch.ones(3))
        new = torch.randn(3, requires_grad=True), torch.randn(3)
        assert_close(graph(*new), function(*new))


def test_activation_checkpointing_frees_the_gradient_until_it_is_needed():
    layer, x, y, criterion = nn.Linear(4, 2000), torch.randn(200, 4), torch.arange(200), NLLLoss(CLASSES)
    expected = torch.autograd.grad(3 * F.cross_entropy(layer(x), y), layer.weight)
    checkpoint(criterion, layer(x), y, use_reentrant=False)  # its first use loads modules
    tracemalloc.start()
    value = checkpoint(lambda x: criterion(layer(x), y), x, use_reentrant=False)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 0.1 * layer(x).nbytes
    for _ in range(2):
        assert_close(torch.autograd.grad(3 * value, layer.weight, retain_graph=True), expected)


def test_meta_initialisation_and_resetting():
    def make():
        return nn.Sequential(NLLLoss(gibbs.StudentT(7.0), ["scale", "df"], scale=[2.0, 3.0]))

    with torch.device("meta"):
        model = make()
        model.load_state_dict(model.state_dict())
        assert model[0](torch.empty(5, 2), torch.empty(5, 2)).is_meta
    assert_close(model.to_empty(device="cpu").state_dict(), make().state_dict())
    model.to_empty(device="cpu")[0].raw_df.data.fill_(9)
    model[0].reset_parameters()
    assert_close(model.state_dict(), make().state_dict())


def test_a_module_pickled_before_class_axis_keeps_its_answers():
    state, old, z = NLLLoss(CLASSES).__getstate__(), NLLLoss.__new__(NLLLoss), torch.randn(2, 3, 3)
    old.__setstate__({name: value for name, value in state.items() if "class" not in name})
    assert_close(old(z, z.argmax(-1)), F.cross_entropy(z.mT, z.argmax(-1)))


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_the_criterions_parameters_are_synchronised_inside_a_distributed_model(tmp_path):
    code = """
import copy, os, sys, torch, gibbs, gibbs.torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(2, 1)
        self.criterion = gibbs.torch.NLLLoss(gibbs.StudentT(), ["scale", "df"])
        self.rendered = gibbs.torch.NLLLoss(gibbs.Huber(), ["scale", "delta"], backend="torch")

    def forward(self, x, y):
        return self.criterion(self.network(x), y) + self.rendered(self.network(x), y)

def train(rank):
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", world_size=2, rank=rank)
    torch.manual_seed(0)
    x, y, whole = torch.randn(8, 2), 3 * torch.randn(8, 1), Model()
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    for model, rows in [(whole, slice(None)), (shared, slice(rank, None, 2))]:
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            model(x[rows], y[rows]).backward()
            optimiser.step()
    torch.testing.assert_close(shared.module.state_dict(), whole.state_dict())
    os.write(1, f"{shared.module.criterion.scale} ".encode())
    torch.distributed.barrier()
    os._exit(0)  # gloo's destructor may wait for ever for its own threads

torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""
    first, second = map(float, python(code, tmp_path).split())
    assert first == second != 1
