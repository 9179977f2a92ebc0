"""Decision forests. YDF trains them, and the ops of TensorFlow Decision Forests give the answers."""

import gzip
import json
import shutil
import struct
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_decision_forests as tfdf
import ydf
from tensorflow_decision_forests.tensorflow.ops.inference import op
from yggdrasil_decision_forests.model.decision_tree import decision_tree_pb2
from yggdrasil_decision_forests.model.gradient_boosted_trees import gradient_boosted_trees_pb2

from recorder import Array, Family

FOLDER = Path("forests")
ROWS = 600
# More than the runtime takes in one block, with a rest that it takes one by one.
FED = 67
Boosted, Random, Task = ydf.GradientBoostedTreesLearner, ydf.RandomForestLearner, ydf.Task


def training_data(rng: np.random.Generator) -> dict[str, Any]:
    a, b, c = np.round(rng.standard_normal((3, ROWS)), 1).astype(np.float32)
    few, many, flag = rng.integers(0, 6, ROWS), rng.integers(0, 90, ROWS) ** 2 // 40, rng.random(ROWS) < 0.4
    words = [list(rng.choice(list("pqrstuvw"), rng.integers(0, 4), replace=False)) for _ in range(ROWS)]
    lacks_c, lacks_few = rng.random((2, ROWS)) < 0.2
    y = a - b * c + few % 2 + 5 * (many == 0) + flag + 2 * lacks_c - 3 * lacks_few
    y += [2 * ("p" in row or "t" in row) for row in words]
    return {
        "a": np.where(rng.random(ROWS) < 0.1, np.nan, a),
        "b": b,
        "c": np.where(lacks_c, np.nan, c),
        "few": np.where(lacks_few, "", few.astype(str)),
        "many": many.astype(str),
        "flag": flag,
        "words": words,
        "value": y,
        "count": np.abs(y).round(),
        "grade": np.clip(y, 0, 4).astype(int),
        "binary": y > 1,
        "colour": np.array(["red", "green", "blue"])[np.digitize(y, [0, 2])],
        "group": np.arange(ROWS) // 10,
        "treated": rng.integers(0, 2, ROWS),
    }


def records(name: str) -> list[bytes]:
    """The nodes of a saved forest, each with its length in front."""
    content = (FOLDER / f"{name}.nodes-00000-of-00001").read_bytes()
    content = gzip.decompress(content[8:]) if content[4] else content[8:]
    found = []
    while content:
        end = 4 + struct.unpack("<I", content[:4])[0]
        found.append(content[:end])
        content = content[end:]
    return found


def condition_kinds(name: str) -> set[str]:
    return {decision_tree_pb2.Node.FromString(r[4:]).condition.condition.WhichOneof("type") for r in records(name)}


