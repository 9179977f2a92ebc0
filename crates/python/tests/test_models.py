import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfport

TESTDATA = Path(__file__).parents[3] / "testdata"
TAGGER = TESTDATA / "channels/tagger.yaml"
STRINGS = TESTDATA / "ops/strings.pb"


def graph(folder, *nodes):
    path = folder / "graph.pbtxt"
    path.write_text("\n".join(nodes))
    return path


def node(name, op, *inputs, dtype=None, shape=None):
    text = "".join(f' input: "{operand}"' for operand in inputs)
    if dtype:
        text += f' attr {{ key: "dtype" value {{ type: {dtype} }} }}'
    if shape:
        dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
        text += f' attr {{ key: "shape" value {{ shape {{ {dims} }} }} }}'
    return f'node {{ name: "{name}" op: "{op}"{text} }}'


def unary(folder, op, dtype):
    return tfport.load(graph(folder, node("x", "Placeholder", dtype=dtype), node("y", op, "x")), outputs=["y"])


def test_ports_are_typed_and_a_feed_file_runs():
    model = tfport.load(TAGGER)
    assert tfport.Port("words", "float32", (3, 2)) in model.outputs
    ports = {port.name: port for port in model.inputs}
    assert ports["words/ids"].dtype == "int64"
    assert ports["words/ids"].shape == ports["words/weights"].shape
    outputs = model.run(TESTDATA / "channels/feed.yaml")
    assert outputs["words"].tolist() == [[2, 3], [0, 0], [4, 6.5]]


def test_str_or_bytes_go_in_and_bytes_come_out():
    model = tfport.load(STRINGS, inputs=["upper/in0"], outputs=["upper/out0"])
    assert model.run({"upper/in0": ["é", b"a\0"]})["upper/out0"].tolist() == ["é".encode(), b"A\0"]
    for words in [np.array(["a"]), np.array([b"a"]), np.array(["a"], dtype=object)]:
        assert model.run({"upper/in0": words})["upper/out0"].tolist() == [b"A"]
    with pytest.raises(tfport.Error, match="upper/in0.*int"):
        model.run({"upper/in0": ["a", 1]})


@pytest.mark.parametrize(
    "value",
    [
        np.float32(3),
        np.arange(12, dtype=np.float32).reshape(3, 4).T,
        np.arange(6, dtype=">f4")[::-2],
        np.frombuffer(bytes(9), np.float32, offset=1),
        np.zeros((0, 3), np.float32),
        [[1, 2.5]],
    ],
)
def test_every_layout_of_an_array_is_read(tmp_path, value):
    np.testing.assert_array_equal(
        unary(tmp_path, "Neg", "DT_FLOAT").run({"x": value})["y"], -np.float32(value), strict=True
    )


def test_numbers_convert_only_without_loss(tmp_path):
    model = unary(tmp_path, "Identity", "DT_INT64")
    assert model.run({"x": [2**63 - 1]})["y"].tolist() == [2**63 - 1]
    for wrong in [[1.5], [2**64], [[1], [2, 3]], [1j]]:
        with pytest.raises(tfport.Error):
            model.run({"x": wrong})
    assert unary(tmp_path, "Neg", "DT_BFLOAT16").run({"x": 1.5})["y"] == np.float32(-1.5)


def test_outputs_are_the_callers_own(tmp_path):
    x = np.ones(1000, np.float32)
    unary(tmp_path, "Identity", "DT_FLOAT").run({"x": x})["y"][:] = 5
    assert (x == 1).all()
    model = unary(tmp_path, "Neg", "DT_FLOAT")
    first = model.run({"x": x})["y"]
    assert not first.flags.owndata, "a computed output is not copied"
    first *= 3
    assert (model.run({"x": x})["y"] == -1).all()
    assert (first == -3).all()


def test_threads_share_a_model(tmp_path):
    model = unary(tmp_path, "Neg", "DT_INT64")
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda n: model.run({"x": np.full(50_000, n)})["y"].sum(), range(40)))
    assert sums == [-50_000 * n for n in range(40)]


def test_an_error_has_its_node_and_its_help():
    model = tfport.load(TESTDATA / "ops/segments.pb", outputs=["bag_outside/out0"])
    feed = dict(zip(sorted(port.name for port in model.inputs), [np.ones((4, 3)), [4], [0]], strict=True))
    with pytest.raises(tfport.Error) as raised:
        model.run(feed)
    for error in [raised.value, pickle.loads(pickle.dumps(raised.value))]:
        assert error.message == "id 4 at position 0 is outside a table of 4 rows"
        assert (error.node, error.op) == ("bag_outside/SparseSegmentSum", "SparseSegmentSum")
        assert error.help == "this table accepts ids 0 to 3"


