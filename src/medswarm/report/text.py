"""Display names, number formats and sentences that several sections use."""

from typing import Any

from medswarm.evaluation.bootstrap import MIN_GROUP_COUNT
from medswarm.evaluation.experiments import ModelRanking
from medswarm.evaluation.results import Estimate
from medswarm.evaluation.significance import MIN_SEEDS
from medswarm.evaluation.task_results import MAJORITY_BASELINE, TaskResult
from medswarm.utils.text import capitalize_first, format_count, format_list

JsonObject = dict[str, Any]  # a model card or a training record, as its stage wrote it

MODEL_NAMES = {
    "fcedn": "the searched FCEDN",
    "smp": "the searched smp model",
    "unet": "the U-Net",
    "otsu": "Otsu's threshold",
    "cnn": "the flat CNN",
    "tree": "the Tree-CNN",
    "naive_bayes": "naive Bayes",
    "knn": "KNN",
    "elm": "the ELM",
    "kernel_elm": "the kernel ELM",
    "svm": "the SVM",
    MAJORITY_BASELINE: "the majority-class baseline",
}
METRIC_NAMES = {name: name.upper() for name in ("auc", "npv", "fpr", "fdr", "fnr", "mcc")} | {
    "thresholded_jaccard": "Thresholded Jaccard",
    "hd95": "HD95 (pixels)",
    "commonest_class_accuracy": "Majority-class accuracy",
}
LOSS_NAMES = {
    "bce": "binary cross-entropy",
    "bce_dice": "binary cross-entropy plus Dice",
    "dice": "Dice",
    "cross_entropy": "cross-entropy",
}
TEN_METRICS = ("sensitivity", "specificity", "precision", "npv", "fpr", "fdr", "fnr", "accuracy", "f1", "mcc")


def get_model_name(model: str) -> str:
    """Return the name of `model` for use in a sentence."""
    return MODEL_NAMES.get(model, model.replace("cnn ", "CNN "))  # ensemble members are numbered


def get_model_title(model: str, selected_model: str = "") -> str:
    """Return the name of `model` for a table row or a legend."""
    title = capitalize_first(get_model_name(model).removeprefix("the "))
    return f"{title} (selected)" if model == selected_model else title


def get_metric_title(metric: str) -> str:
    """Return the column heading for the metrics.json key `metric`."""
    return METRIC_NAMES.get(metric, capitalize_first(metric.replace("_", " ")))


def format_number(value: float | None, style: str = ".3f") -> str:
    """Format a float with the format spec `style`. Integers ignore it."""
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else format(value, style)


def format_interval(estimate: Estimate, style: str = ".3f") -> str:
    """Format as "0.790 to 0.835", or as "" if there is no interval."""
    ends = estimate.interval if estimate.interval and estimate.value is not None else ()
    return " to ".join(format_number(end, style) for end in ends)


def format_estimate(estimate: Estimate, style: str = ".3f") -> str:
    """Format as "0.812 (0.790 to 0.835)"."""
    value, interval = format_number(estimate.value, style), format_interval(estimate, style)
    return f"{value} ({interval})" if interval else value


def list_sample_size_warnings(group_count: int) -> list[str]:
    """Return a warning if a test set of `group_count` groups is small."""
    if group_count >= MIN_GROUP_COUNT:
        return []
    return [f"The test images form only {format_count(group_count, 'group')}, so the intervals are wide."]


def interpret_difference(difference: Estimate) -> str:
    """Say whether the interval of `difference` excludes zero."""
    if not difference.interval:
        return "too few images"
    low, high = difference.interval
    return "better" if low > 0 else "worse" if high < 0 else "no detectable difference"


def describe_difference(result: TaskResult, first: str, second: str, metric: str) -> str:
    """Compare the models `first` and `second` in one sentence."""
    difference = result.get_difference(first, second)
    template = {
        "better": "{} does better than {}",
        "worse": "{} does worse than {}",
        "no detectable difference": "there is no detectable difference between {} and {}",
        "too few images": "there are too few test images to compare {} and {}",
    }[interpret_difference(difference)]
    statement = capitalize_first(template.format(get_model_name(first), get_model_name(second)))
    return f"{statement}: {format_estimate(difference, '+.3f')} in {metric}."


def describe_ranking(ranking: ModelRanking) -> str:
    """Say how the top-ranked experiment compared with the others on test."""
    top_ranked = ranking.top_ranked
    if not ranking.pairs:
        return f"{top_ranked} was the only experiment, so there is nothing to compare it with."
    tests = [test for test in ranking.pairs if test.first == top_ranked]
    worse = _list_experiments([test.second for test in tests if test.better == top_ranked])
    better = _list_experiments([test.second for test in tests if test.better == test.second])
    tied = _list_experiments([test.second for test in tests if test.better is None])
    opening = f"{top_ranked} ranked first on validation"
    if tests[0].p is None:
        return (
            f"{opening}, but this study cannot tell whether it is better: "
            f"that takes {MIN_SEEDS} seeds and two groups of labeled test images."
        )
    if better:
        return f"{opening}, but the test did not confirm it: there it was worse than {better}."
    if ranking.winner:
        return f"{opening}, and the test confirmed it: it was better than {worse}."
    if worse:
        return f"{opening}. On test it was better than {worse}, with no detectable difference from {tied}."
    return f"{opening}, but on test there was no detectable difference from {tied}."


def _list_experiments(names: list[str]) -> str:
    return (
        format_list(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} others"]) if names else ""
    )


def describe_training(history: JsonObject, input_shape: list[int]) -> str:
    """Describe the training run `history` of a model whose inputs are `input_shape` (height, width)."""
    config, (height, width) = history["settings"], input_shape
    inputs = f"{width} x {height} pixels"
    if (crop_shape := list(config.get("random_crop_shape") or input_shape)) != input_shape:
        inputs += f", randomly cropped to {crop_shape[1]} x {crop_shape[0]} in training"
    return (
        f"for {format_count(get_step_count(history), 'step')} of {config['batch']} images at {inputs} "
        f"({LOSS_NAMES.get(config['loss'], config['loss'])} loss, {config['optimizer']}, "
        f"learning rate {config['lr']:g}, {config['schedule']} schedule)"
    )


def get_step_count(history: JsonObject) -> int:
    """Return the steps that ran, which is fewer than configured after early stopping."""
    return max((step for step, _ in history["curves"].get("loss", [])), default=0)