def repack(name: str) -> None:
    """Divides the nodes into three compressed shards, as the library does only for a huge forest."""
    nodes = records(name)
    (FOLDER / f"{name}.nodes-00000-of-00001").unlink()
    for shard in range(3):
        part = b"".join(nodes[shard * len(nodes) // 3 : (shard + 1) * len(nodes) // 3])
        (FOLDER / f"{name}.nodes-{shard:05}-of-00003").write_bytes(b"BS\1\0\1\0\0\0" + gzip.compress(part, mtime=0))
    path = FOLDER / f"{name}.gradient_boosted_trees_header.pb"
    header = gradient_boosted_trees_pb2.Header.FromString(path.read_bytes())
    header.num_node_shards = 3
    path.write_bytes(header.SerializeToString())


def feeds(rng: np.random.Generator, model: Any, rows: int) -> dict[str, Array]:
    """The operands that the model reads, with missing values, unknown ids, and numbers at its thresholds."""
    columns = [model.data_spec().columns[index] for index in model.input_features_col_idxs()]

    def of(*types: int) -> list[Any]:
        return [column for column in columns if column.type in types]

    numbers = [np.nan, np.nan, np.inf, -np.inf, *np.arange(-30, 30) / 20]
    counts = [column.categorical.number_of_unique_values for column in of(4)]
    banks = {
        "numerical_features": rng.choice(numbers, (rows, len(of(1, 9)))).astype(np.float32),
        "boolean_features": rng.choice([0, 1, np.nan], (rows, len(of(7)))).astype(np.float32),
        "categorical_int_features": np.array([rng.integers(-2, count + 1, rows) for count in counts], np.int32).T,
    }
    banks = {name: bank for name, bank in banks.items() if bank.ndim == 2 and bank.shape[1]}
    if sets := len(of(5)):
        cells = [[-1] if cell % 7 == 3 else sorted(rng.integers(0, 9, cell % 4)) for cell in range(rows * sets)]
        banks["categorical_set_int_features_values"] = np.concatenate(cells).astype(np.int32)
        banks["categorical_set_int_features_row_splits_dim_1"] = np.cumsum([0, *map(len, cells)])
        banks["categorical_set_int_features_row_splits_dim_2"] = np.arange(rows + 1) * sets
    return banks


def ask(family: Family, case: str, name: str, banks: dict[str, Array], width: int, how: str = "predict") -> None:
    def function(*given: Any) -> Any:
        operands = {
            "numerical_features": tf.zeros([0, 0]),
            "boolean_features": tf.zeros([0, 0]),
            "categorical_int_features": tf.zeros([0, 0], tf.int32),
            "categorical_set_int_features_values": tf.zeros([0], tf.int32),
            "categorical_set_int_features_row_splits_dim_1": tf.zeros([1], tf.int64),
            "categorical_set_int_features_row_splits_dim_2": tf.zeros([1], tf.int64),
            **dict(zip(banks, given, strict=True)),
        }
        if how == "by_name":
            with tf.control_dependencies(
                [op.SimpleMLLoadModelFromPath(model_identifier=case, path=f"{FOLDER}/{name}")]
            ):
                return op.SimpleMLInferenceOp(**operands, model_identifier=case, dense_output_dim=width)[0]
        handle = op.SimpleMLCreateModelResource()
        types = ["LEAVES"] if how == "leaves" else []
        loaded = op.SimpleMLLoadModelFromPathWithHandle(
            model_handle=handle, path=str(FOLDER), file_prefix=f"{name}.", output_types=types
        )
        with tf.control_dependencies([loaded]):
            if how == "leaves":
                return op.SimpleMLInferenceLeafIndexOpWithHandle(**operands, model_handle=handle)
            results = op.SimpleMLInferenceOpWithHandle(**operands, model_handle=handle, dense_output_dim=width)
            return results[1] if how == "names" else results[0]

    family.case(case, function, *banks.values())


def record(family: Family) -> None:
    ydf.verbose(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    data = training_data(family.rng)
    plain = ["a", "b", "c", "few", "many", "flag"]

    def train(name: str, learner: Any, width: int = 1, features: Any = plain, rows: int = 12, **options: Any) -> Any:
        options = {"max_depth": 4, "pure_serving_model": True, **options}
        if learner is not ydf.CartLearner:
            options.setdefault("num_trees", 3)
        if learner is Boosted:
            options["validation_ratio"] = 0.0
        model = learner(features=features, **options).train(data)
        model.save(str(FOLDER), ydf.ModelIOOptions(file_prefix=f"{name}."))
        if name == "packed":
            repack(name)
        ask(family, name, name, feeds(family.rng, model, rows), width)
        return model

    value = {"label": "value", "task": Task.REGRESSION}
    grade = {"label": "grade", "task": Task.RANKING, "ranking_group": "group"}
    model = train("regression", Boosted, **value, rows=FED, num_trees=10)
    ask(family, "no_examples", "regression", feeds(family.rng, model, 0), 1)
    ask(family, "leaves", "regression", feeds(family.rng, model, 12), 1, "leaves")
    model.save(str(FOLDER / "unprefixed"))
    ask(family, "by_name", "unprefixed", feeds(family.rng, model, 3), 1, "by_name")
    train("absolute_error", Boosted, **value, loss="MEAN_AVERAGE_ERROR")
    train("poisson", Boosted, label="count", task=Task.REGRESSION, loss="POISSON")
    train("lambda_mart", Boosted, **grade)
    train("xe_ndcg", Boosted, **grade, loss="XE_NDCG_MART")
    train("binary", Boosted, 2, label="binary")
    train("focal", Boosted, 2, label="binary", loss="BINARY_FOCAL_LOSS")
    train("binary_logit", Boosted, 1, label="binary", apply_link_function=False)
    model = train("classes", Boosted, 3, label="colour")
    ask(family, "class_names", "classes", feeds(family.rng, model, 1), 3, "names")
    train("class_logits", Boosted, 3, label="colour", apply_link_function=False)
    train("packed", Boosted, **value)
    model = train("conditions", Boosted, **value, rows=FED, max_depth=6, allow_na_conditions=True)
    ask(family, "leaves_of_conditions", "conditions", feeds(family.rng, model, 30), 1, "leaves")
    train("local_imputation", Boosted, **value, rows=30, missing_value_policy="LOCAL_IMPUTATION")
    train("discretised", Boosted, **value, rows=30, discretize_numerical_columns=True, num_discretized_numerical_bins=9)
    oblique = {"split_axis": "SPARSE_OBLIQUE", "sparse_oblique_weights": "CONTINUOUS"}
    train("oblique", Boosted, **value, **oblique, features=["a", "b", "c", "few"], rows=FED)
    train("sets", Boosted, **value, features=["a", ("words", ydf.Semantic.CATEGORICAL_SET)], rows=30)
    train("winners", Random, 3, label="colour", rows=30)
    train("shares", Random, 3, label="colour", winner_take_all=False)
    train("binary_votes", Random, 2, label="binary")
    train("deep", Random, **value, features=plain[:4], rows=FED, num_trees=1, max_depth=13, min_examples=1)
    train("cart", ydf.CartLearner, 3, label="colour")
    train("stumps", Boosted, **value, max_depth=1)
    data["outcome"] = data["binary"].astype(int)
    train(
        "uplift", Random, features=plain[:4], label="outcome", task=Task.CATEGORICAL_UPLIFT, uplift_treatment="treated"
    )
    train("isolation", ydf.IsolationForestLearner, features=["a", "b", "c"])

    kinds = set().union(
        *map(condition_kinds, ["conditions", "regression", "discretised", "oblique", "sets", "winners"])
    )
    # A leaf has no condition, and TensorFlow cannot feed the one kind that is left.
    assert len(kinds - {None}) == 7, kinds
    save_whole_model(data)


def save_whole_model(data: dict[str, Any]) -> None:
    """A SavedModel with a forest of each library, and the code that each puts in front of it."""
    folder = Path("../addons/forests")
    shutil.rmtree(folder, ignore_errors=True)
    columns = {name: data[name] for name in ["a", "b", "few"]}
    module = tf.Module()
    module.keras = tfdf.keras.RandomForestModel(num_trees=3, max_depth=4, verbose=0)
    module.keras.fit(tf.data.Dataset.from_tensor_slices((columns, data["grade"])).batch(100), verbose=0)
    learner = Boosted(label="value", task=Task.REGRESSION, features=list(columns), num_trees=3, max_depth=4)
    module.exported = learner.train(data).to_tensorflow_function()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)] * 2 + [tf.TensorSpec([None], tf.string)])
    def serve(a: Any, b: Any, few: Any) -> Any:
        features = {"a": a, "b": b, "few": few}
        return {"grades": module.keras(features), "value": module.exported(features)}

    tf.saved_model.save(module, str(folder / "model"), serve)
    (folder / "model/fingerprint.pb").unlink()
    feed = {"a": [0.5, -1.25, 2.0, 0.0], "b": [1.0, 0.25, -0.75, 0.0], "few": ["1", "", "unseen", "4"]}
    answers = serve(*map(tf.constant, feed.values()))
    (folder / "feed.json").write_text(json.dumps(feed) + "\n")
    (folder / "answers.json").write_text(json.dumps({k: v.numpy().tolist() for k, v in answers.items()}) + "\n")