def test_options_are_those_of_the_command_line(tmp_path):
    inputs = [node(name, "Placeholder", dtype="DT_FLOAT") for name in "xk"]
    path = graph(tmp_path, *inputs, node("y", "Mul", "x", "k"))
    model = tfport.load(path, inputs=["x"], outputs=["y"], shape={"x": ["batch", 2]}, set={"k": np.float32(3)})
    assert model.inputs == (tfport.Port("x", "float32", ("batch", 2)),)
    assert model.run({"x": [[1, 2]]})["y"].tolist() == [[3, 6]]
    with pytest.raises(TypeError, match="sigature"):
        tfport.load(path, sigature="s")
    with pytest.raises(tfport.Error, match="memory_limit"):
        tfport.load(path, memory_limit="plenty")


def test_check_lists_every_problem(tmp_path, capfd):
    assert tfport.check(TAGGER, weights=True) == []
    source = node("x", "Placeholder", dtype="DT_FLOAT", shape=[2])
    path = graph(tmp_path, source, node("a", "Frobnicate", "x"), node("b", "Defrobnicate", "x"))
    assert sorted(problem.node for problem in tfport.check(path, outputs=["a", "b"])) == ["a", "b"]
    assert capfd.readouterr().out == ""


def test_a_cut_model_converts_and_encodes(tmp_path):
    options = {"inputs": ["hash_legacy/in0"], "outputs": ["hash_legacy/out0"]}
    with pytest.raises(tfport.Error) as raised:
        tfport.convert(STRINGS, to="onnx", output=tmp_path / "m.onnx", **options)
    assert "give `cut=True`" in raised.value.help
    assert raised.value.kind == "needs_cut"
    conversion = tfport.convert(STRINGS, tmp_path / "m.onnx", cut=True, opset=17, **options)
    assert all(file.is_file() for file in conversion.files)
    feed = {"hash_legacy/in0": ["a", "b"]}
    (encoded,) = tfport.encode(conversion.manifest, feed).values()
    np.testing.assert_array_equal(encoded, tfport.load(STRINGS, **options).run(feed)["hash_legacy/out0"])


def test_a_remedy_is_a_keyword_that_works(tmp_path):
    path = graph(tmp_path, node("x", "Placeholder", dtype="DT_FLOAT"), node("y", "Neg", "x"))
    with pytest.raises(tfport.Error) as raised:
        tfport.convert(path, tmp_path / "m.onnx")
    assert raised.value.help == 'give its shape, such as `shape={"x:0": "?,128"}`'
    assert pickle.loads(pickle.dumps(raised.value)).kind == "conversion"
    tfport.convert(path, tmp_path / "m.onnx", shape={"x:0": "?,128"})


def test_encode_is_told_where_the_original_has_moved(tmp_path):
    model = shutil.copytree(TESTDATA / "models/two_tower/model", tmp_path / "model")
    options = {"name": "m", "schema": "s", "bind": {"item_topic": "attribute(topic)"}, "precompute": True}
    manifest = tfport.convert(model, tmp_path / "app", to="vespa", **options).manifest
    feed = TESTDATA / "models/two_tower/feed.json"
    before = tfport.encode(manifest, feed)
    moved = model.rename(tmp_path / "moved")
    with pytest.raises(tfport.Error, match="say where it is with `model`"):
        tfport.encode(manifest, feed)
    assert tfport.encode(manifest, feed, model=moved) == before


