"""Times tfport beside YDF and TensorFlow Text. Each runs with its default threads."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as text
import ydf

from timing import median_ms, print_table, tfport, tfport_bench

random = np.random.default_rng(0)


@dataclass
class Race:
    name: str
    model: Path
    feed: dict[str, Any]
    answer: Any
    peer_ms: float


def forests(folder: Path) -> Iterator[Race]:
    """YDF's time is that of its engine alone on one thread for a single example, and else the better of two ways."""
    ydf.verbose(0)
    numbers = random.standard_normal((20, 10_000)).astype(np.float32)
    data = {f"x{index}": column for index, column in enumerate(numbers)}
    label = np.sin(numbers[:10] * numbers[10:]).sum(0)
    learner = ydf.GradientBoostedTreesLearner(
        label="y", task=ydf.Task.REGRESSION, num_trees=1000, validation_ratio=0.0, subsample=0.2
    )
    model = learner.train({**data, "y": label})
    model.to_tensorflow_saved_model(str(folder / "forest"), mode="tf")
    for count in [1, 100, 10_000]:
        feed = {name: column[:count] for name, column in data.items()}
        engine = model.benchmark(feed, benchmark_duration=1, warmup_duration=0.2, batch_size=min(count, 100))
        peer_ms = min(engine.duration_per_example * count * 1e3, median_ms(partial(model.predict, feed)))
        yield Race(f"1,000 trees, a batch of {count:,}", folder / "forest", feed, model.predict(feed), peer_ms)


def word_pieces(folder: Path) -> Iterator[Race]:
    """The peer is the fast tokenizer in both, and tfport runs the fast one and then the plain one."""
    letters = list("etaoinshrdlu")
    stems = sorted({"".join(random.choice(letters, random.integers(2, 9))) for _ in range(30_000)})
    vocabulary = ["[UNK]", *stems, *(f"##{ending}" for ending in letters + stems[::20])]
    words = np.char.add(random.choice(stems, 40_000), random.choice(["", "", "", "s", "ed", "ion", "x"], 40_000))
    sentences = np.array([" ".join(row) for row in words.reshape(-1, 40)])
    initialiser = tf.lookup.KeyValueTensorInitializer(vocabulary, np.arange(len(vocabulary)))
    plain = text.WordpieceTokenizer(tf.lookup.StaticHashTable(initialiser, -1))
    of_text = text.FastWordpieceTokenizer(vocabulary)
    of_words = text.FastWordpieceTokenizer(vocabulary, no_pretokenization=True)

    def traced(tokenizer: Any) -> Any:
        function = tf.function(lambda texts: tokenizer.tokenize(texts).flat_values, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.string, "texts"))

    for name, own, peer, texts in [
        ("fast WordPiece, 1,000 sentences", of_text, of_text, sentences.astype("S")),
        ("plain WordPiece, 40,000 words", plain, of_words, words.astype("S")),
    ]:
        owner = tf.Module()
        owner.tokenizer = own
        path = folder / name.split()[0]
        tf.saved_model.save(owner, str(path), traced(own))
        run = partial(traced(peer), tf.constant(texts))
        yield Race(name, path, {"texts": texts}, run().numpy(), median_ms(run))


def row(race: Race, folder: Path) -> list[str | float | None]:
    feed, answers = folder / "feed.npz", folder / "answers.npz"
    np.savez(feed, **race.feed)
    tfport("run", race.model, "--feed", feed, "-o", answers)
    (answer,) = np.load(answers).values()
    np.testing.assert_allclose(answer.ravel(), race.answer, rtol=0, atol=1e-4)
    own_ms = tfport_bench(race.model, "--feed", feed)["median_ms"]
    return [race.name, race.peer_ms, own_ms, race.peer_ms / own_ms]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        races = [*forests(Path(scratch)), *word_pieces(Path(scratch))]
        print_table(["Workload", "Its library", "tfport", "Speed-up"], (row(race, Path(scratch)) for race in races))
