import copy
import io

import pytest
import torch
from torch import nn

from nsai.lit_models.muon import MuonAdamW, orthogonalized

MUON_LR, LR, DECAY = 0.05, 0.01, 0.3
MATRIX_SHAPES = [(3, 7), (7, 3), (4, 2, 3, 3), (12, 1, 2, 2)]  # wide and tall, as matrices and as kernels
OTHER_SHAPES = [(5,), (2, 5)]


def orthogonalized_by_svd(matrix):
    """Three Newton-Schulz iterations, applied to the singular values as plain numbers."""
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.square().sum().sqrt()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return ((left * values) @ right).to(matrix.dtype)


def parameters(shapes):
    return [nn.Parameter(torch.randn(shape)) for shape in shapes]


def muon(matrices, others):
    return MuonAdamW(matrices, others, MUON_LR, LR, DECAY)


def set_equal_gradients(*copies):
    """Give the corresponding parameters of each list the same random gradient."""
    for same in zip(*copies, strict=True):
        gradient = torch.randn_like(same[0])
        for parameter in same:
            parameter.grad = gradient.clone()


@pytest.mark.parametrize("shape", [(1, 6), (6, 1), (8, 8), (5, 40), (40, 5)])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_orthogonalization_acts_on_the_singular_values_alone(shape, scale):
    matrix = scale * torch.randn(shape, dtype=torch.float64)
    torch.testing.assert_close(orthogonalized(matrix), orthogonalized_by_svd(matrix), atol=1e-6, rtol=0)


def test_singular_values_that_differ_widely_all_end_near_one():
    left, _, right = torch.linalg.svd(torch.randn(12, 30), full_matrices=False)
    values = torch.logspace(0, -1.5, 12)
    assert values.min() / values.norm() > 0.02
    in_singular_basis = left.T @ orthogonalized((left * values) @ right) @ right.T
    new_values = in_singular_basis.diagonal()
    torch.testing.assert_close(in_singular_basis, new_values.diag(), atol=1e-4, rtol=0)
    assert 0.68 < new_values.min() < new_values.max() < 1.21


def test_a_zero_gradient_gives_a_zero_update():
    assert torch.equal(orthogonalized(torch.zeros(3, 4)), torch.zeros(3, 4))


@pytest.mark.parametrize("weight_decay", [0, DECAY])
@pytest.mark.parametrize("shape", MATRIX_SHAPES)
def test_a_matrix_follows_orthogonalized_nesterov_momentum(shape, weight_decay):
    [matrix] = parameters([shape])
    optimizer = MuonAdamW([matrix], [], MUON_LR, LR, weight_decay)
    expected, momentum = matrix.detach().clone(), torch.zeros(shape)
    for _ in range(4):
        gradient = torch.randn(shape)
        momentum = 0.8 * momentum + 0.2 * gradient
        update = orthogonalized_by_svd((0.8 * momentum + 0.2 * gradient).reshape(shape[0], -1)).reshape(shape)
        expected = expected - MUON_LR * weight_decay * expected - MUON_LR * update
        matrix.grad = gradient
        optimizer.step()
        torch.testing.assert_close(matrix.detach(), expected)


@pytest.mark.parametrize("matrix_shapes", [MATRIX_SHAPES, []])
def test_the_other_parameters_follow_torchs_adamw(matrix_shapes):
    matrices, others = parameters(matrix_shapes), parameters(OTHER_SHAPES)
    expected = copy.deepcopy(others)
    optimizer, adamw = muon(matrices, others), torch.optim.AdamW(expected, LR, weight_decay=DECAY)
    for _ in range(4):
        set_equal_gradients(matrices)
        set_equal_gradients(others, expected)
        optimizer.step()
        adamw.step()
    torch.testing.assert_close(others, expected)


