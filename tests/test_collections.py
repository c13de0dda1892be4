"""Sets, queues and heaps against Python's set, deque and heapq, and the builtins for items against its lists."""

import heapq
import itertools
import math
import random
from collections import deque
from functools import partial

import pytest
import stdlib_harness

USES = "use sets use queues use heaps\n"


@pytest.fixture(params=["stage0", "native"])
def evaluate(request):
    return partial(stdlib_harness.evaluate, native=request.param == "native")


def replayed(evaluate, start, arms, steps):
    """What the `arms` note, as each step (a name and its arguments) is applied to the collection `c`."""
    setup = f"{USES} let c = {start}\n let notes = []\n for step in steps\n match step[0]\n{arms}\n end\n end"
    return evaluate("notes", setup=setup, steps=steps)


def test_sets_follow_pythons(evaluate):
    chance, model, steps, expected = random.Random(1), set(), [], []
    items = [*range(-5, 60), *"abcé", "1", "", 2.0, 2.5, 2**60, math.inf]
    for _ in range(3000):
        name, item = chance.choice(["add", "add", "remove", "has"]), chance.choice(items)
        steps.append([name, item])
        was_there = item in model
        {"add": model.add, "remove": model.discard, "has": str}[name](item)
        expected.append([was_there != (name == "add"), item in model, len(model)])
    arms = "\n".join(
        f'case "{name}" push(notes, [set_{name}(c, step[1]), contains(c, step[1]), len(c)])'
        for name in ("add", "remove", "has")
    )
    assert replayed(evaluate, "set()", arms, steps) == expected


def test_set_algebra_follows_pythons(evaluate):
    chance = random.Random(2)
    lists = [[chance.randrange(2 * size + 1) for _ in range(size)] for size in (0, 1, 2, 3, 3, 40, 90, 300)]
    lists += [lists[5][::-1], [str(item) for item in lists[5]]]
    setup = f"""{USES}
    fn with_gaps(items)
      let s = set(flatten(map_each(items, fn(item) [item, "gone" + item] end)))
      for item in items set_remove(s, "gone" + item) end
      return s
    end
    fn answers(a, b)
      let made = [union(a, b), intersection(a, b), difference(a, b), symmetric_difference(a, b), a]
      let are_sound = all(made, fn(s) all(s, fn(item) set_has(s, item) end) && s == set(to_array(s)) end)
      return [map_each(made, to_array), is_subset(a, b), is_superset(a, b), is_disjoint(a, b), a == b, are_sound]
    end"""
    pairs = [list(pair) for pair in itertools.product(lists, repeat=2)]
    found = evaluate("map_each(pairs, fn(p) answers(with_gaps(p[0]), with_gaps(p[1])) end)", setup=setup, pairs=pairs)
    for (left, right), (made, *facts) in zip(pairs, found, strict=True):
        a, b = set(left), set(right)
        assert [(set(each), len(each)) for each in made] == [(s, len(s)) for s in (a | b, a & b, a - b, a ^ b, a)]
        assert made[0] == list(dict.fromkeys(left + right))
        assert facts == [a <= b, a >= b, a.isdisjoint(b), a == b, True]


