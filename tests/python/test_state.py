"""Python's state around a compiled function: each way to read it is guarded, and each store is repeated."""

import collections
import contextvars
import copy
import ctypes
import dataclasses
import functools
import heapq
import itertools
import operator
import os
import queue
import random
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import fulgurite
import numpy
import pytest
import torch
from support import as_in_eager, line_of
from torch import nn
from torch.testing import assert_close

ONE = torch.ones(1)


class Settings:
    def __init__(self):
        self.rate, self.table, self.rows = 2, {"rate": 2}, [[2], [0]]
        self.inner = types.SimpleNamespace(rate=2)

    def set(self, rate):
        self.rate = self.table["rate"] = self.rows[0][0] = self.inner.rate = rate

    def __getitem__(self, name):
        return self.__dict__[name]

    @property
    def doubled(self):
        return 2 * self.rate


def matched(settings):
    match settings:
        case Settings(table={"rate": rate}):
            return rate


def imported(settings):
    from os import environ

    return int(environ["FULGURITE_TEST_RATE"])


READS = {
    "computed name": lambda s: getattr(s, "RATE".lower()),
    "vars": lambda s: next(iter(vars(s).values())),
    "attrgetter": operator.attrgetter("inner.rate"),
    "attrgetter in map": lambda s: sum(map(operator.attrgetter("rate"), [s])),
    "itemgetter": lambda s: operator.itemgetter("rate")(s.table),
    "methodcaller": lambda s: operator.methodcaller("get", "rate")(s.table),
    "own getitem": lambda s: s["rate"],
    "property": lambda s: s.doubled,
    "getattribute": lambda s: object.__getattribute__(s, "rate"),
    "format": lambda s: int("{0.rate}".format(s)),  # noqa: UP030, UP032
    "f-string of a list": lambda s: int(f"{s.rows}"[2]),
    "percent": lambda s: int("%(rate)d" % s.table),  # noqa: UP031
    "copy": lambda s: copy.copy(s).rate,
    "deepcopy": lambda s: copy.deepcopy(s).rows[0][0],
    "spread": lambda s: dict(**s.table)["rate"],
    "nested in a new list": lambda s: max([s.rows[0], [0]])[0],
    "yielded to C": lambda s: sum(sum((row for row in s.rows), [])),  # noqa: RUF017
    "returned to C": lambda s: next(itertools.chain.from_iterable(map(lambda i: s.rows[i], [0]))),  # noqa: C417
    "equality": lambda s: 1 + (s.inner == types.SimpleNamespace(rate=2)),
    "membership": lambda s: 1 + ([2] in s.rows),
    "given to an op": lambda s: torch.tensor(s.rows).sum(),
    "unpacking": lambda s: [rate for (rate,) in s.rows][0],  # noqa: RUF015
    "slice": lambda s: s.rows[0][:1][0],
    "match": matched,
    "environment": imported,
}


@pytest.mark.parametrize("name", READS)
def test_a_read_is_guarded(name, traced, monkeypatch):
    settings, read = Settings(), READS[name]
    compiled = fulgurite.jit(lambda x: x * read(settings))
    for rate in (2, 2, 3, 3):
        settings.set(rate)
        monkeypatch.setenv("FULGURITE_TEST_RATE", str(rate))
        assert compiled(ONE) == read(settings)
    assert len(traced.messages) == 1


@as_in_eager
def test_state_behind_a_handle(jit):
    settings, local, variable = Settings(), threading.local(), contextvars.ContextVar("rate")
    view, values, weak = (
        types.MappingProxyType(settings.table),
        settings.table.values(),
        weakref.proxy(settings),
    )
    cached = functools.cache(lambda: settings)
    cached()
    reads = [
        lambda: local.rate,
        lambda: variable.get(1),
        lambda: view["rate"],
        lambda: sum(values),
        lambda: weak.rate,
        lambda: cached().rate,
    ]
    functions, seen = [jit(lambda x, read=read: x * read()) for read in reads], []
    for rate in (2, 3):
        settings.set(rate)
        local.rate = rate
        seen += [function(ONE) for function in functions]
        variable.set(rate)
    return seen


@as_in_eager
def test_a_cache_that_is_cleared(jit):
    settings = Settings()
    rate = functools.cache(lambda: settings.rate)
    rate()
    function = jit(lambda x: x * rate())
    before = function(ONE)
    settings.set(5)
    rate.cache_clear()
    return before, function(ONE)