@pytest.mark.parametrize("settings", [{}, {"lr": 0.002}])
@pytest.mark.parametrize("matrix_shapes", [MATRIX_SHAPES, []])  # there is none if the whole backbone starts frozen
def test_a_group_added_later_trains_by_adamw_and_disturbs_no_other(matrix_shapes, settings):
    matrices, others, added = parameters(matrix_shapes), parameters(OTHER_SHAPES), parameters(MATRIX_SHAPES)
    matrices_alone, others_alone, added_alone = copy.deepcopy((matrices, others, added))
    optimizer, without_group = muon(matrices, others), muon(matrices_alone, others_alone)
    adamw = torch.optim.AdamW(added_alone, settings.get("lr", LR), weight_decay=DECAY)
    for step in range(5):
        if step == 2:
            optimizer.add_param_group({"params": added, **settings})
        if step >= 2:
            set_equal_gradients(added, added_alone)
        set_equal_gradients(matrices + others, matrices_alone + others_alone)
        for each in (optimizer, without_group, adamw):
            each.step()
    torch.testing.assert_close(added, added_alone)
    torch.testing.assert_close(matrices + others, matrices_alone + others_alone, atol=0, rtol=0)


@pytest.mark.parametrize("added_shapes", [[], [(3, 4)]])
def test_a_saved_state_dict_continues_exactly(added_shapes):
    def optimizer_of(matrices, others, added):
        optimizer = muon(matrices, others)
        if added:
            optimizer.add_param_group({"params": added})
        return optimizer

    groups = [parameters(shapes) for shapes in (MATRIX_SHAPES, OTHER_SHAPES, added_shapes)]
    original = optimizer_of(*groups)
    original.param_groups[0]["lr"] = 0.02  # as a scheduler would
    for _ in range(2):
        for group in groups:
            set_equal_gradients(group)
        original.step()

    torch.save(original.state_dict(), file := io.BytesIO())
    resumed_groups = copy.deepcopy(groups)
    resumed = optimizer_of(*resumed_groups)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for _ in range(2):
        for group, resumed_group in zip(groups, resumed_groups, strict=True):
            set_equal_gradients(group, resumed_group)
        original.step()
        resumed.step()
    torch.testing.assert_close(resumed_groups, groups, atol=0, rtol=0)


def test_a_matrix_without_a_gradient_is_not_even_decayed():
    used, unused = parameters([(3, 4), (3, 4)])
    before = unused.detach().clone()
    set_equal_gradients([used])
    muon([unused, used], []).step()
    assert torch.equal(unused, before)


@pytest.mark.parametrize("context", [torch.no_grad, lambda: torch.autocast("cpu", torch.bfloat16)])
def test_the_closure_supplies_the_gradient_and_the_update_keeps_full_precision(context):
    [matrix], gradient = parameters([(3, 7)]), torch.randn(3, 7)
    before = matrix.detach().clone()

    def closure():
        loss = (matrix * gradient).sum()
        loss.backward()
        return loss

    with context():
        loss = muon([matrix], []).step(closure)
    torch.testing.assert_close(loss, (before * gradient).sum())
    torch.testing.assert_close(matrix, (1 - MUON_LR * DECAY) * before - MUON_LR * orthogonalized_by_svd(gradient))


def test_a_gradient_scaler_unscales_before_either_update():
    scaled = parameters([(3, 7), (5,)])
    unscaled = copy.deepcopy(scaled)
    optimizer, reference = muon(scaled[:1], scaled[1:]), muon(unscaled[:1], unscaled[1:])
    for scale in (1024.0, 2.0):  # both updates ignore a constant scale, so it has to change
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        optimizer.zero_grad()
        reference.zero_grad()
        targets = [torch.randn_like(parameter) for parameter in scaled]
        scaler.scale(sum((p * target).sum() for p, target in zip(scaled, targets, strict=True))).backward()
        sum((p * target).sum() for p, target in zip(unscaled, targets, strict=True)).backward()
        scaler.step(optimizer)
        reference.step()
    torch.testing.assert_close(scaled, unscaled)