def test_queues_follow_deque_as_they_grow_and_shrink(evaluate):
    chance, model, steps, expected = random.Random(3), deque("ab"), [], []
    for number in range(4000):
        if not model or chance.random() < (0.75 if number // 700 % 2 == 0 else 0.2):
            name, item = chance.choice(["push_back", "push_front"]), chance.choice([number, 0.5, "x", None, [number]])
            (model.append if name == "push_back" else model.appendleft)(item)
            steps.append([name, item])
        else:
            name = chance.choice(["pop_back", "pop_front"])
            expected.append(model.pop() if name == "pop_back" else model.popleft())
            steps.append([name])
        if model and number % 37 == 0:
            steps.append(["look", at := chance.randrange(len(model))])
            expected.append([model[0], model[-1], model[at], len(model), list(model)])
    arms = """case "push_back" push_back(c, step[1])
    case "push_front" push_front(c, step[1])
    case "pop_back" push(notes, pop_back(c))
    case "pop_front" push(notes, pop_front(c))
    else push(notes, [front(c), back(c), queue_at(c, step[1]), len(c), to_array(c)])"""
    assert replayed(evaluate, 'queue("ab")', arms, steps) == expected


PRIORITIES = {
    "ties": lambda chance: chance.randrange(-5, 5),
    "numbers": lambda chance: chance.choice([chance.uniform(-9, 9), chance.randrange(3), -0.0, math.inf, -math.inf]),
    "large ints": lambda chance: chance.choice([1, -1]) * (2**60 * chance.randrange(2) + chance.randrange(9)),
    "strings": lambda chance: (
        "prefix"[: chance.randrange(7)] + "".join(chance.choices("aZé😀\0", k=chance.randrange(4)))
    ),
    "arrays": lambda chance: [chance.randrange(-2, 2) for _ in range(chance.randrange(4))],
}


@pytest.mark.parametrize("kind", PRIORITIES)
def test_heaps_follow_heapq_and_keep_ties_in_order(evaluate, kind):
    chance = random.Random(kind)
    priorities = [PRIORITIES[kind](chance) for _ in range(600)]
    ranks = [sum(other < own for other in priorities) for own in priorities]
    pops = [chance.choice([0, 1] if number < 400 else [1, 3]) for number in range(600)]
    expected = []
    for sign in (1, -1):
        model = [(sign * ranks[number], number) for number in range(100)]
        heapq.heapify(model)
        expected.append([number for _, number in sorted(model)])
        for number in range(100, 600):
            heapq.heappush(model, (sign * ranks[number], number))
            for _ in range(min(pops[number], len(model))):
                _, first = heapq.heappop(model)
                expected.append([first, priorities[first], first, len(model)])
    setup = f"""{USES} let notes = []
    let key = fn(number) priorities[number] end
    for h in [heap(range(100), key), max_heap(range(100), key)]
      push(notes, to_array(h))
      for number in range(100, 600)
        heap_push(h, number, if number % 2 == 0 then priorities[number] else none)
        for round in range(min(pops[number], len(h)))
          push(notes, [heap_peek(h), heap_priority(h), heap_pop(h), len(h)])
        end
      end
    end"""
    assert evaluate("notes", setup=setup, priorities=priorities, pops=pops) == expected


def test_insert_and_remove_at_follow_lists(evaluate):
    chance, model, steps, expected = random.Random(4), [], [], []
    for number in range(400):
        if model and chance.random() < 0.45:
            steps.append(["remove", at := chance.randrange(len(model))])
            expected.append(model.pop(at))
        else:
            item = number if number < 200 else chance.choice([0.5, "x", [1]])
            model.insert(at := chance.randrange(len(model) + 1), item)
            steps.append(["insert", at, item])
            expected.append(list(model))
    arms = 'case "remove" push(notes, remove_at(c, step[1]))\n else insert(c, step[1], step[2]) push(notes, clone(c))'
    assert replayed(evaluate, "[]", arms, steps) == expected


EXAMPLES = {
    'str([set([2, "a", 2.0]), queue("ab"), heap([3, 1, 2]), max_heap(["b", "c"]), set()])': (
        "[Set(2, a), Queue(a, b), Heap(1, 2, 3), Heap(c, b), Set()]"
    ),
    "str(heap([0 / 0, 1 / 0, 1, -(0 / 0)]))": "Heap(1, inf, NaN, NaN)",
    "[!set(), !queue([none]), !heap(), if [queue(), 1][0] then 1 else 0]": [True, False, True, 0],
    "[queue([1, 2]) == queue([1, 2.0]), queue([1, 2]) == queue([2, 1]), queue([1]) == heap([1]), set() == []]": [
        *(True, False, False, False)
    ],
    "json_stringify([set([1]), queue([set()]), heap([2, 1])])": "[[1],[[]],[1,2]]",
    "[contains(queue([[1]]), [1]), contains(heap([1]), 2), len(unique([set([1, 2]), set([2, 1])]))]": [True, False, 1],
    "[str(ring), ring == clone(ring), str(beside)]": ["Queue([Queue(...)])", True, "[Set(1), [...]]"],
    "[to_array(original), to_array(copy)]": [[[1]], [[1, 2], 3]],
    "[refused.ok, also_refused.ok, to_array(mixed)]": [False, False, [[0, 1], [1, 2], [2, 3]]],
    '[map_get({"a": none}, "a", 1), map_get(map(), "a", 1)]': [None, 1],
    '[map_each([[0, 1], [0]], any), reduce(["a"], {"a": 2}, map_get)]': [[True, False], 2],
    '[any([], len), all([], len), any(["", "a"], len), all("ab", is_str), any({"k": 0}, is_str)]': [
        *(False, True, True, True, True)
    ],
    '[any([1, "a"], fn(x) x > 0 end), all([0, "a"], fn(x) x > 0 end)]': [True, False],
    "[any(long, fn(x) x == 39999 end), any(long, fn(x) x < 0 end), all(long, fn(x) x >= 0 end)]": [True, False, True],
    "[all(long, fn(x) x < 39999 end), any(long, fn(x) div(1, 39999 - x) == 1 end)]": [False, True],
    "[inserted.ok, removed.ok, str([bytes, square])]": [False, False, "[[1, 2], [[0, 1], [2, 3]]]"],
}
FAULTS = {
    "pop_front(queue())": "cannot pop from an empty queue",
    "pop_back(queue())": "cannot pop from an empty queue",
    "front(queue())": "an empty queue has no front",
    "queue_at(queue([1]), 1)": "index 1 is out of bounds for length 1",
    "heap_pop(heap())": "cannot pop from an empty heap",
    'heap([1, "a"])': "cannot compare string and int",
    "heap([map()])": "cannot compare map and map",
    "heap([1], 2)": "expected function, got int",
    "set([[1]])": "expected string or number, got array",
    "sum(set([1]))": "expected array, got a Set; to_array(x) gives its items",
    "insert([1], 2, 0)": "index 2 is out of bounds for length 1",
    "remove_at([1], -1)": "index -1 is out of bounds for length 1",
}
SETUP = f"""{USES}
let ring = queue([[]])
push(front(ring), ring)
let beside = [set([1])]
push(beside, beside)
let original = queue([[1]])
let copy = clone(original)
push(front(copy), 2)
push_back(copy, 3)
let mixed = heap([[0, 1], [1, 2], [2, 3]])
let refused = try(heap_push(mixed, 5))
let also_refused = try(heap_push(mixed, [0, "a"]))
let long = range(40000)
let bytes = u8([1, 2])
let square = reshape(range(4), [2, 2])
let inserted = try(insert(bytes, 0, "a"))
let removed = try(remove_at(square, 0))
"""


def test_examples_and_faults(evaluate):
    expressions = [*EXAMPLES, *(f"try({expression}).error" for expression in FAULTS)]
    found = evaluate(f"[{', '.join(expressions)}]", setup=SETUP)
    assert dict(zip([*EXAMPLES, *FAULTS], found, strict=True)) == EXAMPLES | FAULTS


def test_an_enum_with_values_and_a_collection_are_not_saved_as_their_fields(evaluate):
    setup = f"{USES} enum Box(Full(item))"
    found = evaluate('map_each([set(), Full(1)], fn(v) try(host_call("result", [v])).error end)', setup=setup)
    assert [message.split(";")[0] for message in found] == ["expected data, got a Set", "expected data, got Box.Full"]


def test_eprint_writes_to_standard_error(evaluate, capsys):
    evaluate("0", setup='let n = [1]\n eprint(f"{n}é")\n eprint_raw("{n}")\n eprint(2.0)')
    captured = capsys.readouterr()
    assert (captured.out, captured.err[-10:]) == ("", "[1]é\n{n}2\n")
