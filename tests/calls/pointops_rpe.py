import torch
from tests.calls import pointops_rpe_pointcept, pointops_rpe_v3

from kernelyard.pointops_rpe import PairPlan, StratifiedTransformer, WindowAttention, compat, knn
from kernelyard_testing import surveys

POINTS, HEADS, HEAD_SIZE, CHANNELS, NEIGHBOURS, ROWS = 6, 2, 2, 4, 3, 8
PAIRS = 2 * POINTS
WINDOW = {"window_size": 0.5, "quant_size": 0.25}
MODEL = {"depths": (1, 1), "channels": CHANNELS, "num_heads": HEADS, **WINDOW}


def random(shape, names):
    return {name: torch.rand(shape) for name in names.split()}


def for_attention(name):
    queries, keys = torch.arange(PAIRS).int() // 2, torch.randint(POINTS, [PAIRS]).int()
    rel_idx, starts = torch.randint(ROWS, (PAIRS, 3)).int(), torch.arange(0, PAIRS + 1, 2).int()
    per_point, per_pair = (POINTS, HEADS, HEAD_SIZE), (PAIRS, HEADS)
    plan = PairPlan.from_pairs(queries, keys, rel_idx, POINTS, POINTS)
    return {
        **random(per_point, "q k v grad_q grad_k grad_v"),
        **random(per_pair, "attn grad_attn src"),
        **random(per_point if "step2" in name else per_pair, "output grad_out"),
        **random((ROWS, *per_point[1:], 3), "table table_q table_k table_v"),
        **random((ROWS, *per_point[1:], 3), "grad_table grad_table_q grad_table_k"),
        **dict.fromkeys(["index", "index0", "index_0", "index_q"], queries),
        **dict.fromkeys(["index1", "index_1", "index_k", "sort_indices"], keys),
        **dict.fromkeys(
            ["offsets", "index0_offsets", "index_q_offsets", "rel_idx_offsets"], starts
        ),
        **dict.fromkeys(["N", "num_queries", "num_keys"], POINTS),
        **{"M": PAIRS, "h": HEADS, "d": HEAD_SIZE, "C": CHANNELS, "T": ROWS, "n_max": 2},
        "rel_idx": rel_idx,
        "plan": plan,
        "PairPlan": lambda: plan,
        "signals": torch.rand(POINTS, 2),
        "table_lengths": [4, 4],
        "device": "cpu",
    }


def for_geometry(name):
    xyz, ends = torch.rand(POINTS, 3), torch.tensor([POINTS]).int()
    neighbours = knn(xyz, ends, NEIGHBOURS)
    per_point, per_neighbour = (POINTS, CHANNELS), (POINTS, NEIGHBOURS, CHANNELS)
    known = {
        **dict.fromkeys(["xyz", "new_xyz", "coords", "pos"], xyz),
        **dict.fromkeys(["offset", "new_offset"], ends),
        **dict.fromkeys(["idx", "indices"], neighbours.indices),
        **dict.fromkeys(["n", "m"], POINTS),
        **dict.fromkeys(["nsample", "count"], NEIGHBOURS),
        **random(per_point, "feat feats features input input1 input2"),
        **random(per_point, "grad_input grad_input1 grad_input2"),
        **random(per_neighbour, "position weight grad_position grad_weight"),
        **random([POINTS], "tmp"),
        **{"b": 1, "c": CHANNELS, "w": CHANNELS, "radius": 0.5, "size": 0.5},
        "neighbours": neighbours,
        "dist2": neighbours.distances.clone(),
        "batch": torch.zeros(POINTS, dtype=torch.int64),
        "start": torch.zeros(3),
        "sparse_idx": torch.tensor([0, 3]),
    }
    if any(word in name for word in ("knn", "ball_query", "interpolation")):
        known["k"] = NEIGHBOURS
    if "grouping" in name or "subtraction" in name:
        known |= random(per_neighbour, "output grad_output")
    if "interpolation" in name or "aggregation" in name:
        known |= random(per_point, "output grad_output")
    if "interpolation" in name:
        known |= random((POINTS, NEIGHBOURS), "weight")
    if "furthestsampling" in name:
        known["idx"] = torch.zeros(POINTS, dtype=torch.int32)
    if "queryandgroup" in name:
        known["idx"] = None
    if name == "StratifiedTransformer.forward":
        known["offset"] = None
    return known


def for_surveys(name, folder):
    from kernelyard.pointops_rpe import lidar

    tiles = [surveys.save(surveys.town(side=3), folder / "tile.las")]
    model = lidar.train(tiles, steps=1, batch=1, device="cpu")
    model.save(folder / "survey.model")
    return {
        **{"tiles": tiles, "model": model, "steps": 1, "batch": 1, "device": "cpu"},
        **{"path": folder / "survey.model", "output": folder / "labelled.las"},
        "Model": lambda: model,
        "Scores": lambda: lidar.evaluate(model, tiles, device="cpu"),
    }


def arguments(name, folder):
    if pointops_rpe_pointcept.serves(name):
        return pointops_rpe_pointcept.arguments(name)
    if pointops_rpe_v3.serves(name):
        return pointops_rpe_v3.arguments(name)
    if name.startswith("lidar."):
        return for_surveys(name, folder)
    layer = compat.WindowAttention if name.startswith("compat") else WindowAttention
    return {
        **for_attention(name),
        **for_geometry(name),
        **MODEL,
        **dict.fromkeys(["in_channels", "num_classes", "embed_channels"], CHANNELS),
        "dim": 0 if name == "scatter_softmax" else CHANNELS,
        "WindowAttention": lambda: layer(CHANNELS, num_heads=HEADS, **WINDOW),
        "StratifiedTransformer": lambda: StratifiedTransformer(CHANNELS, 2, **MODEL),
    }
