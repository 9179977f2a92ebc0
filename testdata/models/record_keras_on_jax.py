"""Records `keras_on_jax`: an export that writes back its batch norm's statistics and its dropout's seed, unchanged."""

import json
import os
from pathlib import Path

import numpy as np

os.environ["KERAS_BACKEND"] = "jax"


def main() -> None:
    import jax
    import keras

    # Otherwise each op carries the path of the file that made it.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    folder = Path(__file__).parent / "keras_on_jax"
    keras.utils.set_random_seed(0)
    features = keras.Input((5,), name="features")
    normalised = keras.layers.BatchNormalization(moving_mean_initializer="normal")(features)
    model = keras.Model(features, {"score": keras.layers.Dense(1, "sigmoid")(keras.layers.Dropout(0.5)(normalised))})
    feed = np.linspace(-2, 2, 10, dtype=np.float32).reshape(2, 5)
    answers = {"score": np.asarray(model(feed)["score"]).tolist()}
    model.export(str(folder / "model"), verbose=False, jax2tf_kwargs={"with_gradient": False})
    (folder / "model/fingerprint.pb").unlink()
    (folder / "feed.json").write_text(json.dumps({"features": feed.tolist()}) + "\n")
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
