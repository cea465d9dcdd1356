"""Autograd across the boundary of a call: the user's own backwards, hooks, and the results' place on the
tape."""

import functools
import gc
import types
import weakref

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager, doubles, line_of
from torch import nn
from torch.testing import assert_close


def inside_and_after(program):
    """Makes a test of a program that is given `run(loss_of, *args)`, with the backward in the call and out of
    it."""

    @pytest.mark.parametrize("is_inside", [False, True])
    def test(is_inside):
        def with_jit(jit):
            @functools.cache
            def compiled(loss_of):
                return jit(lambda *args: loss_of(*args).backward()) if is_inside else jit(loss_of)

            return program(
                lambda loss_of, *args: (loss := compiled(loss_of)(*args)) is None or loss.backward()
            )

        as_in_eager(with_jit)()

    return test


def function_of(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), members)


def _keep_block(ctx, block, x):
    ctx.block, ctx.seeds = block, torch.get_rng_state() if getattr(block, "draws", False) else None
    ctx.save_for_backward(x)
    return block(x)


def _run_block_again(ctx, gradient):
    x = ctx.saved_tensors[0].detach().requires_grad_()
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        if ctx.seeds is not None:
            torch.set_rng_state(ctx.seeds)
        ctx.block(x).backward(gradient)
    return None, x.grad


Checkpoint = function_of(_keep_block, _run_block_again)


@inside_and_after
def test_checkpoints_by_hand_in_a_residual_network(run):
    blocks, x = (
        [nn.Sequential(nn.Linear(3, 3), nn.Tanh()) for _ in range(3)],
        torch.randn(2, 3, requires_grad=True),
    )

    def loss_of(x):
        for block in blocks:
            x = x.sin() + Checkpoint.apply(block, x).relu_()
        return x.square().sum()

    for _ in range(2):
        run(loss_of, x)
    return x.grad, [block[0].weight.grad for block in blocks]


def test_a_checkpoint_by_hand_keeps_its_mask_or_is_refused():
    block, x = nn.Dropout(), torch.ones(64, requires_grad=True)
    block.draws = True

    def function(x):
        y = Checkpoint.apply(block, x)
        y.sum().backward()
        return y.detach()

    assert torch.equal(fulgurite.jit(function)(x), x.grad)
    with pytest.raises(fulgurite.TraceError, match="random generator cannot leave"):
        fulgurite.jit(lambda x: Checkpoint.apply(block, x))(x)


@inside_and_after
def test_a_backward_with_effects(run):
    meter, x = (
        types.SimpleNamespace(calls=0, largest=torch.zeros(()), last=None),
        torch.randn(3, requires_grad=True),
    )

    def backward(ctx, gradient):
        meter.calls += 1
        meter.largest.add_(gradient.max())
        meter.last = gradient * 2
        return gradient

    watch = function_of(lambda ctx, x: x * 1, backward)

    def loss_of(x):
        return watch.apply(watch.apply(x).exp()).square().sum()

    for _ in range(2):
        run(loss_of, x)
    return vars(meter), x.grad


@inside_and_after
def test_a_backward_sees_what_was_set_after_its_forward(run):
    def forward(ctx, x, later):
        ctx.later = later
        return x * 1

    scale, x = (
        function_of(forward, lambda ctx, gradient: (gradient * ctx.later[0], None)),
        torch.randn(3, requires_grad=True),
    )

    def loss_of(x):
        later = [1.0]
        y = scale.apply(x, later)
        later[0] = y.detach().sum()
        return y.square().sum()

    run(loss_of, x)
    return x.grad


@inside_and_after
def test_gradients_that_are_absent(run):
    def forward(ctx, x, w):
        ctx.set_materialize_grads(False)
        return x * w, x + w

    split = function_of(forward, lambda ctx, first, second: (first * (2 if second is None else 3), None))
    plain = function_of(lambda ctx, x, w: x * w, lambda ctx, gradient: (gradient, None))
    x, w = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
    run(lambda x: (split.apply(x, w)[0] + plain.apply(x, w)).sum(), x)
    return x.grad, w.grad


def test_a_plain_backward_is_compiled_once_with_the_rest(traced):
    spike = function_of(
        lambda ctx, x: (ctx.save_for_backward(x), (x > 0).to(x.dtype))[1],
        torch.autograd.function.once_differentiable(
            lambda ctx, gradient: gradient / (1 + ctx.saved_tensors[0].abs())
        ),
    )
    compiled = fulgurite.jit(lambda x: spike.apply(spike.apply(x) - x))
    for x in (doubles(3), doubles(3)):
        y = compiled(x)
        assert all(
            node is None or node.name().endswith("AccumulateGrad") for node, _ in y.grad_fn.next_functions
        )
        assert_close(*[torch.autograd.grad(each.sum(), x) for each in (y, compiled.__wrapped__(x))])
    assert not traced.messages


