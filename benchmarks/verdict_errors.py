"""Simulates the optimizer comparison's false positive rate, and its power to detect a true difference.

    python benchmarks/verdict_errors.py --studies 1000

Each experiment has a random effect per seed, shared by validation and test, and one per test group, shared
by all seeds.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from medswarm.config.comparison import CompareParams
from medswarm.evaluation.significance import ERROR_RATE, PairedTest, compare_pairs, find_winner


@dataclass(frozen=True)
class Scenario:
    experiment_count: int = 4
    seed_count: int = CompareParams().seeds
    group_count: int = 300
    images_per_group: int = 2
    class_priors: tuple[float, ...] = (0.5, 0.3, 0.2)
    seed_std: float = 0.02  # standard deviations of the accuracy
    group_std: float = 0.1
    effect_size: float = 0.0  # added to the first experiment's accuracy

    def simulate_study(self, generator: np.random.Generator) -> list[PairedTest]:
        groups = np.arange(self.group_count).repeat(self.images_per_group)
        targets = generator.choice(len(self.class_priors), self.group_count, p=self.class_priors)[groups]
        accuracy = generator.normal(0.65, self.seed_std, (self.experiment_count, self.seed_count))
        accuracy[0] += self.effect_size
        difficulty = generator.normal(0, 0.05, self.group_count)
        effects = generator.normal(difficulty, self.group_std, (self.experiment_count, 1, self.group_count))
        is_correct = (
            generator.random((*accuracy.shape, len(groups))) < accuracy[..., None] + effects[..., groups]
        )
        ranking = np.argsort(-generator.normal(accuracy, 0.02).mean(1))
        return compare_pairs({"": {str(index): is_correct[index] for index in ranking}}, targets, groups)[""]

    def measure_rates(self, study_count: int) -> dict[str, float]:
        generator = np.random.default_rng(0)
        studies = [self.simulate_study(generator) for _ in range(study_count)]
        return {
            "winner": np.mean([find_winner(tests) is not None for tests in studies]),
            "difference": np.mean([any(test.better for test in tests) for tests in studies]),
            "power": np.mean([find_winner(tests) == "0" for tests in studies]),
        }


SCENARIOS = {
    "4 experiments, 5 seeds, 300 groups": Scenario(),
    "2 experiments, 3 seeds, high seed variance": Scenario(2, 3, seed_std=0.08, group_std=0),
    "2 experiments, 20 seeds, 12 large groups": Scenario(
        2, 20, group_count=12, images_per_group=50, seed_std=0
    ),
    "4 experiments, a rare class": Scenario(class_priors=(0.8, 0.17, 0.03)),
    "16 experiments, 57 images": Scenario(16, group_count=57, images_per_group=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    count = parser.parse_args().studies
    print(f"{count} null studies, and {count // 5} per effect size. Nominal error rate: {ERROR_RATE:.0%}.\n")
    print("| Study | Null: a winner | Null: any difference | Power at 0.1 | Power at 0.2 |")
    print("|---" * 5 + "|")
    for name, scenario in SCENARIOS.items():
        null = scenario.measure_rates(count)
        powers = [
            replace(scenario, effect_size=size).measure_rates(count // 5)["power"] for size in (0.1, 0.2)
        ]
        cells = " | ".join(f"{rate:.1%}" for rate in (null["winner"], null["difference"], *powers))
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
