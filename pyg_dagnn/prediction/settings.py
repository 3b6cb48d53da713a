"""The settings of a named model, which the command and `NodePredictor` share."""

from collections.abc import Mapping

from pyg_dagnn.data.messages import UsageError, option
from pyg_dagnn.training.presets import MODELS, Recipe, preset

Settings = Mapping[str, float | str | None]

OF_MODELS = {
    'hidden': (int, 'hidden units'),
    'K': (int, 'hops, or the blocks of a residual model'),
    'alpha': (float, 'the teleport probability of appnp, and where gpr starts'),
    'dropout': (float, 'dropout probability'),
    'batch_norm': (bool, 'for dagnn and grand'),
    'input_dropout': (float, "grand's, on the input of its MLP"),
    'node_dropout': (float, "grand's, of whole nodes"),
    'hops_on': (str, "grand's features, or its hidden units: hidden or gated"),
    'lr': (float, "Adam's learning rate"),
    'weight_decay': (float, 'L2 penalty'),
    'epochs': (int, 'the most epochs'),
    'early_stopping': (int, 'epochs of validation loss to compare with; 0 is off'),
    'patience': (int, 'stop after this many epochs without a better one'),
}
OF_CONSISTENCY = {
    'passes': (int, 'dropout passes a step'),
    'temperature': (float, 'sharpens their mean prediction'),
    'ramp': (int, 'epochs over which the weight rises'),
    'drop_node': (float, 'probability of dropping a whole node'),
}
NAMES = (*OF_MODELS, 'consistency', *OF_CONSISTENCY)


def given(settings: Settings) -> dict[str, float | str]:
    return {name: value for name in NAMES if (value := settings.get(name)) is not None}


def recipe(model: str, settings: Settings, dataset: str) -> Recipe:
    """The data set's preset with these settings. One that does nothing is refused."""
    if model not in MODELS:
        raise UsageError(f'Unknown model {model!r}. Choose from {", ".join(MODELS)}.')
    changes = given(settings)
    consistency = changes.get('consistency')
    is_consistent = model == 'grand' if consistency is None else bool(consistency)
    for name in changes:
        readers = [key for key, kind in MODELS.items() if name in kind.reads]
        if readers and model not in readers:
            raise UsageError(
                f'{option(name)} applies to {option("model")} {", ".join(readers)}.'
            )
        if name in OF_CONSISTENCY and not is_consistent:
            raise UsageError(f'{option(name)} needs {option("consistency")}.')
    if consistency is True:  # the weight that was tuned
        del changes['consistency']
    try:
        return preset(dataset, model, bool(consistency)).but(**changes)
    except ValueError as error:
        raise UsageError(str(error)) from None


def baseline(settings: Settings, dataset: str) -> Recipe:
    """The model without a graph, which trains for as long as the settings say."""
    length = {
        name: settings.get(name) for name in ('epochs', 'early_stopping', 'patience')
    }
    return recipe('mlp', length, dataset)
