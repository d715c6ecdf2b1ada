"""A user's program for pointops_rpe."""

import hashlib

import torch

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import (
    Neighbours,
    PairPlan,
    StratifiedTransformer,
    WindowAttention,
    compat,
)

from .common import output_and_gradients, shapes_in, uniform, unpickle, with_fixed_weights

VALUE_CLASSES = [Neighbours, PairPlan]
TOLERANCES = {}
POINTS = 40
WINDOW = 0.5
STEP = 0.25
TABLE_ROWS = 8


def cloud(device="cpu"):
    return uniform(1, POINTS, 3, low=0, device=device), torch.tensor([18, POINTS], device=device)


def new_plan(device="cpu"):
    sparse = torch.arange(0, POINTS, 7, device=device)
    return PairPlan.from_windows(*cloud(device), WINDOW, STEP, shifted=True, sparse_idx=sparse)


def new_models():
    sizes = {"channels": 4, "num_heads": 1, "window_size": WINDOW, "quant_size": STEP}
    return {
        "WindowAttention": WindowAttention(8, WINDOW, 2, STEP),
        "compat.WindowAttention": compat.WindowAttention(8, 2, WINDOW, STEP, rel_key=False),
        "kpconv": StratifiedTransformer(3, 4, depths=(2, 1), grid_size=0.15, **sizes),
        "linear": StratifiedTransformer(3, 4, depths=(1,), stem="linear", **sizes),
    }


def write(folder):
    values = {"Neighbours": pointops_rpe.knn(*cloud(), 3), "PairPlan": new_plan()}
    torch.save(values, folder / "values.pt")
    models = {name: with_fixed_weights(model) for name, model in new_models().items()}
    models["kpconv"](uniform(2, POINTS, 3), *cloud())  # to move the batch norm's statistics
    torch.save({**models, "prepared": models["kpconv"].prepare(*cloud())}, folder / "objects.pt")
    torch.save({name: x.state_dict() for name, x in models.items()}, folder / "state_dicts.pt")


def attend(plan, device):
    q, k, v = (x.requires_grad_() for x in uniform(3, 3, POINTS, 2, 4, device=device))
    tables = [x.requires_grad_() for x in uniform(4, 3, TABLE_ROWS, 2, 4, 3, device=device)]
    return output_and_gradients(
        pointops_rpe.rpe_attention(q, k, v, plan, *tables), q, k, v, *tables
    )


def use_values(folder, device):
    values = unpickle(folder / "values.pt", device)
    plan, (indices, distances) = values["PairPlan"], values["Neighbours"]
    features = uniform(2, POINTS, 2, device=device)
    return {
        "sizes": [plan.num_queries, plan.num_keys, plan.num_pairs, plan.table_lengths],
        "pairs": list(plan.to(device).pairs()),
        "attention": attend(plan, device),
        "Neighbours": [indices, distances],
        "interpolate": pointops_rpe.interpolate(features, values["Neighbours"]),
    }


def run_models(models, device):
    xyz, offset = cloud(device)
    plan, features = new_plan(device), uniform(2, POINTS, 8, device=device).requires_grad_()
    queries, keys, _ = plan.pairs()
    arguments = {
        "WindowAttention": (features, plan),
        "compat.WindowAttention": (features, xyz, queries, keys),
        "kpconv": (features[:, :3], xyz, offset),
        "linear": (features[:, :3], xyz, offset),
    }
    return {
        name: output_and_gradients(models[name].to(device).eval()(*given), features)
        for name, given in arguments.items()
    }


def use_whole_models(folder, device):
    objects = unpickle(folder / "objects.pt", device)
    results = run_models(objects, device)
    model, features = objects["kpconv"], uniform(2, POINTS, 3, device=device)
    results["prepared"] = model(features, objects["prepared"]).detach()
    results["trains"] = bool(model.train()(features, *cloud(device)).isfinite().all())
    return results


def use_state_dicts(folder, device):
    states, models = torch.load(folder / "state_dicts.pt", weights_only=True), new_models()
    for name, model in models.items():
        model.load_state_dict(states[name])
    shapes = shapes_in(StratifiedTransformer(6, 13))
    return run_models(models, device) | {"default": hashlib.sha256(shapes.encode()).hexdigest()}


def use_attention(folder, device):
    plan = new_plan(device)
    queries, keys, rel_idx = plan.pairs()
    from_pairs = PairPlan.from_pairs(queries.flip(0), keys.flip(0), rel_idx.flip(0), POINTS, POINTS)
    by_signals = plan.with_signals(3 * cloud(device)[0], [TABLE_ROWS] * 3)

    q = uniform(3, POINTS, 2, 4, device=device).requires_grad_()
    table = uniform(4, TABLE_ROWS, 2, 4, 3, device=device).requires_grad_()
    scores = pointops_rpe.dot_prod_with_idx(q, queries, table, rel_idx)
    scores = scores + compat.pointops.attention_step1(q, q, queries, keys)
    weights = pointops_rpe.scatter_softmax(scores, queries.long())
    mixed = pointops_rpe.attention_step2_with_rel_pos_value(
        weights, q, queries, keys, table, rel_idx
    )
    pointops_rpe.check_indices()
    return {
        "from_windows": attend(plan, device),
        "from_pairs": attend(from_pairs, device)[0],
        "with_signals": attend(by_signals, device)[0],
        "single operators": output_and_gradients(mixed, q, table),
    }


def use_geometry(folder, device):
    xyz, offset = cloud(device)
    new_offset = torch.tensor([4, 10], device=device)
    samples = pointops_rpe.farthest_point_sample(xyz, offset, new_offset)
    centres = {"new_xyz": xyz[samples], "new_offset": new_offset}
    indices, distances = pointops_rpe.knn(xyz, offset, 4, **centres)
    return {
        "samples": samples,
        "knn": [indices, distances],
        "ball_query": pointops_rpe.ball_query(xyz, offset, 0.3, 5, **centres).indices,
        "group": pointops_rpe.group(xyz, indices),
        "voxel_grid": pointops_rpe.voxel_grid(xyz, 0.3),
        "knnquery": list(compat.pointops.knnquery(4, xyz, xyz[samples], offset, new_offset)),
    }
