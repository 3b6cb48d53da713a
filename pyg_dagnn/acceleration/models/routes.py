"""What each layer's last call ran, and why."""

from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_dagnn.acceleration.models.call import call_of
from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.nn.base.routing import LAST, PYG, Route

MODEL = '(the model)'
NOT_CALLED = Route('none', 'it has not been called, or only under a compiler')
NOT_ACCELERATED = Route(PYG, 'it is not accelerated')


class Routes(dict[str, Route]):
    """Prints as a table."""

    def __str__(self) -> str:
        names = [name or MODEL for name in self]
        left = max(map(len, names), default=0)
        middle = max((len(route.name) for route in self.values()), default=0)
        return '\n'.join(
            f'{name:{left}}  {route.name:{middle}}  {route.reason}'
            for name, route in zip(names, self.values())
        )


def routes(model: Module) -> Routes:
    """The route of each `MessagePassing` layer's last call, and why, by its name.

    An accelerated model that is no layer itself has the name `''`. Its route is
    `'sparse'` or `'dense'`, as its features ran.
    """
    found = Routes()
    for name, module in model.named_modules():
        call = call_of(module)
        if isinstance(module, HopLayer):
            found[name] = (call and call.route) or LAST.get(module, NOT_CALLED)
        elif isinstance(module, MessagePassing):
            found[name] = (call.route or NOT_CALLED) if call else NOT_ACCELERATED
        elif module is model and call is not None:
            found[name] = _of_features(model)
    return found


def _of_features(model: Module) -> Route:
    """A call may have begun at any module, as from a method that we do not see."""
    calls = filter(None, map(call_of, model.modules()))
    findings = [call.findings for call in calls if call.findings is not None]
    if not findings:
        return NOT_CALLED
    if call_of(model).findings is not None:  # type: ignore[union-attr]
        findings = findings[:1]
    if any(each.are_sparse for each in findings):
        return Route('sparse', 'only the non-zeros of the features are visited')
    reasons = [each.reason for each in findings if each.reason]
    return Route(
        'dense',
        reasons[0] if reasons else 'no dropout or linear layer took large features',
    )