@as_in_eager
def test_what_was_absent(jit):
    class Base:
        pass

    class Derived(Base):
        pass

    holder, table, seen = Derived(), {}, []
    function = jit(lambda x: x * getattr(holder, "gain", 1) + table.get("shift", 0) + len(table))
    for change in (
        lambda: None,
        lambda: setattr(Base, "gain", 2),
        lambda: setattr(Derived, "gain", 3),
        lambda: setattr(holder, "gain", 4),
        lambda: table.update(other=1),
        lambda: table.update(shift=5),
    ):
        change()
        seen.append(function(ONE))
    return seen


@as_in_eager
def test_arguments_that_become_one_object(jit):
    @jit
    def function(x, first, second):
        first.rate = 7
        return x * second.rate

    same = Settings()
    return (
        function(ONE, Settings(), Settings()),
        function(ONE, same, same),
        function(ONE, Settings(), Settings()),
    )


@as_in_eager
def test_objects_as_keys(jit):
    a, b = nn.ReLU(), nn.ReLU()
    rates, chosen = {a: 2, b: 3}, {a}
    function = jit(lambda x, key: x * rates[key] + (key in chosen))
    return [function(ONE, key) for key in (a, b, a)]


def _store_everywhere(s, x):
    s.rate, s.table["rate"], s.rows[1] = 2, 2, None
    s.table.setdefault("first", x + 1)
    s.table.pop("stale", None)
    s.table.update(last=x * 2)
    setattr(s.inner, "RATE".lower(), x * 3)
    vars(s.inner)["flag"] = True
    s.names.add("seen")
    s.recent.append(x * 4)
    s.counts["calls"] += 1
    s.lists["all"].append(len(x))
    heapq.heappush(s.heap, 0)
    s.order.move_to_end(next(iter(s.order)))
    s.array[1:] += 1
    type(s).total += 2
    if hasattr(s, "gone"):
        del s.gone


@as_in_eager
def test_each_kind_of_store_is_repeated(jit):
    s = type("Counted", (Settings,), {"total": 0})()
    s.names, s.recent, s.counts = set(), collections.deque(maxlen=2), collections.Counter()
    s.lists, s.heap, s.array = collections.defaultdict(list), [], numpy.zeros(3)
    s.order = collections.OrderedDict(a=1, b=2)
    function, seen = jit(_store_everywhere), []
    for step in range(5):
        function(s, ONE * step)
        held = {name: each for name, each in vars(s).items() if name not in ("inner", "array", "recent")}
        seen.append(copy.deepcopy([held, vars(s.inner), s.array.tolist(), list(s.recent), s.total]))
        s.set(9)
        s.names.clear()
        s.gone = s.table["stale"] = s.inner.flag = 0
    return seen


def test_counting_and_collecting_need_no_new_trace(traced):
    meter = types.SimpleNamespace(steps=0, seen={"rows": 0}, losses=[])

    @fulgurite.jit
    def function(x):
        meter.steps += 1
        meter.seen["rows"] += len(x)
        meter.losses.append(x.sum())

    for step in range(4):
        function(torch.full((3,), step))
    assert (meter.steps, meter.seen, meter.losses, traced.messages) == (4, {"rows": 12}, [0, 3, 6, 9], [])


def test_a_tally_in_a_variable_says_that_it_counts_traces():
    log = []
    function = fulgurite.jit(lambda x: log.append("traced"))
    with pytest.warns(UserWarning, match="adds to `log` only when it is traced"):
        function(ONE)
    function(ONE)
    assert log == ["traced"]


@as_in_eager
def test_what_the_function_makes_is_made_anew(jit):
    @dataclasses.dataclass
    class Report:
        notes: list

    @jit
    def function(x):
        y, shared = x * 2, {1}
        report = Report([shared, shared, numpy.zeros(1), lambda: y + 1, functools.partial(torch.add, y)])
        report.notes.append(report)
        return report

    function(ONE).notes[0].add(2)
    made = function(ONE * 5)
    first, second, array, closure, partial, itself = made.notes
    return first, first is second, array.tolist(), closure(), partial(1), itself is made


@as_in_eager
def test_a_context_variable_is_set(jit):
    variable = contextvars.ContextVar("last", default=None)
    function = jit(lambda x: [variable.set(x * 2), None][1])
    return [(function(ONE * step), variable.get()) for step in range(3)]


def test_only_the_part_of_an_array_that_is_read_is_guarded(traced):
    data = numpy.zeros((4, 2))
    function = fulgurite.jit(lambda x: x + data[1].sum() + len(data) + data.shape[1])
    assert function(ONE) == 7
    data[0] = 5
    assert (function(ONE), traced.messages) == (7, [])
    data[1] = 1
    assert function(ONE) == 9


