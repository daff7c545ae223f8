import numpy as np
import pytest

from medswarm.data.sample import Sample


@pytest.fixture(scope="session")
def create_predictions():
    """Return a factory of a model card, samples, and predictions with an accuracy of about 2/3."""

    def create_outputs(classes, image_count=120, metadata=lambda number: {}):
        generator = np.random.default_rng(0)
        targets = np.arange(image_count) % len(classes)
        votes = generator.random((image_count, len(classes))) + 0.5 * np.eye(len(classes))[targets]
        samples = [
            Sample(str(n), f"scan{n}.png", label=classes[label], group=f"P{n // 2:03}", metadata=metadata(n))
            for n, label in enumerate(targets)
        ]
        predictions = {
            sample.image: {
                "label": classes[row.argmax()],
                "probabilities": dict(zip(classes, (row / row.sum()).tolist(), strict=True)),
            }
            for sample, row in zip(samples, votes, strict=True)
        }
        calibration = {"natural_shares": [1 / len(classes)] * len(classes)}
        card = {
            "preprocess": {"resize": "pad", "steps": []},
            "frame": [64, 48],
            "segmenter": None,
            "classifier": {
                "name": "cnn",
                "target_kind": "multiclass",
                "classes": classes,
                "validation": 0.5,
                "calibration": calibration,
            },
            "provenance": {},
        }
        return card, samples, predictions

    return create_outputs