def test_a_setting_that_changes_before_a_compiled_backward():
    setting = types.SimpleNamespace(strength=1.0)
    reverse = function_of(lambda ctx, x: x * 1, lambda ctx, gradient: gradient * -setting.strength)
    compiled, x = fulgurite.jit(lambda x: reverse.apply(x).sum()), doubles(1)
    for setting.strength in (1.0, 2.0):
        assert torch.autograd.grad(compiled(x), x)[0] == -setting.strength
    loss, setting.strength = compiled(x), 3.0
    with pytest.raises(fulgurite.TraceError, match=r"`setting\.strength` has changed between a call"):
        loss.backward()


def test_second_derivatives_through_a_backward_that_runs_in_pytorch():
    calls = types.SimpleNamespace(count=0)

    def backward(ctx, gradient):
        calls.count += 1
        return gradient * ctx.saved_tensors[0]

    exp = function_of(lambda ctx, x: (ctx.save_for_backward(y := x.exp()), y)[1], backward)
    assert torch.autograd.gradgradcheck(fulgurite.jit(lambda x: exp.apply(x.sin()) * x), [doubles(2)])


@inside_and_after
def test_hooks_that_the_function_registers(run):
    w, seen = torch.randn(3, requires_grad=True), []

    def loss_of(x):
        early, late = (w * x).sin(), (w + x).cos()
        early.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        removed = early.register_hook(lambda gradient: gradient * 100)
        loss = (early * late).sum()
        late.register_hook(lambda gradient: seen.append(gradient) or -gradient)
        removed.remove()
        return loss + late.square().sum()

    for x in torch.randn(2, 3):
        run(loss_of, x)
    return w.grad, seen


@inside_and_after
def test_hooks_of_a_module_and_of_a_leaf(run):
    layer, x, seen = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True), []
    layer.register_full_backward_hook(lambda module, into, out: seen.append(out[0]) or (into[0] * 2,))

    def loss_of(x):
        layer.bias.register_hook(lambda gradient: gradient + 1)
        return layer(x).tanh().sum()

    for _ in range(2):
        run(loss_of, x)
    return x.grad, layer.bias.grad, seen


@as_in_eager
def test_results_that_are_made_from_each_other(jit):
    w = torch.randn(3, requires_grad=True)

    @jit
    def function(x):
        first = (w * x).tanh()
        second = first.exp() + w
        return first, second, (second * first).sum()

    found = []
    for watched in range(2):
        *kept, loss = function(torch.randn(3))
        found += torch.autograd.grad(loss + kept[1].sum(), [kept[watched], w], retain_graph=True)
        kept[watched].retain_grad()
        kept[1 - watched].register_hook(torch.square)
        (loss + kept[0].sum()).backward()
        found += [kept[watched].grad, w.grad.clone()]
    function(torch.ones(3))[2].backward()
    first, _, loss = function(torch.ones(3))
    (slope,) = torch.autograd.grad(loss, first, create_graph=True)
    return found, w.grad, torch.autograd.grad(slope.sum(), w)


@pytest.mark.parametrize(
    "view", [lambda h: h[1:], lambda h: h.view(2, 2).t(), lambda h: h.view_as(h), lambda h: h[1:][::2]]
)
@pytest.mark.parametrize("returns_base", [False, True])
def test_a_view_that_another_result_is_made_from(view, returns_base):
    def made_from_view(x):
        hidden = x.sin()
        part = view(hidden)
        return part, part.square().sum() + hidden.sum(), hidden if returns_base else None

    def made_from_argument(x):
        part = view(x)
        return part, part.square().sum(), None

    @as_in_eager
    def program(jit):
        seen = []
        for function in (made_from_view, made_from_argument):
            x = doubles(4)
            part, loss, hidden = jit(function)(x)
            seen.append(torch.autograd.grad(loss, part, retain_graph=True))
            part.register_hook(lambda gradient: seen.append(gradient.clone()) or gradient * 2)
            watched = [part] + [hidden] * (hidden is not None)
            for each in watched:
                each.retain_grad()
            (loss + part.sum()).backward()
            seen.append([each.grad for each in (x, *watched)])
        return seen

    program()


@as_in_eager
def test_second_derivatives_by_a_result(jit):
    def layers(x):
        hidden = x.sin()
        return hidden, hidden.pow(3).sum()

    seen = []
    for retains in (False, True):
        x = doubles(4)
        hidden, loss = jit(layers)(x)
        if retains:
            hidden.retain_grad()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        seen.append(torch.autograd.grad(slope.square().sum(), [x, hidden], retain_graph=True))
        (by_hidden,) = torch.autograd.grad(loss, hidden, create_graph=True)
        by_hidden.square().sum().backward()
        seen.append((x.grad, hidden.grad if retains else None))
    return seen