def test_a_tensor_on_an_array_is_an_input(traced):
    data, totals = numpy.zeros(2), numpy.zeros(2)
    function = fulgurite.jit(lambda: torch.from_numpy(totals).add_(torch.as_tensor(data)).sum())
    for step in (1, 2):
        data[:] = step
        function()
    assert (totals.tolist(), traced.messages) == ([3, 3], [])
    with pytest.raises(fulgurite.TraceError, match="both by NumPy and through a tensor"):
        fulgurite.jit(lambda: torch.from_numpy(totals).add_(1) * totals.sum())()


@pytest.mark.parametrize("strict", [False, True])
def test_what_no_guard_covers_runs_at_each_call(tmp_path, strict):
    path, waiting = tmp_path / "rate", queue.SimpleQueue()
    reads = {
        "reads the clock": lambda: 1 + (time.time() > deadline),
        "uses a file": lambda: int(path.read_text()),
        "`get` of `waiting`": lambda: waiting.get(),
    }
    for reason, read in reads.items():
        function = fulgurite.jit(lambda x, read=read: x * read(), strict=strict)
        warning = f"{line_of(read, 0)}.*{reason}"
        with pytest.warns(
            UserWarning, match=f"{warning}.*traced at every call" if strict else f"PyTorch.*{warning}"
        ):
            for rate in (1, 2, 2):
                deadline = float("inf") if rate == 1 else 0
                path.write_text(str(rate))
                waiting.put(rate) if "get" in reason else None
                assert function(ONE) == rate


@pytest.mark.filterwarnings("ignore:.*traced at every call")
def test_work_on_another_thread():
    inner = fulgurite.jit(torch.square)
    with ThreadPoolExecutor(1) as pool:
        function = fulgurite.jit(lambda x: pool.submit(inner, x).result() + 1, strict=True)
        assert [function(ONE * step) for step in (2, 3)] == [5, 10]
        for wrong, reason in (
            (lambda x: pool.submit(torch.square, x + 1).exception(), "another thread uses a tensor"),
            (
                lambda x: x.add_(1) + pool.submit(torch.square, x).result(),
                "would not see what it has written",
            ),
            (lambda x: x * 2 + pool.submit(x.add_, 1).result(), "written by code that is not traced"),
        ):
            with pytest.raises(fulgurite.TraceError, match=reason):
                fulgurite.jit(wrong, strict=True)(torch.ones(1))


def test_another_threads_doings_are_not_the_functions():
    settings, go, done = Settings(), threading.Lock(), threading.Lock()

    def meanwhile():
        with go:
            settings.inner = random.random()
        done.release()

    def function(x):
        y = x * settings.rate
        go.release()
        done.acquire()
        return y

    go.acquire()
    done.acquire()
    threading.Thread(target=meanwhile).start()
    assert fulgurite.jit(function)(ONE) == 2
    assert isinstance(settings.inner, float)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.choice([1, 2]),
        lambda: numpy.random.rand(),
        lambda: numpy.random.default_rng().random(),
        lambda: random.Random().random(),
        lambda: os.urandom(1)[0],
        lambda counter=itertools.count(): next(zip(counter))[0],  # noqa: B008
    ],
)
def test_a_draw_is_refused_at_its_line(draw):
    with pytest.raises(fulgurite.TraceError, match=line_of(draw, 0) + ".*draws from"):
        fulgurite.jit(lambda x: x * draw())(ONE)


def test_a_generator_that_is_seeded_inside_is_no_draw():
    function = lambda x: x * random.Random(1).random() + numpy.random.default_rng(2).random()  # noqa: E731
    assert_close(fulgurite.jit(function)(ONE), function(ONE))


@pytest.mark.parametrize("caught", [RuntimeError, BaseException])
def test_a_refusal_cannot_be_caught_inside(caught):
    def function(x):
        try:
            return x * x.item()
        except caught:
            return x @ torch.ones(2, 2) if caught is BaseException else x

    with pytest.raises(fulgurite.TraceError, match=line_of(function, 2)):
        fulgurite.jit(function, strict=True)(ONE)


def test_the_checking_mode_finds_what_the_guards_miss():
    memory = ctypes.c_int(2)
    address = ctypes.addressof(memory)
    meter = types.SimpleNamespace(last=None)

    def function(x):
        meter.last = x * ctypes.string_at(address, 1)[0]

    checked = fulgurite.jit(function, check=True)
    for x in (ONE, ONE * 2, torch.ones(2)):
        checked(x)
    memory.value = 3
    with pytest.raises(fulgurite.TraceError, match=r"(?s)not guarded.*-.*2.*\+.*3"):
        checked(ONE)