def test_options_may_be_spelled_as_text(tmp_path):
    source = node("x", "Placeholder", dtype="DT_FLOAT")
    path = graph(tmp_path, source, node("y", "Neg", "x"), node("z", "Abs", "x"))
    for options in [{"inputs": "x[2,n]"}, {"inputs": ["x"], "shape": {"x": "2,n"}}]:
        model = tfport.load(path, outputs="y, z", memory_limit="1MiB", signature=None, **options)
        assert model.inputs == (tfport.Port("x", "float32", (2, "n")),)
        assert [port.name for port in model.outputs] == ["y", "z"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "give `to`"),
        ({"to": "tflite"}, "`to` must be"),
        ({"to": "triton"}, "needs `name`"),
        ({"to": "vespa", "name": "m"}, "needs `schema`"),
        ({"to": "onnx", "engine": "onnx"}, '`engine` needs to="triton" or to="vespa"'),
        ({"to": "onnx", "opset": 9}, "opset 9"),
        ({"to": "vespa", "name": "m", "schema": "s", "precompute": True}, "needs `bind`"),
        ({"to": "vespa", "name": "m", "schema": "s", "constants": "text"}, "`constants` must be"),
    ],
)
def test_wrong_options_are_named_as_keywords(tmp_path, options, problem):
    with pytest.raises(tfport.Error, match=problem):
        tfport.convert(TAGGER, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (
            {"to": "triton", "opset": 17, "max_batch_size": 8, "unchecked_ids": True},
            "--to triton --opset 17 --max-batch-size 8 --unchecked-ids",
        ),
        (
            {"to": "vespa", "schema": "s", "constants": "json", "bind": {"item_price": "attribute(price)"}},
            "--to vespa --schema s --constants json --bind item_price=attribute(price)",
        ),
        ({"to": "vespa", "schema": "s", "engine": "onnx"}, "--to vespa --schema s --engine onnx"),
    ],
)
def test_keywords_write_what_flags_do(tmp_path, options, flags):
    model = TESTDATA / "models/two_tower/model"
    conversion = tfport.convert(model, tmp_path / "a", name="m", **options)
    command = [sys.executable, "-m", "tfport", "convert", model, "--name", "m", "-o", tmp_path / "b", *flags.split()]
    subprocess.run(command, check=True)
    assert conversion.manifest in conversion.files
    for file in conversion.files:
        assert file.read_bytes() == (tmp_path / "b" / file.relative_to(tmp_path / "a")).read_bytes()


def test_the_command_is_installed():
    command = [Path(sys.executable).parent / "tfport", "run", TAGGER]
    printed = subprocess.check_output([*command, "--feed", TESTDATA / "channels/feed.yaml"])
    assert json.loads(printed)["labels"] == [9, 7]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1


def test_the_ranker_gives_the_answers_of_tensorflow():
    feed, answers = (
        json.loads((TESTDATA / "models/ranker" / name).read_text()) for name in ["feed.json", "answers.json"]
    )
    np.testing.assert_allclose(tfport.load(TESTDATA / "models/ranker/model").run(feed)["score"], answers["score"], 1e-5)


def test_state_lasts_from_run_to_run_unless_one_fails():
    model = tfport.load(TESTDATA / "models/counter/model")
    with ThreadPoolExecutor(4) as pool:
        totals = sorted(pool.map(lambda _: int(model.run({"keys": [1]})["total"]), range(20)))
    assert totals == list(range(11, 31))
    with pytest.raises(tfport.Error, match="empty key"):
        model.run({"keys": [3, 0]})
    model.run({"keys": [1]})["total"][...] = 0
    assert model.run({"keys": [1]})["total"] == 32


def test_a_vespa_feed_is_a_dict_of_literals_per_example(tmp_path):
    ranker = TESTDATA / "models/ranker"
    conversion = tfport.convert(ranker / "model", tmp_path / "app", to="vespa", name="ranker", schema="item")
    examples = tfport.encode(conversion.manifest, ranker / "feed.json")
    assert len(examples) == len(tfport.load(ranker / "model").run(ranker / "feed.json")["score"])
    assert all(feature.startswith("query(") for feature in examples[0])


def test_a_vespa_request_needs_only_the_inputs_of_the_query(tmp_path):
    model = TESTDATA / "models/retriever/model"
    bind = {"item": "attribute(item)", "tag_ids": "attribute(tags)"}
    options = {"name": "m", "schema": "doc", "outputs": ["click"], "bind": bind, "precompute": True}
    conversion = tfport.convert(model, tmp_path / "app", to="vespa", retrieve="click", **options)
    first, second = tfport.encode_queries(conversion.manifest, {"user": [1, 4]})
    assert first["ranking.profile"] == "m" and "nearestNeighbor" in first["yql"]
    assert len(first["input.query(m_query_vector)"]) == 4 and first != second
    assert conversion.cells_per_document > 0
    with pytest.raises(tfport.Error):
        tfport.encode_queries(conversion.manifest, {"user": [5]})


def test_a_loaded_model_outlives_its_file_or_says_why_not(tmp_path):
    nodes = node("x", "Placeholder", dtype="DT_FLOAT", shape=[-1]), node("y", "Neg", "x")
    small = tfport.load(path := graph(tmp_path, *nodes))
    path.write_text("")
    assert small.run({"x": [1]})["y:0"].tolist() == [-1]

    mapped = tfport.load(path := graph(tmp_path, *nodes, "#" * (2 << 20)))
    path.write_text("")
    with pytest.raises(tfport.Error, match="has changed since the model was loaded"):
        mapped.run({"x": [1]})
