"""Compare search algorithms on a study, and correlate short trial scores with long training runs.

    python benchmarks/search_study.py STUDY [--seeds 3] [--ranked 12] [--long-steps 1000]

The study must have run as far as its augmentation plan. Only validation images are scored.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from statistics import mean

from scipy.stats import spearmanr
from snakemake.utils import available_cpu_count

from medswarm.config.search import TrialConfig
from medswarm.jobs.content_hashes import hash_code
from medswarm.jobs.paths import TRIAL_CACHE_DIRECTORY
from medswarm.jobs.training_context import open_datasets, read_policy
from medswarm.search.trial_runner import TrialCache, TrialConditions, TrialRunner, select_best_trials
from medswarm.search.worker_pool import WorkerPool
from medswarm.study.params import read_yaml, validate_study_params
from medswarm.training.data_modules import compute_data_hash
from medswarm.utils.hashing import derive_seed

SEARCHERS = ("sparrow", "gwo", "en_gwo", "tpe", "random")
DATASET_DIRECTORIES = Path("results/store/train"), Path("results/store/val")


def main(seed_count: int, ranked_count: int, long_steps: int) -> None:
    params = validate_study_params(read_yaml(Path("params.yaml")))
    search, policy = params.search, read_policy(Path("results/augment/segment.json"))
    input_hashes = (
        compute_data_hash(*open_datasets(*(directory / "index.json" for directory in DATASET_DIRECTORIES))),
        hash_code("search.trials"),
    )

    with WorkerPool(available_cpu_count() // params.compute.threads) as workers:

        def create_trial_runner(trial_config: TrialConfig, seed: int) -> TrialRunner:
            conditions = TrialConditions(
                *DATASET_DIRECTORIES, policy, trial_config, params.compute, derive_seed(seed, "trials")
            )
            cache = TrialCache(TRIAL_CACHE_DIRECTORY, conditions, search.cap, *input_hashes)
            return TrialRunner(conditions, search.cap, cache, workers, lambda result: None)

        def run_search(searcher: str, seed: int) -> list:
            budget = search.candidates, search.population, derive_seed(seed, "search")
            return create_trial_runner(search.trial, seed).run_search(search.space, searcher, *budget)

        # A searcher with small batches would leave workers idle, so several run at once.
        with ThreadPoolExecutor(workers.worker_count) as pool:
            runs = {
                name: [pool.submit(run_search, name, seed) for seed in range(seed_count)]
                for name in SEARCHERS
            }
        print(f"{search.candidates} candidates of {search.trial.steps} steps at {search.trial.size} px")
        print("searcher  best trial for each seed, and their mean")
        for name, futures in runs.items():
            best = [select_best_trials(future.result(), 1)[0].score for future in futures]
            print(f"{name:9}", *(f"{score:.4f}" for score in best), f"  {mean(best):.4f}", flush=True)

        # Random search's candidates are an unbiased sample of the space.
        sample = [result for result in runs["random"][0].result() if result.score is not None][:ranked_count]
        config = params.segment.searched
        long_config = TrialConfig(
            size=config.size, steps=long_steps, batch=config.batch, lr=config.lr, val_images=10**6
        )
        long_results = create_trial_runner(long_config, 0).run_trials([result.candidate for result in sample])
    print(f"trial, and {long_steps} steps at {config.size} px")
    for short_result, long_result in zip(sample, long_results, strict=True):
        print(f"{short_result.score:.4f} {long_result.score:.4f}")
    rho, p = spearmanr([result.score for result in sample], [result.score for result in long_results])
    print(f"Spearman correlation over {len(sample)} candidates: {rho:.2f} (p = {p:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ranked", type=int, default=12)
    parser.add_argument("--long-steps", type=int, default=1000)
    options = parser.parse_args()
    with chdir(options.study):
        main(options.seeds, options.ranked, options.long_steps)
