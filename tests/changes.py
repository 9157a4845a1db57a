"""Ways in which a researcher changes a tiny Llama. Each takes the model, an amount and an RNG."""

import functools
import types

import torch

SLOPE = torch.linspace(-1, 1, 32)
STRENGTH = 0.0


def layer(model, rng):
    return rng.choice(model.model.layers)


def parameter(model, rng):
    return rng.choice(list(model.parameters()))


def scale_through_data(model, amount, rng):
    parameter(model, rng).data.mul_(1 + amount)


def edit_one_weight(model, amount, rng):
    with torch.no_grad():
        layer(model, rng).mlp.up_proj.weight[rng.randrange(48), rng.randrange(32)] += amount


def replace_data(model, amount, rng):
    chosen = parameter(model, rng)
    chosen.data = chosen.data + amount


def train(model, amount, rng):
    tokens = torch.tensor([[rng.randrange(5, 200) for _ in range(6)]])
    with torch.enable_grad():
        model(tokens, labels=tokens).loss.backward()
    torch.optim.SGD(model.parameters(), amount / 10).step()
    model.zero_grad()


def load_state(model, amount, rng):
    model.load_state_dict({key: one * (1 + amount / 9) for key, one in model.state_dict().items()})


def swap_layers(model, amount, rng):
    first, second = model.model.layers
    first.mlp, second.mlp = second.mlp, first.mlp


def patch_forward(model, amount, rng):
    mlp = layer(model, rng).mlp
    mlp.forward = lambda x: type(mlp).forward(mlp, x) * (1 - amount)


def bind_forward(model, amount, rng):
    def forward(self, x):
        return type(self).forward(self, x) + amount * SLOPE

    mlp = layer(model, rng).mlp
    mlp.forward = types.MethodType(forward, mlp)


def change_buffer(model, amount, rng):
    model.model.rotary_emb.inv_freq.div_(1 + 5 * amount)


def set_attribute(model, amount, rng):
    layer(model, rng).self_attn.scaling *= 1 + amount


def set_epsilon(model, amount, rng):
    model.model.norm.variance_epsilon += amount


def swap_activation(model, amount, rng):
    layer(model, rng).mlp.act_fn = torch.nn.Softplus(beta=1 + amount)


def add_hook(model, amount, rng):
    layer(model, rng).mlp.register_forward_hook(lambda _, __, out: out + amount * SLOPE)


def remove_hooks(model, amount, rng):
    layer(model, rng).mlp._forward_hooks.clear()


def reads_a_global(module, inputs, output):
    return output + STRENGTH * SLOPE


class Steer:
    gain = 0.0

    def __init__(self, seen):
        self.settings, self.vector, self.seen = {"scale": [0.0]}, torch.zeros(32), seen

    def hook(self, module, inputs, output):
        if self.seen is not None:
            self.seen.append(output.shape)
        own = getattr(module, "strength", 0)
        return output + (self.settings["scale"][0] + self.gain + own) * SLOPE + self.vector


def settings_of(model, log=None):
    """Give the model hooks that do nothing yet. Returns the changes to what they read."""
    globals()["STRENGTH"], steer = 0.0, type("Own", (Steer,), {})(log)
    target = model.model.layers[0].self_attn.o_proj
    target.register_forward_hook(steer.hook)
    model.model.norm.register_forward_hook(functools.partial(reads_a_global))
    return {
        "a global": lambda _, amount, __: globals().update(STRENGTH=amount),
        "an attribute": lambda _, amount, __: steer.settings["scale"].__setitem__(0, amount),
        "a class attribute": lambda _, amount, __: setattr(type(steer), "gain", amount),
        "a tensor": lambda _, amount, rng: steer.vector.data[rng.randrange(32)].add_(amount),
        "its module's attribute": lambda _, amount, __: setattr(target, "strength", amount),
    }


CHANGES = [
    *(scale_through_data, edit_one_weight, replace_data, train, load_state, swap_layers),
    *(patch_forward, bind_forward, change_buffer, set_attribute, set_epsilon, swap_activation),
    add_hook,
]
