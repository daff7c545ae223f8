"""Simulates how often the reported 95% intervals contain the population value.

    python benchmarks/interval_coverage.py --samples 120

Each cell is the coverage, with the mean interval width in parentheses.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, softmax

from medswarm.evaluation.bootstrap import create_mean_statistic, estimate_difference, estimate_metrics
from medswarm.evaluation.classification import (
    compute_classification_metrics,
    create_balanced_accuracy_statistic,
)
from medswarm.evaluation.results import Estimate
from medswarm.evaluation.significance import SeedMean

POPULATION_SIZE = 60_000
DESIGNS = {  # class priors, and images per group
    "balanced": ((1 / 3, 1 / 3, 1 / 3), 1),
    "imbalanced": ((0.7, 0.2, 0.1), 1),
    "groups of 4": ((0.5, 0.3, 0.2), 4),
}
SIGNALS = {"middling": 1.2, "high": 2.8}  # the logit margin; accuracy is about 0.68 and 0.96


@dataclass(frozen=True)
class Scenario:
    class_priors: tuple[float, ...]
    images_per_group: int
    signal: float

    def simulate_estimates(
        self, image_count: int, seed: int, is_population: bool = False
    ) -> dict[str, Estimate]:
        """Sample a test set that has every class, and estimate each metric on it."""
        generator, class_count = np.random.default_rng(seed), len(self.class_priors)
        groups = np.arange(image_count) // self.images_per_group
        targets = np.zeros(image_count, dtype=int)
        while len(set(targets)) < class_count:
            targets = generator.choice(class_count, groups[-1] + 1, p=self.class_priors)[groups]

        def sample_noise(*shape: int) -> np.ndarray:
            """Return standard normal noise [images, *shape] with a correlation of 0.64 within a group."""
            group_noise, image_noise = generator.normal(size=(2, image_count, *shape))
            return 0.8 * group_noise[groups] + 0.6 * image_noise

        noise = sample_noise(class_count)
        logits = self.signal * np.eye(class_count)[targets] + noise
        predicted = logits.argmax(1)
        weaker = (
            0.85 * self.signal * np.eye(class_count)[targets] + 0.8 * noise + 0.6 * sample_noise(class_count)
        ).argmax(1)
        # Jaccard indices are skewed: 4% of the masks are complete failures.
        jaccards = expit(0.7 * (self.signal + sample_noise())) * (sample_noise() < 1.75)
        group_ids = (
            [""] * image_count if is_population else list(map(str, groups))
        )  # one group skips the bootstrap
        class_names = list(map(str, range(class_count)))
        metrics = compute_classification_metrics(
            targets, predicted, softmax(logits, 1), class_names, group_ids, seed
        )
        first, second = (
            create_balanced_accuracy_statistic(targets, labels) for labels in (predicted, weaker)
        )
        seed_mean = SeedMean.from_values(
            np.tile(predicted == targets, (3, 1)).astype(float), targets, group_ids
        )
        return {
            "Accuracy": metrics["accuracy"],
            "Balanced accuracy": metrics["balanced_accuracy"],
            "AUC": metrics["auc"],
            "Jaccard": estimate_metrics({"": create_mean_statistic(jaccards)}, group_ids, seed)[""],
            "Rarest class's sensitivity": metrics.by_class[class_names[-1]]["sensitivity"],
            "Paired difference": estimate_difference(first, second, group_ids, seed),
            "Comparison": Estimate(seed_mean.value, seed_mean.compute_interval()),
        }

    def measure_coverage(self, image_count: int, sample_count: int) -> dict[str, tuple[float, float]]:
        """Return each metric's coverage and mean interval width over `sample_count` test sets."""
        population = self.simulate_estimates(POPULATION_SIZE, seed=0, is_population=True)
        samples = [self.simulate_estimates(image_count, seed) for seed in range(1, sample_count + 1)]
        results = {}
        for name, expected in population.items():
            lows, highs = np.transpose([sample[name].interval for sample in samples])
            results[name] = (
                np.mean((lows <= expected.value) & (expected.value <= highs)),
                np.mean(highs - lows),
            )
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=120, help="test sets per row")
    sample_count = parser.parse_args().samples
    for row, (image_count, design, scores) in enumerate(product((20, 50, 200), DESIGNS, SIGNALS)):
        results = Scenario(*DESIGNS[design], SIGNALS[scores]).measure_coverage(image_count, sample_count)
        if row == 0:
            print(
                f"| Images | Design | Scores | {' | '.join(results)} |\n" + "|---" * (3 + len(results)) + "|"
            )
        cells = " | ".join(f"{coverage:.0%} ({width:.2f})" for coverage, width in results.values())
        print(f"| {image_count} | {design} | {scores} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
