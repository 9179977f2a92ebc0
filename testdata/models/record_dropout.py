"""Records `dropout`: Keras 3 layers that step their seeds though they infer, and so draw nothing."""

import json
from pathlib import Path

import keras
import numpy as np


def main() -> None:
    folder = Path(__file__).parent / "dropout"
    keras.utils.set_random_seed(0)
    steps = keras.Input((None, 2), name="steps")
    states = keras.layers.LSTM(2, dropout=0.5, recurrent_dropout=0.5, return_sequences=True)(steps)
    model = keras.Model(steps, {"state": keras.layers.GRU(2, dropout=0.5)(states)})
    feed = np.linspace(-2, 2, 12, dtype=np.float32).reshape(2, 3, 2)
    answers = {"state": model(feed)["state"].numpy().tolist()}
    model.export(str(folder / "model"), verbose=False)
    (folder / "model/fingerprint.pb").unlink()
    (folder / "feed.json").write_text(json.dumps({"steps": feed.tolist()}) + "\n")
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
