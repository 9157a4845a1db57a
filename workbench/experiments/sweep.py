"""`sweep`: every strategy on every prompt, with every seed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.checks import check_flag, check_integer
from workbench.experiments.results import Results
from workbench.experiments.scoring import Metrics, read_metrics
from workbench.experiments.strategy import Grid, PerPrompt, Strategy
from workbench.files import FilePath
from workbench.interrupts import guarded
from workbench.lm import LM
from workbench.text.chat_options import today

if TYPE_CHECKING:
    from workbench.experiments.sweeps.prompts import Template


@guarded
def sweep(
    lm: LM | Sequence[LM] | Mapping[str, LM],
    prompts: Iterable[Any],
    strategies: Mapping[str, Strategy | Grid | PerPrompt],
    *,
    seeds: Iterable[int] = (0,),
    template: "Template | None" = None,
    chat: bool = False,
    metrics: Metrics = (),
    folder: FilePath | None = None,
    retry_failed: bool = False,
    client: Any = None,
    batch_size: int = 128,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Run every strategy on every prompt with every seed, on one model or on several.

    prompts       a list of prompts or of dicts, a DataFrame, or a Hugging Face dataset
    strategies    by name: stages, a constraint, a controller, a dict of `generate`'s options
                  (with `program`, of `run`'s), None for plain sampling, a Grid or a PerPrompt
    template      makes a row's prompt: "Q: {question}", messages like it, or a function of the row
    chat          send each string as a user's message
    metrics       by name, functions of a `Cell`, or those in `wb.metrics`
    folder        keep the cells there as they end, and run only those that it lacks
    retry_failed  also run again the cells that the folder has as failed
    client        a Dask client, to run on its workers
    batch_size    about how many sequences run at once
    options       `generate`'s, for every strategy that does not give its own
    """
    # These bring pandas and pyarrow, which `import workbench` does without.
    from workbench.experiments.sweeps import execute, plan
    from workbench.experiments.sweeps.folder import Folder
    from workbench.experiments.sweeps.prompts import read_items

    models, variants = plan.read_models(lm), plan.read_variants(strategies, options)
    vocab = next(iter(models.values())).vocab
    items = read_items(prompts, template, vocab, chat=check_flag("chat", chat))
    parameters = {name for variant in variants for name in variant.parameters}
    date = next(filter(None, (today(model.vocab) for model in models.values())), None)
    if date and folder is not None:
        date = Folder(folder).pinned_date() or date
    seeds = plan.read_seeds(seeds)
    return execute.execute_plan(
        plan.Plan(models, variants, items, seeds, keyed=folder is not None, date=date),
        read_metrics(metrics, parameters, [item.row for item in items], len(seeds)),
        folder=folder,
        client=client,
        batch_size=check_integer("batch_size", batch_size, minimum=1),
        retry_failed=check_flag("retry_failed", retry_failed),
        progress=check_flag("progress", progress),
    )