@as_in_eager
def test_heads_that_go_backward_in_turn(jit):
    trunk, heads = nn.Linear(3, 3), [nn.Linear(3, 1) for _ in range(3)]

    @jit
    def losses(x):
        shared = trunk(x).tanh()
        return heads[0](shared).square().sum(), heads[1](shared).square().sum(), heads[2](x).square().sum()

    first, second, apart = losses(torch.randn(2, 3))
    apart.backward()
    first.backward(retain_graph=True)
    with torch.no_grad():
        heads[0].weight.zero_()
    second.backward()
    return [each.weight.grad for each in (trunk, *heads)]


def test_the_nodes_of_a_call_make_no_cycle():
    compiled = fulgurite.jit(lambda x: (y := Checkpoint.apply(torch.tanh, x.exp()), y.sin()))
    compiled(doubles(2))
    gc.disable()
    try:
        watched = [weakref.ref(each) for each in compiled(doubles(2))]
        assert [each() for each in watched] == [None, None]
    finally:
        gc.enable()


@as_in_eager
def test_a_flag_that_is_toggled_inside(jit):
    maker, critic = nn.Linear(2, 2), nn.Linear(2, 1)

    @jit
    def step(x):
        for learns in (False, True, False):
            critic.requires_grad_(learns)
            critic(maker(x) * (1 + learns)).square().sum().backward()

    for x in torch.randn(2, 3, 2):
        step(x)
    return maker.weight.grad, critic.weight.grad, critic.weight


@inside_and_after
def test_a_backward_reads_what_data_has_changed(run):
    found = []
    for use in (torch.matmul, F.linear, lambda x, w: x * w[0], lambda x, w: x[:, None] * w):
        for change in (lambda w: w.data.mul_(2), lambda w: setattr(w, "data", w.data * 2)):
            w, x = nn.Parameter(torch.randn(3, 3)), torch.randn(2, 3, requires_grad=True)
            run(lambda x, w=w, use=use, change=change: (use(x, w).sin().sum(), change(w))[0], x)
            found.append((x.grad, w.grad, w))
    return found


@as_in_eager
def test_data_is_rebound(jit):
    w, other = nn.Parameter(torch.randn(3)), torch.randn(3)
    before, optimizer = w.data, torch.optim.SGD([w], 0.1)

    @jit
    def step(x):
        w.data = other
        y = x * w
        y.data = y.data.sign()
        y.square().sum().backward()
        optimizer.step()

    step(torch.randn(3))
    other.add_(1)
    return w, w.grad, before, other


def test_saved_tensor_hooks_inside():
    def function(pack, x):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda kept: kept):
            return x.sin()

    x = doubles(2)
    assert_close(torch.autograd.grad(fulgurite.jit(function)(torch.clone, x).sum(), x)[0], x.cos())
    with pytest.raises(fulgurite.TraceError, match=line_of(function, 2) + ".*saved_tensors_hooks"):
        fulgurite.jit(function)(torch.round, x)


def test_saved_tensor_hooks_around():
    x, w = doubles(3, 2).t(), doubles(3, 3)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each.detach().contiguous(), lambda each: each):
        y = fulgurite.jit(torch.mm)(x, w)
    assert_close(torch.autograd.grad(y.sum(), w), torch.autograd.grad((x @ w).sum(), w))


def test_state_that_is_carried_with_its_history():
    w, holder = doubles(2), types.SimpleNamespace(average=torch.zeros(()))

    @fulgurite.jit
    def step():
        holder.average = holder.average * 0.9 + w.sum().exp()
        w.data.mul_(0.5)

    with pytest.warns(
        UserWarning, match=r"`holder\.average` with the history of \d+ earlier calls"
    ) as caught:
        for _ in range(20):
            step()
    assert len(caught) == 1


def test_data_parallel_is_refused_around_a_model_and_works_around_a_compiled_one():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def halve(state, bucket):
        future = torch.futures.Future()
        future.set_result(bucket.buffer() / 2)
        return future

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        model = nn.parallel.DistributedDataParallel(fulgurite.jit(nn.Linear(2, 1)), init_sync=False)
        model.register_comm_hook(None, halve)
        with pytest.raises(fulgurite.TraceError, match="would not be reduced"):
            fulgurite.jit(lambda x: model(x).sum().backward())(torch.ones(2))
        for _ in range(2):
            model.zero_grad()
            model(torch.ones(2)).sum().backward()
            assert model.module.weight.grad.tolist() == [[0.5, 0.5]]
    finally:
        torch.distributed.destroy_process_group()
